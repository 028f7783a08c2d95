//! Takes the steps that bring a claim back.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use uuid::Uuid;

use super::find::Restorable;
use super::plan::{Facts, FoundClaim, FoundVolume, NameConflict, Step, next_step};
use super::{CALLER, UndeleteError};
use crate::images::Restore;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, Precondition, Stored};
use crate::kubernetes::locate::{Location, VolumeError};
use crate::kubernetes::objects::{Claim, VolumeManifest};
use crate::kubernetes::records::UndeleteStage;
use crate::kubernetes::steps::{Flow, Halt, Patience, Steps};

pub async fn restore_image(
    context: &Context,
    Location { image, route }: &Location,
    id: &str,
) -> Result<(), VolumeError> {
    let job = Restore { image: image.clone(), id: Some(id.parse()?) };
    context.images.run(route.call(CALLER, None), job).await.map(drop).map_err(|error| route.explain(error))
}

pub struct Restoration<'a> {
    pub context: &'a Context,
    pub candidate: &'a Restorable,
    pub location: &'a Location,
    /// The name that the claim is to have.
    pub claim: &'a NamespacedName,
    pub is_begun: bool,
    pub is_in_trash: bool,
    /// Whether the claim and its PV are both there.
    pub awaits_binding: bool,
}

pub struct Observation {
    facts: Facts,
    claim_uid: Option<Uuid>,
    volume: Option<Arc<Stored<VolumeManifest>>>,
}

impl Steps for Restoration<'_> {
    type Observation = Observation;
    type Step = Step;
    type Error = UndeleteError;

    fn subject(&self) -> String {
        format!("claim {}", self.claim)
    }

    async fn observe(&mut self) -> Result<Observation, UndeleteError> {
        let volume_name = &self.candidate.volume.name;
        let claim = self.context.reader.get::<Claim>(&self.claim.0).await?;
        let volume = self.context.reader.get::<VolumeManifest>(volume_name).await?;
        let claim_uid = claim.as_ref().map(|claim| claim.uid);
        let facts = Facts {
            is_begun: self.is_begun,
            is_in_trash: self.is_in_trash,
            claim: match claim {
                None => FoundClaim::Vacant,
                Some(claim) if *claim.volume == **volume_name && !claim.is_deleting => {
                    FoundClaim::Ours { is_bound: claim.is_bound }
                }
                Some(_) => FoundClaim::Foreign,
            },
            volume: volume
                .as_ref()
                .map_or(FoundVolume::Vacant, |now| classify(&self.candidate.trashed.volume, now, claim_uid)),
        };
        Ok(Observation { facts, claim_uid, volume })
    }

    fn decide(&self, observation: &Observation) -> Step {
        next_step(&observation.facts)
    }

    async fn take(&mut self, step: Step, observation: Observation) -> Result<Flow, UndeleteError> {
        let writer = &self.context.writer;
        let Restorable { volume: old, trashed, record, .. } = self.candidate;
        let new_claim = trashed.claim_manifest(self.claim, record.claim.as_ref());
        let new_volume = trashed.volume_manifest(self.claim, observation.claim_uid);
        self.awaits_binding = step == Step::AwaitBinding;
        match step {
            Step::Begin => {
                let refused = UndeleteError::CreateRefused;
                writer
                    .rehearse_create::<PersistentVolumeClaim>(&self.claim.0, &new_claim)
                    .await
                    .map_err(refused)?;
                writer.rehearse_create::<PersistentVolume>(&old.name, &new_volume).await.map_err(refused)?;
                self.enter(UndeleteStage::Restoring).await?;
                self.is_begun = true;
            }
            Step::RestoreImage => {
                restore_image(self.context, self.location, &trashed.image_id).await?;
                self.is_in_trash = false;
            }
            Step::CreateClaim => writer.create::<PersistentVolumeClaim>(&self.claim.0, &new_claim).await?,
            Step::CreateVolume => writer.create::<PersistentVolume>(&old.name, &new_volume).await?,
            Step::AwaitBinding => {}
            Step::RestorePolicy => {
                if let Some(volume) = &observation.volume {
                    writer
                        .patch(volume, Precondition::Unchanged, trashed.volume.spec.reclaim_policy.patch())
                        .await?;
                }
            }
            Step::Finish => {
                self.enter(UndeleteStage::Restored).await?;
                return Ok(Flow::Done);
            }
            Step::Refuse(NameConflict::ClaimNameTaken) => {
                return Err(UndeleteError::ClaimNameTaken(self.claim.clone()));
            }
            Step::Refuse(NameConflict::VolumeNameTaken) => {
                return Err(UndeleteError::VolumeNameTaken(old.name.to_string()));
            }
            Step::Refuse(NameConflict::OldVolume) => {
                return Err(UndeleteError::OldVolume(old.name.to_string()));
            }
        }
        Ok(Flow::Continue)
    }

    fn is_passing(&self, error: &UndeleteError) -> bool {
        self.is_begun && matches!(error, UndeleteError::Api(error) if error.is_passing())
    }

    fn may_stop(&self) -> bool {
        !self.is_begun || self.awaits_binding
    }
}

impl Restoration<'_> {
    pub async fn run(mut self, patience: &Patience) -> Result<(), UndeleteError> {
        patience.run(&mut self).await.map_err(|halt| match halt {
            Halt::Failed(error) | Halt::TimedOut { cause: Some(error), .. } => error,
            Halt::Interrupted if !self.is_begun => UndeleteError::Interrupted,
            Halt::Interrupted | Halt::TimedOut { .. } => UndeleteError::NotBound(self.claim.clone()),
        })
    }

    async fn enter(&self, stage: UndeleteStage) -> Result<(), ApiError> {
        let mut record = self.candidate.record.clone();
        record.lifetime.stage = stage;
        self.context.records().open(&record.lifetime.claim_uid).await?.save(&record).await
    }
}

/// What `now`, which has the name of the `old` PV, is to us.
fn classify(old: &VolumeManifest, now: &VolumeManifest, claim_uid: Option<Uuid>) -> FoundVolume {
    let pools = now
        .spec
        .csi
        .as_ref()
        .zip(old.spec.rbd.as_ref())
        .map(|(csi, rbd)| (csi.attribute("pool"), rbd.pool()));
    if now.metadata.uid == old.metadata.uid {
        FoundVolume::Old
    } else if !claim_uid.is_some_and(|uid| now.is_for_claim(uid)) {
        FoundVolume::Foreign
    } else if now.spec.rbd == old.spec.rbd {
        FoundVolume::Ours { has_its_policy: now.spec.reclaim_policy == old.spec.reclaim_policy }
    } else if pools.is_some_and(|(now, old)| now == old) {
        // `migrate` has moved it meanwhile, and its policy is that command's choice.
        FoundVolume::Ours { has_its_policy: true }
    } else {
        FoundVolume::Foreign
    }
}
