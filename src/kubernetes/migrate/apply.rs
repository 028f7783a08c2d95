//! Takes one step of a move. Each is one write, which names what it was decided on.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};

use super::Migration;
use super::draft::{CALLER, known_image};
use super::forms::{POLICY, RETAIN, RETAINED_FOR_MOVE, retained_manifest, side_of};
use super::gates::finalizers_of;
use super::observe::{Known, Look};
use super::plan::{Side, Step};
use super::swap::Swap;
use crate::images::{Job, MarkMove, Rename, SetJournal};
use crate::kubernetes::api::{ApiError, EventReason, Precondition, Rehearsal, Subject};
use crate::kubernetes::volumes::{Driver, Route, SavedMove, SavedRecord, VolumeError};
use crate::model::size::quantity;

impl Migration<'_> {
    /// Returns what is known of the objects afterwards.
    pub(super) async fn take(&self, step: Step, swap: &mut Swap, look: &Look) -> Result<Known, VolumeError> {
        let (writer, Swap { record, stored, route, .. }) = (&self.context.writer, swap);
        let route = route.as_ref();
        let patch_volume = async |patch| match &look.volume {
            Some(volume) => writer.patch(volume, Precondition::Unchanged, patch).await.map(Some),
            None => Ok(None),
        };
        let with_volume = |volume| Known { volume: Some(volume), claim: look.claim.clone() };
        // The PV's version guards the steps that follow these.
        let unchanged =
            || if look.volume.is_some() { with_volume(look.volume.clone()) } else { Known::default() };
        match step {
            Step::Save => {
                let replaced = look.volume.as_ref().map_or(&record.replaced, |volume| &volume.json).clone();
                let updated = SavedMove { replaced, ..record.clone() };
                self.save(&updated, stored).await?;
                *record = updated;
                return Ok(unchanged());
            }
            Step::Mark | Step::Unmark => {
                self.set_mark(record, route, step == Step::Mark).await?;
                return Ok(unchanged());
            }
            Step::WriteJournal => {
                self.set_journal(record, route, true).await?;
                return Ok(unchanged());
            }
            Step::RemoveJournal => self.set_journal(record, route, false).await?,
            Step::Retain => return Ok(with_volume(patch_volume(set_policy(RETAIN, Some("true"))).await?)),
            Step::Delete => {
                if let Some(volume) = &look.volume
                    && let Some(deleted) = writer.delete_record(volume).await?
                    && !deleted.json["metadata"]["deletionTimestamp"].is_null()
                {
                    return Ok(with_volume(Some(deleted)));
                }
            }
            Step::RemoveFinalizers => {
                let message = format!(
                    "volume {} is being replaced by another PV for the same image; the event ClaimLost says that \
                     data is lost, but none is, and the claim will be Bound again",
                    record.volume
                );
                self.publish(record, EventReason::VolumeMigrating, message).await;
                let (own, others) =
                    look.volume.as_ref().map(|volume| finalizers_of(&volume.json)).unwrap_or_default();
                patch_volume(without_finalizers(&own)).await?;
                return Ok(Known { volume: others.is_empty().then_some(None), claim: None });
            }
            Step::Evict => {
                for pod in &look.pods_to_evict {
                    writer.evict(&pod.name, pod.uid, Rehearsal::No).await?;
                }
            }
            Step::Detach => {
                for attachment in &look.ended_attachments {
                    writer
                        .patch(
                            attachment,
                            Precondition::SameObject,
                            without_finalizers(&attachment.finalizers),
                        )
                        .await?;
                }
            }
            Step::Rename(side) => self.run(route, Rename(known_image(record, side)?)).await?,
            Step::Create(side) => {
                let volume = retained_manifest(record, side);
                return Ok(with_volume(writer.create_record(&record.volume, &volume, Rehearsal::No).await?));
            }
            // The binder overwrites a Lost claim's capacity when it binds it, so this leaves no trace.
            Step::NudgeClaim => {
                let request = look
                    .claim
                    .as_ref()
                    .filter(|claim| claim.progress.capacity == 0)
                    .map(|claim| claim.request);
                self.set_capacity(look, request).await?;
            }
            Step::RestoreCapacity => self.set_capacity(look, record.pending_from).await?,
            Step::RestorePolicy(side) => {
                return Ok(with_volume(
                    patch_volume(set_policy(&side_of(record, side).1.reclaim_policy, None)).await?,
                ));
            }
            Step::Finish(side) => self.finish(record, stored, side, look).await?,
            Step::Forget => {
                if record.to == Driver::Csi && !record.shares_journal {
                    self.set_journal(record, route, false).await?;
                }
                self.drop_record::<SavedMove>(&record.volume).await?;
            }
            Step::Wait(_) | Step::GiveUp | Step::Stop => {}
        }
        Ok(Known::default())
    }

    async fn set_capacity(&self, look: &Look, bytes: Option<u64>) -> Result<(), ApiError> {
        let Some(claim) = &look.claim else { return Ok(()) };
        let patch = json!({"status": {"capacity": bytes.map(|bytes| json!({"storage": quantity(bytes)}))}});
        self.context.writer.patch(claim, Precondition::Unchanged, patch).await.map(drop)
    }

    /// The record stays for as long as the volume is ceph-csi's, since `--undo` needs it.
    async fn finish(
        &self,
        record: &SavedMove,
        stored: &mut Option<SavedRecord<SavedMove>>,
        side: Side,
        look: &Look,
    ) -> Result<(), ApiError> {
        let (driver, form) = side_of(record, side);
        if side == Side::New {
            let whose = if driver == Driver::Csi { "ceph-csi's" } else { "an in-tree volume again" };
            self.publish(
                record,
                EventReason::VolumeMigrated,
                format!("volume {} is now {whose}", record.volume),
            )
            .await;
        }
        if driver == Driver::InTree {
            return self.drop_record::<SavedMove>(&record.volume).await;
        }
        let stays_static = side == Side::Old && record.static_form.is_some();
        let finished = SavedMove {
            to: Driver::Csi,
            is_finished: true,
            csi: form.clone(),
            journal: record.journal.clone().filter(|_| !stays_static),
            static_form: None,
            finished_uid: look.volume.as_ref().map(|volume| volume.identity.uid),
            ..record.clone()
        };
        self.save(&finished, stored).await
    }

    /// A static volume has no entry.
    pub(super) async fn set_journal(
        &self,
        record: &SavedMove,
        route: Option<&Route>,
        is_wanted: bool,
    ) -> Result<(), VolumeError> {
        let Some(entry) = record.journal.clone() else { return Ok(()) };
        self.run(route, SetJournal { image: known_image(record, Side::New)?, entry, is_wanted })
            .await
            .map(drop)
    }

    pub(super) async fn set_mark(
        &self,
        record: &SavedMove,
        route: Option<&Route>,
        is_wanted: bool,
    ) -> Result<(), VolumeError> {
        let job = MarkMove {
            image: known_image(record, Side::New)?,
            volume: record.volume.clone(),
            state_namespace: self.context.state_namespace.clone(),
            is_wanted,
        };
        self.run(route, job).await.map(drop)
    }

    async fn run<J: Job>(&self, route: Option<&Route>, job: J) -> Result<J::Output, VolumeError> {
        // No step on the image is planned before the image has been seen.
        let route = route.ok_or(VolumeError::CsiConfigNotNamed)?;
        self.context.images.run(route.call(CALLER, None), job).await.map_err(|error| route.explain(error))
    }

    pub(super) async fn publish(&self, record: &SavedMove, reason: EventReason, message: String) {
        let uid = record.replaced["spec"]["claimRef"]["uid"].as_str().and_then(|uid| uid.parse().ok());
        if let Some((claim, uid)) = record.holder().zip(uid) {
            let subject = Subject::new::<PersistentVolumeClaim>(&claim.0, uid, format!("claim {claim}"));
            self.context.writer.publish(&subject, reason, message).await;
        }
    }
}

fn without_finalizers(names: &[String]) -> Value {
    json!({"metadata": {"$deleteFromPrimitiveList/finalizers": names}})
}

fn set_policy(policy: &str, mark: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {RETAINED_FOR_MOVE: mark}}, "spec": {POLICY: policy}})
}

/// Whether the same step, decided again, may well succeed.
pub fn is_passing(error: &VolumeError) -> bool {
    match error {
        VolumeError::Api(error) => error.is_passing(),
        VolumeError::Ceph(error) => {
            error.reason.is_transient() || error.reason == crate::model::Reason::DeadlineExceeded
        }
        _ => false,
    }
}
