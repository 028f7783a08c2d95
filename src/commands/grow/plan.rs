//! The next step in replacing a StatefulSet, decided from what is observed and nothing else.
//!
//! A template cannot be edited, so the set is deleted with its pods orphaned, and created again. First it
//! is made to let go of its claims: the garbage collector would race its controller over who owns them.

use crate::kubernetes::records::GrowthStage;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Facts {
    pub stage: GrowthStage,
    pub set: FoundSet,
    pub owns_claims: bool,
    /// Pods that the saved number of replicas would remove, perhaps with their claims.
    pub has_surplus_pods: bool,
}

/// What has the StatefulSet's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FoundSet {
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

pub fn next_step(&Facts { stage, set, owns_claims, has_surplus_pods }: &Facts) -> Step {
    let is_announced = stage == GrowthStage::Replacing;
    match set {
        FoundSet::Original { is_saved: false, .. } => Step::Save,
        FoundSet::Original { deletes_claims: true, .. } => Step::KeepClaims,
        FoundSet::Original { is_settled, .. } if !is_settled || has_surplus_pods => {
            Step::Wait("its rollout or scaling to end, and any finalizer or owner to go")
        }
        FoundSet::Original { .. } if owns_claims => Step::Disown,
        FoundSet::Original { .. } if is_announced => Step::Delete,
        FoundSet::Original { .. } => Step::Announce,
        FoundSet::Leaving { is_saved: false, keeps_pods: true } if is_announced => Step::Save,
        FoundSet::Leaving { keeps_pods: true, .. } if is_announced => {
            Step::Wait("the garbage collector to orphan its pods")
        }
        FoundSet::Vacant if is_announced && has_surplus_pods => Step::Stop,
        FoundSet::Vacant if is_announced => Step::Create,
        FoundSet::Leaving { .. } | FoundSet::Vacant => Step::Abandon("deleted"),
        FoundSet::Successor { has_new_size: false, .. } => Step::Abandon("re-created"),
        FoundSet::Successor { is_noticed: false, .. } => Step::Wait("its controller to notice it"),
        FoundSet::Successor { .. } => Step::Finish,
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
            let set = FoundSet::Original { is_saved: rng.bool(), deletes_claims, is_settled: true };
            let mut world = Facts {
                stage: GrowthStage::Template,
                set,
                owns_claims: deletes_claims,
                has_surplus_pods: false,
            };
            let mut is_record_current = matches!(set, FoundSet::Original { is_saved: true, .. });
            let has_ended = (0..200).any(|round| {
                match (rng.u8(..4), &mut world.set) {
                    (0, FoundSet::Original { is_saved, .. } | FoundSet::Leaving { is_saved, .. })
                        if round < 20 =>
                    {
                        (*is_saved, is_record_current) = (false, false)
                    }
                    (1, FoundSet::Original { is_settled, .. }) => *is_settled = true,
                    // Until the controller has seen the new policy, it may take the claims again.
                    (2, FoundSet::Original { is_settled: false, .. }) => world.owns_claims = deletes_claims,
                    (1, FoundSet::Leaving { .. }) => world.set = FoundSet::Vacant,
                    (1, FoundSet::Successor { is_noticed, .. }) => *is_noticed = true,
                    _ => {}
                }
                match (next_step(&world), &mut world.set) {
                    (
                        Step::Save,
                        FoundSet::Original { is_saved, .. } | FoundSet::Leaving { is_saved, .. },
                    ) => (*is_saved, is_record_current) = (true, true),
                    (Step::KeepClaims, FoundSet::Original { deletes_claims, is_settled, .. }) => {
                        (*deletes_claims, *is_settled) = (false, false)
                    }
                    (Step::Disown, _) => world.owns_claims = false,
                    (Step::Announce, _) => world.stage = GrowthStage::Replacing,
                    (
                        Step::Delete,
                        FoundSet::Original { is_saved: true, deletes_claims: false, is_settled: true },
                    ) if !world.owns_claims => {
                        world.set = FoundSet::Leaving { is_saved: true, keeps_pods: true };
                    }
                    (Step::Create, FoundSet::Vacant) if is_record_current => {
                        world.set = FoundSet::Successor { has_new_size: true, is_noticed: false }
                    }
                    (Step::Wait(_), _) => {}
                    (Step::Finish, FoundSet::Successor { .. }) => return true,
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
            (GrowthStage::Template, FoundSet::Vacant, false, Step::Abandon("deleted")),
            (
                GrowthStage::Replacing,
                FoundSet::Leaving { is_saved: true, keeps_pods: false },
                false,
                Step::Abandon("deleted"),
            ),
            (
                GrowthStage::Replacing,
                FoundSet::Successor { has_new_size: false, is_noticed: true },
                false,
                Step::Abandon("re-created"),
            ),
            (GrowthStage::Replacing, FoundSet::Vacant, true, Step::Stop),
        ] {
            assert_eq!(next_step(&Facts { stage, set, owns_claims: false, has_surplus_pods }), expected);
        }
    }
}
