//! Looks at a volume in the middle of its move, and takes in what others have done to it.

use std::sync::Arc;

use super::plan::{ClaimState, Facts, FoundVolume, Holders, ImageState};
use super::{Swap, SwapError};
use crate::commands::migrate::driver_objects::Attachment;
use crate::commands::migrate::forms::{
    Side, has_form, has_same_spec, is_retained_for_move, is_same_content, side_of,
};
use crate::commands::migrate::image::{examine, location_of};
use crate::commands::migrate::migration::Migration;
use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason as Reason};
use crate::images::{Examined, JournalState};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, Stored};
use crate::kubernetes::objects::is_own_finalizer;
use crate::kubernetes::objects::{Claim, Driver, Pod, ResizeCondition, VolumeManifest};
use crate::kubernetes::records::SavedMove;
use crate::model::{self, UnfinishedWork};

pub const IMAGE_DELETED: &str = "its image was deleted during the move";

/// What Kubernetes has now, with the objects that a step may write to.
pub struct Observation {
    pub found: FoundVolume,
    pub claim_state: ClaimState,
    pub volume: Option<Arc<Stored<VolumeManifest>>>,
    pub claim: Option<Arc<Stored<Claim>>>,
    pub pods_to_evict: Vec<Arc<Stored<Pod>>>,
    pub ended_attachments: Vec<Arc<Stored<Attachment>>>,
}

impl Observation {
    pub fn facts(&self, image: Option<ImageState>) -> Facts {
        Facts { volume: self.found, claim: self.claim_state, image }
    }

    pub fn keeps_new_pods_out(&self) -> bool {
        matches!(self.found, FoundVolume::Vacant(_)) && !matches!(self.claim_state, ClaimState::Bound { .. })
    }
}

impl Swap<'_> {
    pub(super) async fn observe_kubernetes(&mut self) -> Result<Observation, ApiError> {
        let Context { reader, fresh, .. } = self.migration.context;
        let record = &self.record;
        // An eviction has no version to guard it, so it follows only a fresh look.
        let last_seen =
            Some(std::mem::take(&mut self.last_seen)).filter(|_| record.pods.is_empty()).unwrap_or_default();
        let holder = record.replaced.holder();
        let volume = match last_seen.volume {
            Some(volume) => volume,
            None => reader.get::<VolumeManifest>(&record.volume).await?,
        };
        let claim = match &holder {
            Some(holder) if last_seen.claim.is_none() => reader.get::<Claim>(&holder.0).await?,
            _ => last_seen.claim,
        };
        let claim = claim.filter(|claim| record.replaced.is_for_claim(claim.uid) && !claim.is_deleting);
        let manifest = volume.as_ref().map(|volume| &volume.record);
        let mut observation = Observation {
            found: manifest
                .map_or(FoundVolume::Vacant(Holders::default()), |manifest| classify(record, manifest)),
            claim_state: claim_state(record, claim.as_ref().map(|claim| &claim.record), manifest),
            volume,
            claim,
            pods_to_evict: Vec::new(),
            ended_attachments: Vec::new(),
        };
        match (&mut observation.found, &holder) {
            (FoundVolume::Vacant(_), _) => {
                observation.found = FoundVolume::Vacant(self.holders(&mut observation).await?)
            }
            (FoundVolume::Created { side: Side::New, pods_are_back, .. }, Some(holder))
                if !record.pods.is_empty() && observation.claim.is_some() && !self.is_superseded =>
            {
                *pods_are_back = are_back(record, &fresh.pods_of(holder).await?, self.has_evicted());
            }
            _ => {}
        }
        Ok(observation)
    }

    /// Pods come before nodes, and nodes before the image's watchers: the order in which they let go.
    async fn holders(&self, observation: &mut Observation) -> Result<Holders, ApiError> {
        let Migration { context, options, driver_objects, .. } = self.migration;
        let record = &self.record;
        let mut holders = Holders::default();
        let pods = match record.replaced.holder() {
            Some(holder) => context.fresh.pods_of(&holder).await?,
            None => Vec::new(),
        };
        for pod in pods.into_iter().filter(|pod| pod.node.is_some()) {
            if pod.is_deleting {
                holders.has_leaving_pods = true;
            } else if record.pods.contains(&pod.uid) && options.permissions.restart_pods {
                holders.has_pods_to_evict = true;
                observation.pods_to_evict.push(pod);
            } else {
                holders.has_other_pods = true;
            }
        }

        let nodes = context.fresh.nodes.collect().await?;
        let image_name = &record.form(record.to.other()).image_name;
        let is_listed = nodes
            .iter()
            .any(|node| node.volumes.lists(&record.image.pool, image_name, context.store.minor_version()));
        let is_ready = |name: &String| nodes.iter().any(|node| *node.name == **name && node.is_ready);
        holders.has_unready_node = !record.nodes.iter().all(is_ready);

        let mut attachments = driver_objects.attachments_of(&record.replaced).await?;
        holders.is_on_a_node = is_listed || !attachments.is_empty();
        attachments.retain(|attachment| attachment.is_deleting && !attachment.finalizers.is_empty());
        holders.has_ended_attachments = !attachments.is_empty();
        observation.ended_attachments = attachments;
        Ok(holders)
    }

    /// Takes in what others have done to the PV since the record was drafted.
    pub(super) fn follow_volume(&mut self, observation: &mut Observation) -> Result<(), Obstacle> {
        self.may_lack_volume = !matches!(
            observation.found,
            FoundVolume::Original { is_deleting: false, .. } | FoundVolume::Created { .. }
        );
        let Some(volume) = &observation.volume else {
            self.image = None;
            return Ok(());
        };
        let side = match observation.found {
            FoundVolume::Original { .. } => Side::Old,
            FoundVolume::Created { side, .. } => side,
            FoundVolume::Vacant(_) | FoundVolume::Foreign => return Ok(()),
        };
        self.is_committed |= side == Side::New;
        self.is_annotated = is_retained_for_move(volume);
        let is_ours = self.has_retained && self.is_annotated;
        if volume.spec.reclaim_policy.retains()
            && !is_ours
            && !side_of(&self.record, side).reclaim_policy.retains()
        {
            self.keep_retained("somebody may have set that during the move");
        }
        let FoundVolume::Original { is_saved, is_deleting, .. } = &mut observation.found else {
            return Ok(());
        };
        *is_saved &= self.is_saved;
        if *is_deleting || self.gives_up {
            Ok(())
        } else if observation.claim_state == ClaimState::Gone {
            Err(Reason::Deleting.because("its claim was deleted after it had passed the gates"))
        } else if !has_same_spec(volume, &self.record.replaced) {
            Err(Reason::Stopped.because("the PV was changed after it had passed the gates"))
        } else {
            Ok(())
        }
    }

    /// A Ceph that does not answer is no error here: the plan then waits for it, and keeps the record meanwhile.
    pub(super) async fn observe_image(&mut self, observation: &Observation) -> Result<(), SwapError> {
        let image = match self.read_image().await {
            Ok(image) => *self.image.insert(image),
            Err(SwapError::Passing(cause)) => {
                self.ceph_failure = Some(cause);
                return Ok(());
            }
            Err(lasting) => return Err(lasting),
        };
        // The mark comes before the journal's entry and goes after it. So an entry with no mark is that of a move
        // which has finished, in a cluster that this one is an older copy of.
        let is_untouched = self.record.to == Driver::Csi
            && matches!(observation.found, FoundVolume::Original { is_deleting: false, .. });
        let has_finished_elsewhere = is_untouched && image.has_whole_journal && !image.is_marked;
        self.record.shares_journal |= has_finished_elsewhere;
        if image.is_gone && !self.gives_up {
            return Err(Reason::ImageMissing.because(IMAGE_DELETED).into());
        }
        if has_finished_elsewhere && !image.has_old_name {
            let name = &self.record.csi.image_name;
            let detail = format!(
                "this move has finished in a copy of this cluster, or before a restore, and its image is {name} now"
            );
            // There is no way back either, since that would take the name from the other cluster.
            self.gives_up = true;
            return Err(Reason::ImageShared.because(detail).into());
        }
        Ok(())
    }

    async fn read_image(&mut self) -> Result<ImageState, SwapError> {
        let context = self.migration.context;
        let route = self.route.insert(location_of(context, &self.record, Driver::Csi).await?.route);
        match examine(context, route, &self.record).await {
            Ok(examined) => Ok(image_state(&self.record, &examined)),
            Err(error) if error.ceph_reason() == Some(model::Reason::ImageNotFound) => {
                Ok(ImageState { is_gone: true, ..ImageState::default() })
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// What the PV that has the name is to this move.
pub fn classify(record: &SavedMove, volume: &VolumeManifest) -> FoundVolume {
    let is_retained = volume.spec.reclaim_policy.retains();
    if volume.metadata.uid == record.replaced.metadata.uid {
        return FoundVolume::Original {
            is_saved: is_same_content(volume, &record.replaced),
            is_retained,
            is_deleting: volume.is_deleting(),
            has_own_finalizers: volume.metadata.finalizers.iter().any(|name| is_own_finalizer(name)),
        };
    }
    let is_for_the_claim = record.replaced.claim_uid().is_none_or(|uid| volume.claim_uid() == Some(uid));
    let is_ours =
        |side: &Side| is_for_the_claim && !volume.is_deleting() && has_form(volume, side_of(record, *side));
    let side = [Side::New, Side::Old].into_iter().find(is_ours);
    side.map_or(FoundVolume::Foreign, |side| FoundVolume::Created { side, is_retained, pods_are_back: true })
}

fn claim_state(record: &SavedMove, claim: Option<&Claim>, volume: Option<&VolumeManifest>) -> ClaimState {
    if volume.is_some_and(VolumeManifest::is_released) && !record.replaced.is_released() {
        return ClaimState::Gone;
    }
    if record.replaced.holder().is_none() {
        return ClaimState::None;
    }
    let Some(claim) = claim else { return ClaimState::Gone };
    if !claim.is_bound {
        return ClaimState::Lost;
    }
    if volume.is_some_and(|volume| !volume.is_bound()) {
        return ClaimState::Settling;
    }
    // Before 1.21 the binder gives a claim its PV's capacity, and kubelet then never grows the file system.
    let awaits_node = claim.resize.conditions.contains(&ResizeCondition::FileSystemResizePending);
    let is_overstated = awaits_node && record.pending_from.is_some_and(|real| claim.resize.capacity > real);
    ClaimState::Bound { has_its_capacity: !is_overstated }
}

/// A later run cannot know how many pods there should be, since the workload may have been scaled.
fn are_back(record: &SavedMove, pods: &[Arc<Stored<Pod>>], has_evicted: bool) -> bool {
    let successors: Vec<_> =
        pods.iter().filter(|pod| !record.pods.contains(&pod.uid) && !pod.is_deleting).collect();
    successors.iter().all(|pod| pod.is_ready) && (successors.len() >= record.pods.len() || !has_evicted)
}

pub fn image_state(record: &SavedMove, examined: &Examined) -> ImageState {
    let has_name = |side| examined.name.as_ref() == Some(&side_of(record, side).image_name);
    ImageState {
        is_gone: !examined.is_in_pool,
        has_old_name: has_name(Side::Old),
        has_new_name: has_name(Side::New),
        has_watchers: !examined.watchers.is_empty(),
        is_marked: examined
            .conditions
            .iter()
            .any(|condition| matches!(condition.work, UnfinishedWork::Move { .. })),
        has_whole_journal: examined.journal == JournalState::Whole,
        has_any_journal: matches!(examined.journal, JournalState::Partial | JournalState::Whole),
    }
}
