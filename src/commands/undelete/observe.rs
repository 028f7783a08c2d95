//! Reads what has the names of the claim and of its PV.

use std::sync::Arc;

use super::plan::{Danger, FoundClaim, FoundVolume, Stranger};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, Stored};
use crate::kubernetes::objects::{Claim, PROVISIONER_FINALIZER, REPLACED_BY, VolumeManifest};

pub struct Objects {
    pub claim: Option<Arc<Stored<Claim>>>,
    pub volume: Option<Arc<Stored<VolumeManifest>>>,
    /// The PV of a claim that is not ours.
    pub replaced: Option<Arc<Stored<VolumeManifest>>>,
    has_pod: bool,
}

impl Objects {
    /// `may_replace` says whether more has to be known of a stranger.
    pub async fn read(
        context: &Context,
        name: &NamespacedName,
        volume_name: &str,
        may_replace: bool,
    ) -> Result<Self, ApiError> {
        let claim = context.reader.get::<Claim>(&name.0).await?;
        let mut objects =
            Self { volume: context.reader.get(volume_name).await?, claim, replaced: None, has_pod: false };
        if let Some(claim) =
            objects.claim.as_ref().filter(|claim| may_replace && *claim.volume != *volume_name)
        {
            objects.has_pod = !context.fresh.pods_of(name).await?.is_empty();
            if !claim.volume.is_empty() {
                let replaced = context.reader.get::<VolumeManifest>(&claim.volume).await?;
                objects.replaced = replaced.filter(|volume| volume.is_for_claim(claim.uid));
            }
        }
        Ok(objects)
    }

    pub fn found_claim(&self, volume_name: &str) -> FoundClaim {
        let Some(claim) = &self.claim else { return FoundClaim::Vacant };
        let is_kept = |volume: &VolumeManifest| {
            volume.spec.reclaim_policy.retains() && volume.metadata.annotations.contains_key(REPLACED_BY)
        };
        // The binder writes to the PV first.
        let is_ours = *claim.volume == *volume_name
            || claim.volume.is_empty() && self.volume.as_ref().is_some_and(|it| it.is_for_claim(claim.uid));
        FoundClaim::Foreign(match &self.replaced {
            _ if is_ours && !claim.is_deleting => return FoundClaim::Ours { is_bound: claim.is_bound },
            _ if self.has_pod => Stranger::HasPod,
            Some(volume) if volume.is_deleting() && !claim.is_deleting => Stranger::LastOfItsVolume,
            Some(volume) if !is_kept(volume) => Stranger::Bound { is_kept: false },
            _ if claim.is_deleting => Stranger::Deleting,
            Some(_) => Stranger::Bound { is_kept: true },
            None => Stranger::Unbound,
        })
    }

    /// What has the name of the `old` PV. `has_waited` says whether a delete that had begun is over.
    pub fn found_volume(&self, old: &VolumeManifest, name: &NamespacedName, has_waited: bool) -> FoundVolume {
        let Some(now) = &self.volume else { return FoundVolume::Vacant };
        let has_its_image =
            now.source().zip(old.source()).is_some_and(|(now, old)| now.has_same_target(&old));
        let is_for_our_claim =
            self.claim.as_ref().is_some_and(|claim| now.is_for_claim(claim.uid) && !claim.is_deleting);
        let pools = now
            .spec
            .csi
            .as_ref()
            .zip(old.spec.rbd.as_ref())
            .map(|(csi, rbd)| (csi.attribute("pool"), rbd.pool()));
        if is_for_our_claim && has_its_image {
            // We leave the policy of a held PV alone, so any change is its owner's.
            let was_left_alone = old.is_held() && now.metadata.uid == old.metadata.uid;
            FoundVolume::Ours {
                has_its_policy: was_left_alone || now.spec.reclaim_policy == old.spec.reclaim_policy,
            }
        } else if is_for_our_claim && pools.is_some_and(|(now, old)| now == old) {
            // `migrate` has moved it meanwhile, and its policy is that command's choice.
            FoundVolume::Ours { has_its_policy: true }
        } else if !has_its_image || now.holder().is_some() {
            // It may have been read after a claim that it has just been bound to.
            let is_binding = has_its_image && now.holder().as_ref() == Some(name);
            if is_binding { FoundVolume::Reserved } else { FoundVolume::Foreign }
        } else if now.claim_uid().is_none() && now.claim().as_ref() == Some(name) && !now.is_deleting() {
            FoundVolume::Reserved
        } else {
            FoundVolume::Survivor { danger: danger(old, now, has_waited), is_deleting: now.is_deleting() }
        }
    }
}

fn danger(old: &VolumeManifest, now: &VolumeManifest, has_waited: bool) -> Danger {
    // A provisioner takes its finalizer off once it has seen Retain.
    let has_finalizer = now.metadata.finalizers.iter().any(|name| name == PROVISIONER_FINALIZER);
    if now.is_held() {
        Danger::None
    } else if !now.spec.reclaim_policy.retains() {
        Danger::MayBeDeleted
    } else if !has_waited && (!old.spec.reclaim_policy.retains() || has_finalizer) {
        Danger::MayBeUnderWay
    } else {
        Danger::None
    }
}
