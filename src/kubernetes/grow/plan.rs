//! The next step in replacing a StatefulSet, decided from what is observed and nothing else.
//!
//! A template cannot be edited, so the set is deleted with its pods orphaned, and created again. First it
//! is made to let go of its claims: the garbage collector would race its controller over who owns them.

use crate::kubernetes::volumes::saved_growths::Stage;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Observed {
    pub stage: Stage,
    pub set: Slot,
    pub owns_claims: bool,
    /// Pods that the saved number of replicas would remove, perhaps with their claims.
    pub has_surplus_pods: bool,
}

/// What has the StatefulSet's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Slot {
    Original {
        is_saved: bool,
        deletes_claims: bool,
        is_settled: bool,
    },
    /// The original, on its way out.
    Leaving {
        is_saved: bool,
        keeps_pods: bool,
    },
    Vacant,
    /// Ours or someone else's.
    Successor {
        has_new_size: bool,
        is_noticed: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Step {
    Save,
    KeepClaims,
    Disown,
    Announce,
    Delete,
    Create,
    Finish,
    /// For what, in words.
    Wait(&'static str),
    /// Someone else has taken over the set, and the record is of no more use.
    Abandon(&'static str),
    /// The record is the only copy of the set, but is out of date.
    Stop,
}

pub fn next_step(&Observed { stage, set, owns_claims, has_surplus_pods }: &Observed) -> Step {
    let is_announced = stage == Stage::Replacing;
    match set {
        Slot::Original { is_saved: false, .. } => Step::Save,
        Slot::Original { deletes_claims: true, .. } => Step::KeepClaims,
        Slot::Original { is_settled, .. } if !is_settled || has_surplus_pods => {
            Step::Wait("its rollout or scaling to end, and any finalizer or owner to go")
        }
        Slot::Original { .. } if owns_claims => Step::Disown,
        Slot::Original { .. } if is_announced => Step::Delete,
        Slot::Original { .. } => Step::Announce,
        Slot::Leaving { is_saved: false, keeps_pods: true } if is_announced => Step::Save,
        Slot::Leaving { keeps_pods: true, .. } if is_announced => {
            Step::Wait("the garbage collector to orphan its pods")
        }
        Slot::Vacant if is_announced && has_surplus_pods => Step::Stop,
        Slot::Vacant if is_announced => Step::Create,
        Slot::Leaving { .. } | Slot::Vacant => Step::Abandon("deleted"),
        Slot::Successor { has_new_size: false, .. } => Step::Abandon("re-created"),
        Slot::Successor { is_noticed: false, .. } => Step::Wait("its controller to notice it"),
        Slot::Successor { .. } => Step::Finish,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Kubernetes acts in any order, and someone scales the set at any time.
    #[test]
    fn the_set_comes_back_as_it_last_was_and_never_takes_a_claim_along() {
        let mut rng = fastrand::Rng::with_seed(13);
        for _ in 0..5000 {
            let deletes_claims = rng.bool();
            let set = Slot::Original { is_saved: rng.bool(), deletes_claims, is_settled: true };
            let mut world = Observed {
                stage: Stage::Template,
                set,
                owns_claims: deletes_claims,
                has_surplus_pods: false,
            };
            let mut is_record_current = matches!(set, Slot::Original { is_saved: true, .. });
            let has_ended = (0..200).any(|round| {
                match (rng.u8(..4), &mut world.set) {
                    (0, Slot::Original { is_saved, .. } | Slot::Leaving { is_saved, .. }) if round < 20 => {
                        (*is_saved, is_record_current) = (false, false)
                    }
                    (1, Slot::Original { is_settled, .. }) => *is_settled = true,
                    // Until the controller has seen the new policy, it may take the claims again.
                    (2, Slot::Original { is_settled: false, .. }) => world.owns_claims = deletes_claims,
                    (1, Slot::Leaving { .. }) => world.set = Slot::Vacant,
                    (1, Slot::Successor { is_noticed, .. }) => *is_noticed = true,
                    _ => {}
                }
                match (next_step(&world), &mut world.set) {
                    (Step::Save, Slot::Original { is_saved, .. } | Slot::Leaving { is_saved, .. }) => {
                        (*is_saved, is_record_current) = (true, true)
                    }
                    (Step::KeepClaims, Slot::Original { deletes_claims, is_settled, .. }) => {
                        (*deletes_claims, *is_settled) = (false, false)
                    }
                    (Step::Disown, _) => world.owns_claims = false,
                    (Step::Announce, _) => world.stage = Stage::Replacing,
                    (
                        Step::Delete,
                        Slot::Original { is_saved: true, deletes_claims: false, is_settled: true },
                    ) if !world.owns_claims => {
                        world.set = Slot::Leaving { is_saved: true, keeps_pods: true };
                    }
                    (Step::Create, Slot::Vacant) if is_record_current => {
                        world.set = Slot::Successor { has_new_size: true, is_noticed: false }
                    }
                    (Step::Wait(_), _) => {}
                    (Step::Finish, Slot::Successor { .. }) => return true,
                    (step, _) => panic!("{step:?} is not safe in {world:?}"),
                }
                false
            });
            assert!(has_ended, "{world:?}");
        }
    }

    #[test]
    fn what_someone_else_has_done_stands() {
        for (stage, set, has_surplus_pods, expected) in [
            (Stage::Template, Slot::Vacant, false, Step::Abandon("deleted")),
            (
                Stage::Replacing,
                Slot::Leaving { is_saved: true, keeps_pods: false },
                false,
                Step::Abandon("deleted"),
            ),
            (
                Stage::Replacing,
                Slot::Successor { has_new_size: false, is_noticed: true },
                false,
                Step::Abandon("re-created"),
            ),
            (Stage::Replacing, Slot::Vacant, true, Step::Stop),
        ] {
            assert_eq!(next_step(&Observed { stage, set, owns_claims: false, has_surplus_pods }), expected);
        }
    }
}
