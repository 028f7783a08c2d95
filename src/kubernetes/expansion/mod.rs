//! What a claim that asks for more needs, decided with no I/O.

pub mod status_patch;
#[cfg(test)]
mod tests;

use std::time::Duration;

use super::objects::ResizeCondition::{self, ControllerResizeError, FileSystemResizePending, Resizing};
use super::objects::{Claim, Class, ResizeState, ResizeStatus, Volume, WITHOUT_IN_TREE};
use crate::model::{Size, size};

/// The first in which a failed expansion can be lowered by default.
const WITH_RECOVERY: u32 = 32;

/// Controller managers up to 1.22 crash when their write to a claim fails. That of 1.23.6 does not, but
/// its earlier patch releases may.
const SURVIVES_CONFLICTS: u32 = 24;
/// After this long, a controller manager that has not finished is off, or retrying only rarely.
pub const MANAGER_TIME: Duration = Duration::from_secs(5);

/// What the reasons of events about an expansion have in them, whoever writes them.
pub const EVENT_WORDS: [&str; 2] = ["Resiz", "VolumeUnsupported"];

pub struct ExpansionFacts<'a> {
    pub claim: &'a Claim,
    pub volume: &'a Volume,
    pub class: Option<&'a Class>,
    pub minor_version: u32,
    pub max_size: Size,
    /// How long ago we saw the image have the volume's capacity, if we have.
    pub verified: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub enum ExpansionPlan {
    Nothing,
    /// The image and the PV are grown; the file system is the node's to grow.
    AwaitNode,
    /// The expansion is over, but left marks on the claim or the volume.
    Tidy,
    Unmountable,
    Refuse(ExpansionRefusal),
    Grow(Size),
    /// Grow the image if it is smaller than its volume says. Given a PV that was raised by hand,
    /// kube-controller-manager hands the claim to the node unchecked.
    Verify(Size),
    /// The volume is grown, and kube-controller-manager has this much longer to tell the claim.
    AwaitManager(Duration),
    /// The volume is grown, and only the claim's status does not say so.
    Finish,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ExpansionRefusal {
    #[error(
        "the volume's claimRef is not this claim; it belongs to another, or to an earlier one of this name"
    )]
    ForeignVolume,
    #[error(
        "the volume names no StorageClass; re-create it under one that allows expansion (docs/expansion.md)"
    )]
    NoClass,
    #[error("the volume's StorageClass {0:?} does not exist; create it with allowVolumeExpansion: true")]
    ClassMissing(String),
    #[error("the volume's StorageClass {0:?} forbids expansion; set allowVolumeExpansion: true on it")]
    ClassForbids(String),
    #[error(
        "the request of {} is above the limit of {limit} [SIZE_ABOVE_LIMIT]; raise --max-image-size, or if it \
         was mistyped {remedy} (docs/expansion.md#taking-back-a-mistyped-size)",
        size::human(*request),
        remedy = if *can_lower { "lower it" } else { "first set the PV's reclaim policy to Retain, then re-create the claim" }
    )]
    TooLarge { request: u64, limit: Size, can_lower: bool },
    #[error("{0}, and it is bound too; delete the wrong one after setting both to Retain")]
    SharedImage(String),
}

impl ExpansionFacts<'_> {
    pub fn plan(&self) -> ExpansionPlan {
        let Self { claim, volume, .. } = self;
        if !claim.is_bound || !volume.is_ours() {
            return ExpansionPlan::Nothing;
        }
        if volume.is_in_tree() && self.minor_version >= WITHOUT_IN_TREE {
            return ExpansionPlan::Unmountable;
        }
        let asks_for_more = claim.request > claim.resize.capacity;
        if volume.claim_uid != Some(claim.uid) {
            return if asks_for_more {
                ExpansionPlan::Refuse(ExpansionRefusal::ForeignVolume)
            } else {
                ExpansionPlan::Nothing
            };
        }
        if asks_for_more { self.expansion() } else { self.aftermath() }
    }

    /// For a claim that asks for more than it has.
    fn expansion(&self) -> ExpansionPlan {
        let is_grown = self.volume.capacity >= self.claim.request;
        match (self.growth(), self.verified) {
            (ExpansionPlan::Grow(size), None) if self.is_up_to_the_node() => ExpansionPlan::Verify(size),
            _ if self.is_up_to_the_node() => ExpansionPlan::AwaitNode,
            (ExpansionPlan::Grow(_), Some(waited))
                if is_grown && self.yields_status() && waited < MANAGER_TIME =>
            {
                ExpansionPlan::AwaitManager(MANAGER_TIME - waited)
            }
            (ExpansionPlan::Grow(_), Some(_)) if is_grown => ExpansionPlan::Finish,
            (growth, _) => growth,
        }
    }

    /// For a claim that has what it asks for.
    fn aftermath(&self) -> ExpansionPlan {
        let Self { claim: Claim { resize, .. }, volume, .. } = self;
        if volume.capacity <= resize.capacity {
            let has_marks = volume.has_pre_resize_capacity || *resize != self.settled();
            return if has_marks { ExpansionPlan::Tidy } else { ExpansionPlan::Nothing };
        }
        // For a file system the node still has work to do. A block claim that kube-controller-manager
        // finished first has the request as its capacity, not the real size.
        if !volume.needs_node() && self.verified.is_some() {
            ExpansionPlan::Finish
        } else {
            ExpansionPlan::Nothing
        }
    }

    /// What to do if the image is too small.
    fn growth(&self) -> ExpansionPlan {
        let Self { claim, volume, .. } = self;
        if let Some(refusal) = class_refusal(volume, self.class) {
            return ExpansionPlan::Refuse(refusal);
        }
        // Even when the PV is large enough: people edit it by hand, and then the image is not.
        match Size::at_least(claim.request) {
            Ok(size) if size <= self.max_size => ExpansionPlan::Grow(size),
            _ => ExpansionPlan::Refuse(ExpansionRefusal::TooLarge {
                request: claim.request,
                limit: self.max_size,
                can_lower: self.has_recovery(),
            }),
        }
    }

    fn is_up_to_the_node(&self) -> bool {
        let ResizeState { conditions, status, allocated, .. } = &self.claim.resize;
        let is_grown = self.volume.capacity >= self.claim.request;
        match status {
            // Let the node finish one size before it is given the next.
            Some(ResizeStatus::NodeResizeInProgress) => {
                is_grown || allocated.is_some_and(|size| self.volume.capacity >= size)
            }
            Some(ResizeStatus::NodeResizePending | ResizeStatus::NodeResizeInfeasible) => {
                is_grown && !conditions.contains(&ControllerResizeError)
            }
            Some(_) => false,
            None => is_grown && conditions == &[FileSystemResizePending],
        }
    }

    /// Whether claims have `allocatedResources` and its status. Where a feature gate has turned them
    /// off, the API server drops what we write there, and the conditions alone tell the story.
    fn has_recovery(&self) -> bool {
        self.minor_version >= WITH_RECOVERY || self.claim.resize.status.is_some()
    }

    /// Whether to leave the claim's status to kube-controller-manager for as long as it may be at work.
    pub fn yields_status(&self) -> bool {
        self.minor_version < SURVIVES_CONFLICTS && self.volume.is_in_tree()
    }

    /// The status while we grow the image.
    pub fn growing(&self) -> ResizeState {
        let Claim { resize, request, .. } = self.claim;
        if self.yields_status() {
            return resize.clone();
        }
        // An attempt at a larger, since lowered request may have reached Ceph.
        let uncertain =
            resize.allocated.filter(|_| resize.status == Some(ResizeStatus::ControllerResizeInProgress));
        self.with_recovery(
            vec![Resizing],
            Some(ResizeStatus::ControllerResizeInProgress),
            uncertain.unwrap_or(0).max(*request),
        )
    }

    /// Whether the image may be grown before the status says so. `allocatedResources` has to come first:
    /// it keeps the quota true if the request is lowered meanwhile.
    pub fn may_grow_unmarked(&self) -> bool {
        !self.has_recovery()
    }

    /// The status once the volume has been grown.
    pub fn grown(&self) -> ResizeState {
        let Claim { resize, request, .. } = self.claim;
        let allocated = resize.allocated.unwrap_or(0).min(self.volume.capacity).max(*request);
        if self.volume.needs_node() {
            // With status.capacity raised, kubelet would skip the file system.
            self.with_recovery(
                vec![FileSystemResizePending],
                Some(ResizeStatus::NodeResizePending),
                allocated,
            )
        } else {
            ResizeState { capacity: self.volume.capacity, ..self.with_recovery(vec![], None, allocated) }
        }
    }

    /// The status that says "lower the request", if this cluster has one and the claim lacks it.
    pub fn infeasible(&self) -> Option<ResizeState> {
        let Claim { resize, request, .. } = self.claim;
        let status = ResizeStatus::ControllerResizeInfeasible;
        let is_said = resize.conditions.contains(&ControllerResizeError)
            && resize.status.is_none_or(|current| current == status && resize.allocated == Some(*request));
        let is_possible =
            self.has_recovery() && self.minor_version >= WITHOUT_IN_TREE && i64::try_from(*request).is_ok();
        (is_possible && !is_said)
            .then(|| self.with_recovery(vec![ControllerResizeError], Some(status), *request))
    }

    /// The status with no trace of an expansion in resize.
    pub fn settled(&self) -> ResizeState {
        ResizeState { conditions: vec![], status: None, ..self.claim.resize.clone() }
    }

    fn with_recovery(
        &self,
        conditions: Vec<ResizeCondition>,
        status: Option<ResizeStatus>,
        allocated: u64,
    ) -> ResizeState {
        let resize = ResizeState { conditions, ..self.claim.resize.clone() };
        if self.has_recovery() {
            ResizeState { status, allocated: Some(allocated), ..resize }
        } else {
            resize
        }
    }
}

/// The API server checks this when a claim is edited, but not when one is created oversized.
pub fn class_refusal(volume: &Volume, class: Option<&Class>) -> Option<ExpansionRefusal> {
    match class {
        _ if volume.class.is_empty() => Some(ExpansionRefusal::NoClass),
        None => Some(ExpansionRefusal::ClassMissing(volume.class.to_string())),
        Some(class) => {
            (!class.allow_volume_expansion).then(|| ExpansionRefusal::ClassForbids(class.name.clone()))
        }
    }
}
