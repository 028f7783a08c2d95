//! Looks at a volume in the middle of its move. A look is enough to decide on, so a run needs no memory of the last.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::Value;

use super::Migration;
use super::attachments::Attachment;
use super::forms::{POLICY, RETAIN, is_same_content, is_same_source, side_of};
use super::gates::finalizers_of;
use super::plan::{ClaimState, ImageState, Side, Slot, Users};
use super::pods::Pod;
use crate::images::{Examined, JournalState};
use crate::kubernetes::api::{ApiError, NamespacedName, Stored, Whole};
use crate::kubernetes::volumes::{Claim, Condition, SavedMove, is_released};
use crate::model::UnfinishedWork;

/// What Kubernetes has now, with the objects that a step may write to.
pub struct Look {
    pub slot: Slot,
    pub claim_state: ClaimState,
    pub volume: Option<WholeVolume>,
    pub claim: Option<Arc<Stored<Claim>>>,
    pub pods_to_evict: Vec<Arc<Stored<Pod>>>,
    pub ended_attachments: Vec<Arc<Stored<Attachment>>>,
}

pub type WholeVolume = Arc<Stored<Whole<PersistentVolume>>>;

/// What the last step has just shown, so that the next look need not ask for it. The API server's rate limit is
/// what a large move waits for. Every write names the version that it was decided on, so none lands if this is stale.
#[derive(Default)]
pub struct Known {
    /// `Some(None)` if it has gone.
    pub volume: Option<Option<WholeVolume>>,
    pub claim: Option<Arc<Stored<Claim>>>,
}

/// What this run knows beyond the record.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub is_saved: bool,
    pub has_evicted: bool,
    /// The run wants the volume with the other driver, and only has to end this move first.
    pub is_superseded: bool,
}

impl Migration<'_> {
    pub(super) async fn look(
        &self,
        record: &SavedMove,
        memory: Memory,
        known: Known,
    ) -> Result<Look, ApiError> {
        let reader = &self.context.reader;
        let holder = record.holder();
        let volume = match known.volume {
            Some(volume) => volume,
            None => reader.get::<Whole<PersistentVolume>>(&record.volume).await?,
        };
        let object = volume.as_ref().map(|volume| &volume.json);
        let claim = match &holder {
            Some(holder) if known.claim.is_none() => reader.get::<Claim>(&holder.0).await?,
            _ => known.claim,
        };
        let claim = claim.filter(|claim| {
            record.replaced["spec"]["claimRef"]["uid"] == claim.uid.to_string() && !claim.is_deleting
        });
        let claim_state = match &claim {
            _ if object.is_some_and(is_released) && !is_released(&record.replaced) => ClaimState::Gone,
            _ if holder.is_none() => ClaimState::None,
            None => ClaimState::Gone,
            Some(claim) => claim_state(record, claim, object),
        };

        let (mut pods_to_evict, mut ended_attachments) = (Vec::new(), Vec::new());
        let slot = match object {
            None => {
                let mut users = self.users(record, holder.as_ref(), &mut pods_to_evict).await?;
                ended_attachments = self.cluster.attachments_of(&record.replaced).await?;
                users.is_on_a_node |= !ended_attachments.is_empty();
                ended_attachments
                    .retain(|attachment| attachment.is_deleting && !attachment.finalizers.is_empty());
                users.has_ended_attachments = !ended_attachments.is_empty();
                Slot::Vacant(users)
            }
            Some(object) => match (slot_of(record, object, memory), &holder) {
                (Slot::Created { side: Side::New, is_retained, .. }, Some(holder))
                    if !record.pods.is_empty() && claim.is_some() && !memory.is_superseded =>
                {
                    let pods = self.cluster.pods_using(holder).await?;
                    Slot::Created {
                        side: Side::New,
                        is_retained,
                        pods_are_back: are_back(record, &pods, memory),
                    }
                }
                (slot, _) => slot,
            },
        };
        Ok(Look { slot, claim_state, volume, claim, pods_to_evict, ended_attachments })
    }

    /// Pods come before nodes, and nodes before the image's watchers: the order in which they let go.
    async fn users(
        &self,
        record: &SavedMove,
        holder: Option<&NamespacedName>,
        pods_to_evict: &mut Vec<Arc<Stored<Pod>>>,
    ) -> Result<Users, ApiError> {
        let mut users = Users::default();
        let pods = match holder {
            Some(holder) => self.cluster.pods_using(holder).await?,
            None => Vec::new(),
        };
        for pod in pods.into_iter().filter(|pod| pod.node.is_some()) {
            if pod.is_deleting {
                users.has_leaving_pods = true;
            } else if record.pods.contains(&pod.uid) && self.options.permissions.restart_pods {
                pods_to_evict.push(pod);
            } else {
                users.has_other_pods = true;
            }
        }
        users.has_pods_to_evict = !pods_to_evict.is_empty();
        let nodes = self.cluster.nodes().await?;
        let image_name = &record.form(record.to.other()).image_name;
        users.is_on_a_node = nodes.iter().any(|node| {
            node.attachments.lists(&record.image.pool, image_name, self.context.store.minor_version())
        });
        let is_ready = |name: &String| nodes.iter().any(|node| *node.name == **name && node.is_ready);
        users.has_unready_node = !record.nodes.iter().all(is_ready);
        Ok(users)
    }
}

fn slot_of(record: &SavedMove, object: &Value, memory: Memory) -> Slot {
    let (metadata, is_retained) = (&object["metadata"], object["spec"][POLICY] == RETAIN);
    let is_deleting = !metadata["deletionTimestamp"].is_null();
    if metadata["uid"] == record.replaced["metadata"]["uid"] {
        return Slot::Original {
            is_saved: memory.is_saved && is_same_content(object, &record.replaced),
            is_retained,
            is_deleting,
            has_own_finalizers: !finalizers_of(object).0.is_empty(),
        };
    }
    let claim_uid = &record.replaced["spec"]["claimRef"]["uid"];
    let is_for_the_claim = claim_uid.is_null() || object["spec"]["claimRef"]["uid"] == *claim_uid;
    let is_ours = |side: &Side| {
        let (driver, form) = side_of(record, *side);
        is_for_the_claim && !is_deleting && is_same_source(object, form, driver)
    };
    let side = [Side::New, Side::Old].into_iter().find(is_ours);
    side.map_or(Slot::Foreign, |side| Slot::Created { side, is_retained, pods_are_back: true })
}

fn claim_state(record: &SavedMove, claim: &Claim, volume: Option<&Value>) -> ClaimState {
    if !claim.is_bound {
        return ClaimState::Lost;
    }
    if volume.is_some_and(|volume| volume["status"]["phase"] != "Bound") {
        return ClaimState::Settling;
    }
    // Before 1.21 the binder gives a claim its PV's capacity, and kubelet then never grows the file system.
    let awaits_node = claim.progress.conditions.contains(&Condition::FileSystemResizePending);
    let is_overstated = awaits_node && record.pending_from.is_some_and(|real| claim.progress.capacity > real);
    ClaimState::Bound { has_its_capacity: !is_overstated }
}

/// A later run cannot know how many pods there should be, since the workload may have been scaled.
fn are_back(record: &SavedMove, pods: &[Arc<Stored<Pod>>], memory: Memory) -> bool {
    let successors: Vec<_> =
        pods.iter().filter(|pod| !record.pods.contains(&pod.uid) && !pod.is_deleting).collect();
    successors.iter().all(|pod| pod.is_ready)
        && (successors.len() >= record.pods.len() || !memory.has_evicted)
}

pub fn image_state(record: &SavedMove, examined: &Examined) -> ImageState {
    let has_name = |side| examined.name.as_ref() == Some(&side_of(record, side).1.image_name);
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
