//! Takes one step of a move. Each is one write, which names what it was decided on.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use super::Migration;
use super::draft::{CALLER, known_image};
use super::forms::{POLICY, RETAIN, RETAINED_FOR_MOVE, manifest};
use super::gates::OWN_FINALIZERS;
use super::observe::{Look, driver_of};
use super::plan::{Side, Step};
use crate::images::{Job, MarkMove, Rename, SetJournal};
use crate::kubernetes::api::{ApiError, EventReason, Precondition, Rehearsal, Subject};
use crate::kubernetes::volumes::{Driver, Route, Saved, SavedMove, VolumeError};
use crate::model::size::quantity;

impl Migration<'_> {
    pub(super) async fn take(
        &self,
        step: Step,
        record: &mut SavedMove,
        look: &Look,
        route: Option<&Route>,
    ) -> Result<(), VolumeError> {
        let writer = &self.context.writer;
        let patch_volume = async |patch| match &look.volume {
            Some(volume) => writer.patch(volume, Precondition::Unchanged, patch).await.map(drop),
            None => Ok(()),
        };
        let set_capacity = async |bytes: Option<u64>| match &look.claim {
            Some(claim) => {
                let patch =
                    json!({"status": {"capacity": bytes.map(|bytes| json!({"storage": quantity(bytes)}))}});
                writer.patch(claim, Precondition::Unchanged, patch).await.map(drop)
            }
            None => Ok(()),
        };
        match step {
            Step::Save => {
                let replaced = look.volume.as_ref().map_or(&record.replaced, |volume| &volume.json).clone();
                let updated = SavedMove { replaced, ..record.clone() };
                self.save(&updated).await?;
                *record = updated;
            }
            Step::Mark | Step::Unmark => self.set_mark(record, route, step == Step::Mark).await?,
            Step::WriteJournal | Step::RemoveJournal => {
                self.set_journal(record, route, step == Step::WriteJournal).await?
            }
            Step::Retain => patch_volume(set_policy(RETAIN, Some("true"))).await?,
            Step::Delete => {
                if let Some(volume) = &look.volume {
                    writer.delete(volume).await?;
                }
            }
            Step::RemoveFinalizers => {
                let message = format!(
                    "volume {} is being replaced by another PV for the same image; the event ClaimLost says that \
                     data is lost, but none is, and the claim will be Bound again",
                    record.volume
                );
                self.publish(record, EventReason::VolumeMigrating, message).await;
                patch_volume(json!({"metadata": {"$deleteFromPrimitiveList/finalizers": OWN_FINALIZERS}}))
                    .await?;
            }
            Step::Evict => {
                for pod in &look.pods_to_evict {
                    writer.evict(&pod.name, pod.uid, Rehearsal::No).await?;
                }
            }
            Step::Rename(side) => {
                self.run(route, Rename(known_image(record, driver_of(record, side))?)).await?
            }
            Step::Create(side) => {
                let mut volume = manifest(record, driver_of(record, side));
                if volume["spec"][POLICY] != RETAIN {
                    volume["spec"][POLICY] = RETAIN.into();
                    volume["metadata"]["annotations"][RETAINED_FOR_MOVE] = "true".into();
                }
                writer.create::<PersistentVolume>(&record.volume, &volume).await?;
            }
            // The binder overwrites a Lost claim's capacity when it binds it, so this leaves no trace.
            Step::NudgeClaim => {
                set_capacity(
                    look.claim
                        .as_ref()
                        .filter(|claim| claim.progress.capacity == 0)
                        .map(|claim| claim.request),
                )
                .await?;
            }
            Step::RestoreCapacity => set_capacity(record.pending_from).await?,
            Step::RestorePolicy(side) => {
                patch_volume(set_policy(&record.form(driver_of(record, side)).reclaim_policy, None)).await?;
            }
            Step::Finish(side) => self.finish(record, side).await?,
            Step::Wait(_) | Step::GiveUp | Step::Stop => {}
        }
        Ok(())
    }

    /// The record stays for as long as the volume is ceph-csi's, since `--undo` needs it.
    async fn finish(&self, record: &SavedMove, side: Side) -> Result<(), ApiError> {
        let driver = driver_of(record, side);
        if side == Side::New {
            let whose = if driver == Driver::Csi { "ceph-csi's" } else { "an in-tree volume again" };
            self.publish(
                record,
                EventReason::VolumeMigrated,
                format!("volume {} is now {whose}", record.volume),
            )
            .await;
        }
        if driver == Driver::Csi {
            return self.save(&SavedMove { to: Driver::Csi, is_finished: true, ..record.clone() }).await;
        }
        let (reader, namespace) = (&self.context.reader, &self.context.state_namespace);
        match Saved::<SavedMove>::get(reader, namespace, &record.volume).await? {
            Some(saved) => self.context.writer.delete(&saved).await,
            None => Ok(()),
        }
    }

    /// A static volume has no entry.
    pub(super) async fn set_journal(
        &self,
        record: &SavedMove,
        route: Option<&Route>,
        is_wanted: bool,
    ) -> Result<(), VolumeError> {
        let Some(entry) = record.journal.clone() else { return Ok(()) };
        self.run(route, SetJournal { image: known_image(record, Driver::Csi)?, entry, is_wanted })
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
            image: known_image(record, record.to)?,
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
