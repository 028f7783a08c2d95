//! Takes the steps that bring a claim back.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use super::find::Restorable;
use super::observe::Objects;
use super::plan::{Facts, FoundClaim, NameConflict, Replacing, Step, next_step};
use super::{CALLER, UndeleteError, UndeleteOptions};
use crate::images::{Depth, Restore, Survey};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, Precondition};
use crate::kubernetes::holds::stamp_image;
use crate::kubernetes::locate::{Location, VolumeError};
use crate::kubernetes::objects::{Hold, REPLACED_BY, ReclaimPolicy, is_own_finalizer};
use crate::kubernetes::records::UndeleteStage;
use crate::kubernetes::steps::{Flow, Halt, Patience, Steps};

/// Returns whether it was in the trash.
pub async fn restore_image(
    context: &Context,
    Location { image, route }: &Location,
    id: &str,
) -> Result<bool, VolumeError> {
    // A format 1 image has no id, and is never in the trash.
    let job = Restore { image: image.clone(), id: (!id.is_empty()).then(|| id.parse()).transpose()? };
    let restored = context.images.run(route.call(CALLER, None), job).await;
    restored.map(|restored| restored.was_in_trash).map_err(|error| route.explain(error))
}

pub struct Restoration<'a> {
    context: &'a Context,
    patience: &'a Patience,
    options: &'a UndeleteOptions,
    candidate: &'a Restorable,
    location: &'a Location,
    /// The name that the claim is to have.
    claim: &'a NamespacedName,
    is_begun: bool,
    has_image: bool,
    has_waited: bool,
    replacing: Replacing,
    last_step: Step,
    pub notes: Vec<String>,
}

impl Steps for Restoration<'_> {
    type Observation = (Facts, Objects);
    type Step = Step;
    type Error = UndeleteError;

    fn subject(&self) -> String {
        format!("claim {}", self.claim)
    }

    async fn observe(&mut self) -> Result<(Facts, Objects), UndeleteError> {
        let Self { is_begun, has_image, replacing, .. } = *self;
        let volume_name = &self.candidate.volume.name;
        let objects = Objects::read(self.context, self.claim, volume_name, self.options.replaces).await?;
        let volume = objects.found_volume(&self.candidate.trashed.volume, self.claim, self.has_waited);
        Ok((
            Facts { is_begun, has_image, replacing, claim: objects.found_claim(volume_name), volume },
            objects,
        ))
    }

    fn decide(&self, (facts, _): &(Facts, Objects)) -> Step {
        next_step(facts)
    }

    async fn take(&mut self, step: Step, (facts, objects): (Facts, Objects)) -> Result<Flow, UndeleteError> {
        let writer = &self.context.writer;
        let Restorable { volume: old, trashed, record, .. } = self.candidate;
        let new_claim = trashed.claim_manifest(self.claim, record.claim.as_ref());
        let our_claim = objects.claim.as_ref().filter(|_| matches!(facts.claim, FoundClaim::Ours { .. }));
        let new_volume = trashed.volume_manifest(self.claim, our_claim.map(|claim| claim.uid));
        let patch = async |volume: &Option<_>, patch| match volume {
            Some(volume) => writer.patch(volume, Precondition::Unchanged, patch).await.map(drop),
            None => Ok(()),
        };
        self.last_step = step;
        match step {
            Step::Begin => {
                match writer.rehearse_create::<PersistentVolumeClaim>(&self.claim.0, &new_claim).await {
                    // The claim that has the name counts against the quota until it goes.
                    Err(error) if error.exceeds_quota() && objects.claim.is_some() => {}
                    rehearsed => rehearsed.map_err(UndeleteError::CreateRefused)?,
                }
                if objects.volume.as_ref().is_none_or(|volume| volume.is_deleting()) {
                    writer
                        .rehearse_create::<PersistentVolume>(&old.name, &new_volume)
                        .await
                        .map_err(UndeleteError::CreateRefused)?;
                }
                self.enter(UndeleteStage::Restoring).await?;
                self.is_begun = true;
            }
            Step::Retain => {
                patch(&objects.volume, ReclaimPolicy::Retain.patch()).await?;
                self.has_waited = false;
            }
            Step::AwaitProvisioner => {
                let time = self.options.delete_timeout;
                tracing::warn!(claim = %self.claim, "waiting {time:?} for a delete that its provisioner may have begun");
                self.has_waited =
                    self.patience.interrupted.run_until_cancelled(tokio::time::sleep(time)).await.is_some();
                self.has_image = false;
            }
            Step::RestoreImage => self.get_image_back().await?,
            Step::LetVolumeGo => {
                let own = objects
                    .volume
                    .iter()
                    .flat_map(|volume| &volume.metadata.finalizers)
                    .filter(|name| is_own_finalizer(name));
                patch(
                    &objects.volume,
                    json!({"metadata": {"$deleteFromPrimitiveList/finalizers": Vec::from_iter(own)}}),
                )
                .await?;
            }
            Step::Reserve => {
                let reference = json!({"name": self.claim.name(), "uid": null, "resourceVersion": null});
                // The binder would take back a reservation that it believes to be its own.
                let annotations = json!({REPLACED_BY: null, "pv.kubernetes.io/bound-by-controller": null});
                patch(
                    &objects.volume,
                    json!({"metadata": {"annotations": annotations}, "spec": {"claimRef": reference}}),
                )
                .await?;
            }
            Step::KeepReplaced => {
                let mut keep = ReclaimPolicy::Retain.patch();
                keep["metadata"] = json!({"annotations": {REPLACED_BY: *old.name}});
                patch(&objects.replaced, keep).await?;
            }
            Step::DeleteReplaced => {
                let Some(claim) = &objects.claim else { return Ok(Flow::Continue) };
                writer.delete(claim).await?;
                self.replacing = Replacing::Done;
                self.notes.extend(objects.replaced.map(|volume| {
                    let name = &volume.metadata.name;
                    format!("The volume that had the name stays as {name}, with Retain; `rbd-sidecar cleanup pv/{name}` removes it.")
                }));
            }
            Step::CreateClaim => writer.create::<PersistentVolumeClaim>(&self.claim.0, &new_claim).await?,
            Step::CreateVolume => writer.create::<PersistentVolume>(&old.name, &new_volume).await?,
            Step::AwaitName | Step::AwaitBinding => {}
            Step::RestorePolicy => {
                self.check_survivor().await?;
                // In one write, so that a PV which was held is never in its provisioner's hands.
                let mut restore = old
                    .hold
                    .as_deref()
                    .map_or(json!({}), |hold| Hold { stamp: None, ..hold.clone() }.patch());
                restore["spec"] = trashed.volume.spec.reclaim_policy.patch()["spec"].take();
                patch(&objects.volume, restore).await?;
            }
            Step::Finish => {
                self.check_survivor().await?;
                self.enter(UndeleteStage::Restored).await?;
                return Ok(Flow::Done);
            }
            Step::Refuse(conflict) => return Err(self.refusal(conflict)),
        }
        Ok(Flow::Continue)
    }

    fn is_passing(&self, error: &UndeleteError) -> bool {
        self.is_begun && matches!(error, UndeleteError::Api(error) if error.is_passing())
    }

    fn may_stop(&self) -> bool {
        !self.is_begun
            || matches!(self.last_step, Step::AwaitProvisioner | Step::AwaitName | Step::AwaitBinding)
    }
}

impl<'a> Restoration<'a> {
    pub fn new(
        (context, patience, options): (&'a Context, &'a Patience, &'a UndeleteOptions),
        candidate: &'a Restorable,
        location: &'a Location,
        claim: &'a NamespacedName,
    ) -> Self {
        Self {
            context,
            patience,
            options,
            candidate,
            location,
            claim,
            is_begun: candidate.is_unfinished(),
            has_image: false,
            has_waited: false,
            replacing: if options.replaces { Replacing::Allowed } else { Replacing::Forbidden },
            last_step: Step::Begin,
            notes: Vec::new(),
        }
    }

    /// A dry run takes only the first step, which asks the API server and writes nothing.
    pub async fn run(&mut self) -> Result<(), UndeleteError> {
        if self.context.writer.is_dry_run() {
            self.is_begun = false;
            let observed = self.observe().await?;
            return match self.decide(&observed) {
                Step::Refuse(NameConflict::VolumeNameTaken) if self.candidate.is_unfinished() => Ok(()),
                step => self.take(step, observed).await.map(drop),
            };
        }
        self.patience.run(self).await.map_err(|halt| match halt {
            Halt::Failed(error) | Halt::TimedOut { cause: Some(error), .. } => error,
            Halt::Interrupted if !self.is_begun => UndeleteError::Interrupted,
            _ if self.last_step == Step::AwaitBinding => UndeleteError::NotBound(self.claim.clone()),
            _ => UndeleteError::Unfinished(self.claim.clone(), self.last_step.into()),
        })
    }

    fn refusal(&self, conflict: NameConflict) -> UndeleteError {
        let claim = self.claim.clone();
        match conflict {
            NameConflict::ClaimNameTaken => UndeleteError::ClaimNameTaken(claim),
            NameConflict::ClaimInUse => UndeleteError::ClaimInUse(claim),
            NameConflict::ReplacedWouldGo => UndeleteError::ReplacedWouldGo(claim),
            NameConflict::ClaimMadeAgain => UndeleteError::ClaimMadeAgain(claim),
            NameConflict::VolumeNameTaken => {
                UndeleteError::VolumeNameTaken(self.candidate.volume.name.to_string())
            }
        }
    }

    async fn get_image_back(&mut self) -> Result<(), UndeleteError> {
        let Restorable { volume, trashed, .. } = self.candidate;
        let was_in_trash = match restore_image(self.context, self.location, &trashed.image_id).await {
            Err(error) if error.is_missing_image() && self.candidate.has_volume => {
                return self.give_up().await;
            }
            // `migrate` may have renamed it since an earlier run restored it.
            Err(error) if error.is_missing_image() && !self.candidate.is_in_trash() => false,
            restored => restored?,
        };
        if volume.csi_uuid.is_some() {
            self.check_survivor().await?;
            stamp_image(self.context, volume, None).await?;
            let is_encrypted = trashed
                .volume
                .spec
                .csi
                .as_ref()
                .is_some_and(|csi| csi.attribute("encrypted").eq_ignore_ascii_case("true"));
            let note = "It is encrypted, and was in the trash. If ceph-csi put it there, it has removed the key from its key service.";
            self.notes.extend((was_in_trash && is_encrypted).then(|| note.into()));
        }
        self.has_image = true;
        Ok(())
    }

    /// A provisioner has had the PV, so only Ceph can say that the image and its journal are still there.
    async fn check_survivor(&self) -> Result<(), UndeleteError> {
        let Restorable { volume, trashed, .. } = self.candidate;
        if !self.candidate.has_volume && volume.csi_uuid.is_none() {
            return Ok(());
        }
        let job = Survey {
            csi_uuid: volume.csi_uuid.map(|uuid| uuid.to_string()),
            ..Survey::new(&self.location.image, Depth::Size)
        };
        match self.context.locator.ask(&self.location.route, CALLER, job).await {
            Ok(image) if volume.csi_uuid.is_some() && image.journal.is_none() => {
                Err(UndeleteError::NoJournal(self.claim.clone()))
            }
            Ok(image) if image.id == trashed.image_id => Ok(()),
            Err(error) if !error.is_missing_image() => Err(error.into()),
            _ => self.give_up().await,
        }
    }

    async fn give_up(&self) -> Result<(), UndeleteError> {
        self.candidate.drop_record(self.context).await?;
        Err(UndeleteError::TooLate(self.claim.clone()))
    }

    async fn enter(&self, stage: UndeleteStage) -> Result<(), ApiError> {
        let mut record = self.candidate.record.clone();
        record.lifetime.stage = stage;
        self.context.records().open(&record.lifetime.claim_uid).await?.save(&record).await
    }
}
