//! What to provision and what to delete, decided with no I/O.

use super::new_volume::{NewVolume, Placement, volume_name};
use crate::kubernetes::api::Unreadable;
use crate::kubernetes::objects::{
    Claim, Class, PLACEMENT, PROVISIONING_FINALIZER, Phase, Unprovisioned, Volume, WITHOUT_IN_TREE,
};
use crate::kubernetes::users::{Unknown, Users, VolumeUser};
use crate::model::{Error, Size};

pub struct Facts<'a> {
    pub provisioner: &'a str,
    pub claim: &'a Claim,
    pub class: Option<&'a Class>,
    /// Whether the PV that we would make for the claim exists.
    pub volume_exists: bool,
    pub minor_version: u32,
    pub max_size: Size,
}

#[derive(Debug)]
pub enum Plan {
    Nothing,
    Provision(Box<NewVolume>),
    Refuse(Refusal),
    /// The claim was deleted, or bound to another volume, before it got its PV. Delete its image.
    Withdraw(Placement),
    /// Our part is over, and only the finalizer is left.
    Release,
    Stuck(UnreachableImage),
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "Kubernetes 1.{0} could not mount the volume, since 1.31 removed spec.rbd; use a class of ceph-csi's"
    )]
    Unmountable(u32),
    #[error(transparent)]
    Unsupported(Error),
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the image in the claim's annotation {PLACEMENT} may exist, but its StorageClass {0}; restore the class, \
     or delete that image and remove the finalizer {PROVISIONING_FINALIZER}"
)]
pub struct UnreachableImage(&'static str);

impl Facts<'_> {
    pub fn plan(&self) -> Plan {
        let Some(state) = self.claim.unprovisioned.as_deref() else { return Plan::Nothing };
        let is_ours = state.finalizer_owner.as_ref().is_none_or(|owner| owner == self.provisioner);
        let is_begun = state.has_our_finalizer && is_ours;
        // Once a PV has existed the image may hold data, and its fate is the PV's.
        if self.volume_exists || *self.claim.volume == volume_name(self.claim) {
            return if is_begun { Plan::Release } else { Plan::Nothing };
        }
        let is_elsewhere = |placement: &Placement| {
            state.has_our_finalizer
                && state.placement.as_ref().is_some_and(|recorded| !placement.is(recorded))
        };
        let moved = UnreachableImage("now names another pool or cluster");
        match self.class.filter(|class| self.is_wanted(state, class)) {
            Some(_) if self.minor_version >= WITHOUT_IN_TREE => {
                Plan::Refuse(Refusal::Unmountable(self.minor_version))
            }
            Some(class) => match NewVolume::plan(self.claim, state, class, self.max_size) {
                Ok(new) if is_elsewhere(&new.placement) => Plan::Stuck(moved),
                Ok(new) => Plan::Provision(new.into()),
                Err(error) => Plan::Refuse(Refusal::Unsupported(error)),
            },
            None if is_begun => match self.class.and_then(|class| Placement::new(self.claim, class).ok()) {
                Some(placement) if is_elsewhere(&placement) => Plan::Stuck(moved),
                Some(placement) => Plan::Withdraw(placement),
                None => Plan::Stuck(UnreachableImage("is gone or was replaced")),
            },
            None => Plan::Nothing,
        }
    }

    /// The annotation says that no existing volume fits; but users can write it, so the class must agree.
    fn is_wanted(&self, state: &Unprovisioned, class: &Class) -> bool {
        state.provisioner.as_deref() == Some(self.provisioner)
            && class.provisioner == self.provisioner
            && !self.claim.is_deleting
            && (state.has_selected_node || !class.waits_for_consumer())
    }
}

pub fn should_delete(provisioner: &str, volume: &Volume) -> bool {
    volume.provisioned_by == provisioner
        && volume.is_in_tree()
        && volume.phase == Phase::Released
        && volume.reclaims_by_deleting
}

/// Why an image that we set out to delete has to stay.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum KeepReason {
    #[error("its volume has changed meanwhile")]
    Changed,
    #[error("{0}; set this volume to Retain and delete it by hand")]
    Shared(VolumeUser),
    #[error("{0}, and may have the same image; the delete goes on once that one can be read or is gone")]
    Unreadable(Unreadable),
}

/// `owner` is the released volume whose image it is, if it ever had one.
pub fn keep_reason(provisioner: &str, owner: Option<&Volume>, users: &Users) -> Option<KeepReason> {
    let is_owner = |user: &&VolumeUser| owner.is_some_and(|owner| owner.uid == user.volume.uid);
    let is_still_due = |user: &VolumeUser| !user.is_moving && should_delete(provisioner, &user.volume);
    if owner.is_some() && !users.volumes.iter().find(is_owner).is_some_and(is_still_due) {
        return Some(KeepReason::Changed);
    }
    let unreadable = users.unknown.iter().find_map(|unknown| match unknown {
        Unknown::Unreadable(volume) => Some(KeepReason::Unreadable(volume.clone())),
        Unknown::Api(_) => None,
    });
    users.volumes.iter().find(|user| !is_owner(user)).cloned().map(KeepReason::Shared).or(unreadable)
}
