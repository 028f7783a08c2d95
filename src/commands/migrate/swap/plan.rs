//! The next step of a volume's move, decided from what is facts and nothing else. So a run that was
//! killed is resumed by the next, and a move back is the same swap.
//!
//! The old PV is deleted under its claim, which makes the claim Lost and keeps new pods from starting.
//! Once the old pods have let go of the image, the new PV takes the same name and the claim binds again.

use crate::commands::migrate::forms::Side;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Facts {
    pub volume: FoundVolume,
    pub claim: ClaimState,
    /// `None` while Ceph cannot be asked.
    pub image: Option<ImageState>,
}

/// What has the PV's name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FoundVolume {
    Original {
        is_saved: bool,
        is_retained: bool,
        is_deleting: bool,
        has_own_finalizers: bool,
    },
    Vacant(Holders),
    /// A PV of our making: the new one, or a copy of the old.
    Created {
        side: Side,
        is_retained: bool,
        pods_are_back: bool,
    },
    Foreign,
}

/// Who may still have the old volume, as far as Kubernetes knows.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Holders {
    pub has_pods_to_evict: bool,
    /// Pods that the gates have not seen, or that this run may not evict.
    pub has_other_pods: bool,
    pub has_leaving_pods: bool,
    /// Kubernetes has deleted a VolumeAttachment, which its attacher cannot end without the PV.
    pub has_ended_attachments: bool,
    pub is_on_a_node: bool,
    /// A node that is cut off looks as if it had let go, and may still write.
    pub has_unready_node: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClaimState {
    /// The volume is Available or Released, and was so before.
    None,
    /// It was deleted during the move.
    Gone,
    Lost,
    /// The claim says Bound and the PV does not, or the other way round.
    Settling,
    Bound {
        has_its_capacity: bool,
    },
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ImageState {
    /// It has been removed, or is in the trash.
    pub is_gone: bool,
    pub has_old_name: bool,
    pub has_new_name: bool,
    pub has_watchers: bool,
    /// Whether it has the mark that keeps every sidecar from destroying it while it has no PV.
    pub is_marked: bool,
    pub has_whole_journal: bool,
    pub has_any_journal: bool,
}

/// What does not change from one look to the next, and what the run has decided.
#[derive(Debug, Clone, Copy, Default)]
pub struct Goal {
    /// The side that ceph-csi finds through its journal, if either.
    pub journal: Option<Side>,
    /// Whether a copy of the cluster may need that entry.
    pub keeps_journal: bool,
    pub renames: bool,
    /// Whether a PV of each side that has Retain is still to be given its final policy.
    pub old_deletes: bool,
    pub new_deletes: bool,
    pub gives_up: bool,
    /// Whether the PVs of the pods' other claims are gone too.
    pub may_evict: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Step {
    Save,
    Mark,
    WriteJournal,
    Retain,
    Delete,
    RemoveFinalizers,
    Evict,
    Detach,
    Rename(Side),
    Create(Side),
    /// Any write to the claim has the binder look at it now, and not at its next pass.
    NudgeClaim,
    RestoreCapacity,
    RestorePolicy(Side),
    RemoveJournal,
    Unmark,
    Finish(Side),
    /// The claim and the image have been deleted, so no PV is made for them.
    Forget,
    Wait(Awaited),
    /// A pod that we may not evict has the volume.
    GiveUp,
    /// Another PV has the name, and nothing is safe to do.
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Awaited {
    #[strum(to_string = "Ceph to answer")]
    Ceph,
    #[strum(to_string = "the old PV to go")]
    OldVolume,
    #[strum(to_string = "kube-controller-manager to notice the PV")]
    Binder,
    #[strum(to_string = "the pod's other volumes")]
    OtherVolumes,
    #[strum(to_string = "the old pods to end")]
    OldPods,
    #[strum(to_string = "the node to be Ready and let go of the volume")]
    Node,
    #[strum(to_string = "the image's watchers to go")]
    Watchers,
    #[strum(to_string = "the new pods to be Ready")]
    NewPods,
}

pub fn next_step(facts: &Facts, goal: &Goal) -> Step {
    let is_unclaimed = matches!(facts.claim, ClaimState::Gone | ClaimState::None);
    let deleted_image = facts.image.filter(|image| image.is_gone && is_unclaimed);
    match facts.volume {
        FoundVolume::Foreign => Step::Stop,
        FoundVolume::Original { .. } | FoundVolume::Vacant(_) if deleted_image.is_some() => {
            if deleted_image.is_some_and(|image| image.is_marked) { Step::Unmark } else { Step::Forget }
        }
        FoundVolume::Vacant(_) if facts.claim == ClaimState::Gone && facts.image.is_none() => {
            Step::Wait(Awaited::Ceph)
        }
        FoundVolume::Original { is_deleting: false, is_retained, .. } if goal.gives_up => {
            settle(facts, goal, Side::Old, is_retained)
        }
        FoundVolume::Original { is_saved: false, .. } => Step::Save,
        FoundVolume::Original { is_deleting: false, is_retained, .. } => {
            // The writes to Ceph come first, so that a refusal by Ceph costs no restart.
            let journal = || (goal.journal == Some(Side::New)).then(|| write_journal(facts.image)).flatten();
            mark(facts.image).or_else(journal).unwrap_or(if is_retained {
                Step::Delete
            } else {
                Step::Retain
            })
        }
        FoundVolume::Original { is_retained: false, .. } => Step::Retain,
        FoundVolume::Original { has_own_finalizers: true, .. } => Step::RemoveFinalizers,
        FoundVolume::Original { .. } => Step::Wait(Awaited::OldVolume),
        FoundVolume::Vacant(_) if goal.gives_up => {
            prepare_image(facts.image, goal, Side::Old).unwrap_or(Step::Create(Side::Old))
        }
        // An earlier release, which set no mark, has begun the move.
        FoundVolume::Vacant(_) if facts.image.is_some_and(|image| !image.is_marked) => Step::Mark,
        FoundVolume::Vacant(holders) => free_image(facts, holders, goal)
            .or_else(|| prepare_image(facts.image, goal, Side::New))
            .unwrap_or(Step::Create(Side::New)),
        FoundVolume::Created { side, is_retained, pods_are_back } => {
            match settle(facts, goal, side, is_retained) {
                Step::Finish(Side::New) if !pods_are_back => Step::Wait(Awaited::NewPods),
                step => step,
            }
        }
    }
}

/// Kubernetes cannot tell that the two PVs are one disk, so it would let both be mounted.
fn free_image(facts: &Facts, holders: Holders, goal: &Goal) -> Option<Step> {
    let awaited = if holders.has_other_pods {
        return Some(Step::GiveUp);
    } else if matches!(facts.claim, ClaimState::Bound { .. } | ClaimState::Settling) {
        // Until the claim is Lost, the scheduler too may not know, and would place a new pod.
        Awaited::Binder
    } else if holders.has_unready_node {
        Awaited::Node
    } else if holders.has_pods_to_evict {
        match facts.image {
            None => Awaited::Ceph,
            Some(_) if goal.may_evict => return Some(Step::Evict),
            Some(_) => Awaited::OtherVolumes,
        }
    } else if holders.has_leaving_pods {
        Awaited::OldPods
    } else if holders.has_ended_attachments {
        return Some(Step::Detach);
    } else if holders.is_on_a_node {
        Awaited::Node
    } else {
        match facts.image {
            None => Awaited::Ceph,
            Some(image) if image.has_watchers => Awaited::Watchers,
            Some(_) => return None,
        }
    };
    Some(Step::Wait(awaited))
}

/// Gives the image the name and the journal that this side's PV relies on.
fn prepare_image(image: Option<ImageState>, goal: &Goal, side: Side) -> Option<Step> {
    // Nothing that the old PV needs has been touched then, so it can come back even while Ceph is down.
    if side == Side::Old && !goal.renames {
        return None;
    }
    let Some(state) = image else { return Some(Step::Wait(Awaited::Ceph)) };
    let has_name = if side == Side::Old { state.has_old_name } else { state.has_new_name };
    if !has_name {
        return Some(Step::Rename(side));
    }
    (goal.journal == Some(side)).then(|| write_journal(image)).flatten()
}

fn mark(image: Option<ImageState>) -> Option<Step> {
    match image {
        Some(image) => (!image.is_marked).then_some(Step::Mark),
        None => Some(Step::Wait(Awaited::Ceph)),
    }
}

fn write_journal(image: Option<ImageState>) -> Option<Step> {
    match image {
        Some(image) => (!image.has_whole_journal).then_some(Step::WriteJournal),
        None => Some(Step::Wait(Awaited::Ceph)),
    }
}

/// For the PV that is going to stay.
fn settle(facts: &Facts, goal: &Goal, side: Side, is_retained: bool) -> Step {
    if let Some(step) = prepare_image(facts.image, goal, side) {
        return step;
    }
    let deletes = if side == Side::Old { goal.old_deletes } else { goal.new_deletes };
    match facts.claim {
        ClaimState::Lost => return Step::NudgeClaim,
        ClaimState::Settling => return Step::Wait(Awaited::Binder),
        ClaimState::Bound { has_its_capacity: false } => return Step::RestoreCapacity,
        // With its claim gone, the policy would delete the image at once. That is for a person to decide.
        ClaimState::Bound { .. } | ClaimState::None if deletes && is_retained => {
            return Step::RestorePolicy(side);
        }
        ClaimState::Bound { .. } | ClaimState::None | ClaimState::Gone => {}
    }
    // Last, because ceph-csi writes a missing entry anew, for another image, while its PV exists.
    let is_journal_unwanted = goal.journal.is_some_and(|journal| journal != side) && !goal.keeps_journal;
    match facts.image {
        None => Step::Wait(Awaited::Ceph),
        Some(image) if is_journal_unwanted && image.has_any_journal => Step::RemoveJournal,
        Some(image) if image.is_marked => Step::Unmark,
        Some(_) => Step::Finish(side),
    }
}
