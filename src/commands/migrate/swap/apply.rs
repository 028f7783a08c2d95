//! Takes one step of a move. Each is one write, which names what it was decided on.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use super::observe::{IMAGE_DELETED, Observation};
use super::plan::{ClaimState, FoundVolume, Step};
use super::{Swap, SwapError};
use crate::commands::migrate::forms::{RETAINED_FOR_MOVE, Side, retained_manifest, side_of};
use crate::commands::migrate::image::{change, known_image, set_journal, set_mark};
use crate::commands::migrate::last_seen::LastSeen;
use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason as Reason};
use crate::commands::migrate::report::State;
use crate::images::Rename;
use crate::kubernetes::api::{ApiError, EventReason, Precondition, Rehearsal, Stored, Subject};
use crate::kubernetes::locate::VolumeError;
use crate::kubernetes::objects::is_own_finalizer;
use crate::kubernetes::objects::{Driver, Pod, ReclaimPolicy};
use crate::kubernetes::records::SavedMove;
use crate::kubernetes::steps::{Flow, LONGEST_PAUSE};
use crate::model::size::quantity;

impl Swap<'_> {
    pub(super) async fn apply(&mut self, step: Step, observation: &Observation) -> Result<Flow, SwapError> {
        let writer = &self.migration.context.writer;
        let Observation { volume, claim, .. } = observation;
        let seen = |volume| LastSeen { volume: Some(volume), claim: claim.clone() };
        // The PV's version guards the steps that follow, so this holds only while there is one.
        let unchanged = || if volume.is_some() { seen(volume.clone()) } else { LastSeen::default() };
        let patch_volume = async |patch| match volume {
            Some(volume) => writer.patch(volume, Precondition::Unchanged, patch).await.map(Some),
            None => Ok(None),
        };
        // A write that fails may still have landed.
        self.has_retained |= matches!(step, Step::Retain | Step::Create(_));
        self.may_lack_volume |= step == Step::Delete;
        self.awaited.take_if(|(awaited, _)| step != Step::Wait(*awaited));

        match step {
            Step::Save => {
                let replaced = volume.as_ref().map_or(&self.record.replaced, |volume| &volume.record).clone();
                let record = SavedMove { replaced, ..self.record.clone() };
                self.saved.overwrite(&record).await?;
                self.record = record;
                self.is_saved = true;
                self.last_seen = unchanged();
            }
            Step::Mark | Step::Unmark | Step::WriteJournal => {
                self.change_image(step).await?;
                self.last_seen = unchanged();
            }
            Step::RemoveJournal | Step::Rename(_) => self.change_image(step).await?,
            Step::Retain => {
                self.last_seen = seen(patch_volume(set_policy(ReclaimPolicy::Retain, Some("true"))).await?)
            }
            Step::Delete => {
                if let Some(volume) = volume
                    && let Some(deleted) =
                        writer.delete_record(volume).await?.filter(|deleted| deleted.is_deleting())
                {
                    self.last_seen = seen(Some(deleted));
                }
            }
            Step::RemoveFinalizers => {
                let message = format!(
                    "volume {} is being replaced by another PV for the same image; the event ClaimLost says that \
                     data is lost, but none is, and the claim will be Bound again",
                    self.record.volume
                );
                self.publish(EventReason::VolumeMigrating, message).await;
                let finalizers = volume.iter().flat_map(|volume| volume.metadata.finalizers.clone());
                let (own, others): (Vec<_>, Vec<_>) = finalizers.partition(|name| is_own_finalizer(name));
                patch_volume(without_finalizers(&own)).await?;
                self.last_seen.volume = others.is_empty().then_some(None);
            }
            Step::Evict => self.evict(&observation.pods_to_evict).await?,
            Step::Detach => {
                for attachment in &observation.ended_attachments {
                    writer
                        .patch(
                            attachment,
                            Precondition::SameObject,
                            without_finalizers(&attachment.finalizers),
                        )
                        .await?;
                }
            }
            Step::Create(side) => {
                let volume = retained_manifest(&self.record, side);
                self.last_seen =
                    seen(writer.create_record(&self.record.volume, &volume, Rehearsal::No).await?);
                self.is_committed |= side == Side::New;
            }
            // The binder overwrites a Lost claim's capacity when it binds it, so this leaves no trace.
            Step::NudgeClaim => {
                let request =
                    claim.as_ref().filter(|claim| claim.resize.capacity == 0).map(|claim| claim.request);
                self.set_capacity(observation, request).await?;
            }
            Step::RestoreCapacity => self.set_capacity(observation, self.record.pending_from).await?,
            Step::RestorePolicy(side) => {
                self.last_seen =
                    seen(patch_volume(set_policy(side_of(&self.record, side).reclaim_policy, None)).await?);
            }
            Step::Wait(awaited) => {
                let (_, since) = *self.awaited.get_or_insert((awaited, Instant::now()));
                if self.may_lack_volume && !self.gives_up && since.elapsed() > LONGEST_PAUSE {
                    self.keep_record().await?;
                }
            }
            Step::GiveUp => {
                return Err(Reason::InUse.because("a pod that this run may not evict is using it").into());
            }
            Step::Finish(side) => return Ok(self.finish(side, observation).await.map(|()| Flow::Done)?),
            Step::Forget => return self.forget().await.map(|()| Flow::Done),
            Step::Stop => {
                self.entry.verdict.obstacles.push(Reason::NameTaken.because("another PV has taken its name"));
                self.entry.verdict.state = State::Unfinished;
                return Ok(Flow::Done);
            }
        }
        Ok(Flow::Continue)
    }

    async fn change_image(&mut self, step: Step) -> Result<(), VolumeError> {
        let context = self.migration.context;
        let record = &self.record;
        // No step on the image is planned before the image has been seen.
        let route = self.route.as_ref().ok_or(VolumeError::CsiConfigNotNamed)?;
        self.image = None;
        match step {
            Step::Rename(side) => change(context, route, Rename(known_image(record, side)?)).await,
            Step::Mark | Step::Unmark => set_mark(context, record, route, step == Step::Mark).await,
            _ => set_journal(context, record, route, step == Step::WriteJournal).await,
        }
    }

    async fn evict(&self, pods: &[Arc<Stored<Pod>>]) -> Result<(), SwapError> {
        for pod in pods {
            match self.migration.context.writer.evict(&pod.name, pod.uid, Rehearsal::No).await {
                Err(error) if !error.is_passing() => {
                    return Err(Reason::EvictionRefused.because(error).into());
                }
                evicted => evicted?,
            }
        }
        self.group.note_eviction();
        Ok(())
    }

    async fn set_capacity(&self, observation: &Observation, bytes: Option<u64>) -> Result<(), ApiError> {
        let Some(claim) = &observation.claim else { return Ok(()) };
        let patch = json!({"status": {"capacity": bytes.map(|bytes| json!({"storage": quantity(bytes)}))}});
        self.migration.context.writer.patch(claim, Precondition::Unchanged, patch).await.map(drop)
    }

    async fn finish(&mut self, side: Side, observation: &Observation) -> Result<(), ApiError> {
        let name = self.record.volume.clone();
        if side == Side::New {
            let whose = if self.record.to == Driver::Csi { "ceph-csi's" } else { "an in-tree volume again" };
            self.publish(EventReason::VolumeMigrated, format!("volume {name} is now {whose}")).await;
        }
        let volume = observation.volume.as_deref();
        self.close_record(side, volume.map(|volume| volume.identity.uid)).await?;
        let verdict = &mut self.entry.verdict;
        if observation.claim_state == ClaimState::Gone
            && volume.is_some_and(|volume| volume.spec.reclaim_policy.retains())
        {
            verdict.notes.push("its claim was deleted during the move, so it keeps Retain".into());
        }
        if side == Side::New {
            verdict.obstacles.clear();
            verdict.state = State::Moved;
            return Ok(());
        }
        verdict.state = State::Left;
        if let (FoundVolume::Created { .. }, Some(obstacle)) = (observation.found, verdict.obstacles.first())
        {
            let message = format!("volume {name} is back as it was: {}", obstacle.detail);
            self.publish(EventReason::VolumeNotMigrated, message).await;
        }
        Ok(())
    }

    async fn forget(&mut self) -> Result<(), SwapError> {
        if self.record.to == Driver::Csi && !self.record.shares_journal {
            self.change_image(Step::RemoveJournal).await?;
        }
        self.drop_record().await?;
        self.entry.verdict.obstacles =
            vec![Reason::ImageMissing.because(format!("{IMAGE_DELETED}, and it has no claim"))];
        self.entry.verdict.state = State::Left;
        Ok(())
    }

    /// The record stays for as long as the volume is ceph-csi's, since `--undo` needs it.
    async fn close_record(&mut self, side: Side, finished_uid: Option<Uuid>) -> Result<(), ApiError> {
        let record = &self.record;
        let form = side_of(record, side);
        if form.source.driver() == Driver::InTree {
            return self.drop_record().await;
        }
        let stays_static = side == Side::Old && record.static_form.is_some();
        let finished = SavedMove {
            to: Driver::Csi,
            is_finished: true,
            csi: form.clone(),
            journal: record.journal.clone().filter(|_| !stays_static),
            static_form: None,
            finished_uid,
            ..record.clone()
        };
        self.saved.overwrite(&finished).await
    }

    async fn drop_record(&mut self) -> Result<(), ApiError> {
        self.saved.reload().await?;
        self.saved.delete().await
    }

    /// Writes the record again if it has gone, as with its namespace. Failing that, the PV has to come back.
    async fn keep_record(&mut self) -> Result<(), Obstacle> {
        match self.save_if_missing().await {
            Err(error) if !error.is_passing() => {
                Err(Reason::Failed.because(format!("its record is gone: {error}")))
            }
            _ => Ok(()),
        }
    }

    async fn save_if_missing(&mut self) -> Result<(), ApiError> {
        self.saved.reload().await?;
        if self.saved.get().is_none() { self.saved.overwrite(&self.record).await } else { Ok(()) }
    }

    /// For a move that the run leaves unfinished. The terminal may be gone, so the claim gets an event too.
    pub(super) async fn hand_over(&mut self) {
        if self.may_lack_volume && self.save_if_missing().await.is_err() {
            self.entry.keep_last_copy(&self.record);
        }
        let cause = self.entry.verdict.obstacles.first().map_or("", |obstacle| &obstacle.detail);
        let message = format!(
            "the move of volume {} is unfinished: {cause}; run `rbd-sidecar migrate` again",
            self.record.volume
        );
        self.publish(EventReason::VolumeNotMigrated, message).await;
    }

    async fn publish(&self, reason: EventReason, message: String) {
        let replaced = &self.record.replaced;
        if let Some((claim, uid)) =
            replaced.holder().zip(replaced.claim_uid().and_then(|uid| uid.parse().ok()))
        {
            let subject = Subject::new::<PersistentVolumeClaim>(&claim.0, uid, format!("claim {claim}"));
            self.migration.context.writer.publish(&subject, reason, message).await;
        }
    }
}

fn without_finalizers(names: &[String]) -> Value {
    json!({"metadata": {"$deleteFromPrimitiveList/finalizers": names}})
}

fn set_policy(policy: ReclaimPolicy, mark: Option<&str>) -> Value {
    let mut patch = policy.patch();
    patch["metadata"] = json!({"annotations": {RETAINED_FOR_MOVE: mark}});
    patch
}
