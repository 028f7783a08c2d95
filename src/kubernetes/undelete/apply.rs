//! Takes the steps that bring a claim back.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::find::Restorable;
use super::plan::{ClaimSlot, Observed, Obstacle, Step, VolumeSlot, next_step};
use super::{CALLER, UndeleteError};
use crate::fault::hold_at;
use crate::images::Restore;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, Precondition, Whole};
use crate::kubernetes::volumes::saved_claims::{DeletedClaim, Stage};
use crate::kubernetes::volumes::{Claim, Location, Saved, VolumeError};

const POLICY: &str = "persistentVolumeReclaimPolicy";
const POLL: Duration = Duration::from_millis(100);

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
}

impl Restoration<'_> {
    pub async fn run(mut self, timeout: Duration) -> Result<(), UndeleteError> {
        let started = Instant::now();
        loop {
            let is_late = started.elapsed() > timeout;
            match self.step().await {
                Ok(Step::Finish) => return Ok(()),
                Ok(Step::AwaitBinding) if is_late => return Err(UndeleteError::NotBound(self.claim.clone())),
                Ok(Step::AwaitBinding) => sleep(POLL).await,
                Ok(step) => hold_at(step.into()),
                Err(UndeleteError::Api(error)) if error.is_passing() && self.is_begun && !is_late => {
                    sleep(POLL).await
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn step(&mut self) -> Result<Step, UndeleteError> {
        let (Context { reader, writer, .. }, Restorable { volume: old, trashed, record, .. }) =
            (self.context, self.candidate);
        let claim = reader.get::<Claim>(&self.claim.0).await?;
        let volume = reader.get::<Whole<PersistentVolume>>(&old.name).await?;
        let claim_uid = claim.as_ref().map(|claim| claim.uid.to_string());
        let claim_slot = match &claim {
            None => ClaimSlot::Vacant,
            Some(claim) if *claim.volume == *old.name && !claim.is_deleting => {
                ClaimSlot::Ours { is_bound: claim.is_bound }
            }
            Some(_) => ClaimSlot::Foreign,
        };
        let volume_slot = volume
            .as_ref()
            .map_or(VolumeSlot::Vacant, |volume| self.slot_of(&volume.json, claim_uid.as_deref()));
        let step = next_step(&Observed {
            is_begun: self.is_begun,
            is_in_trash: self.is_in_trash,
            claim: claim_slot,
            volume: volume_slot,
        });
        let (new_claim, new_volume) = (
            trashed.claim_manifest(self.claim, record.claim.as_ref()),
            trashed.volume_manifest(self.claim, claim_uid),
        );
        match step {
            Step::Begin => {
                writer
                    .rehearse_create::<PersistentVolumeClaim>(&self.claim.0, &new_claim)
                    .await
                    .map_err(UndeleteError::CreateRefused)?;
                writer
                    .rehearse_create::<PersistentVolume>(&old.name, &new_volume)
                    .await
                    .map_err(UndeleteError::CreateRefused)?;
                self.enter(Stage::Restoring).await?;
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
                if let Some(volume) = &volume {
                    writer
                        .patch(
                            volume,
                            Precondition::Unchanged,
                            json!({"spec": {POLICY: trashed.volume["spec"][POLICY]}}),
                        )
                        .await?;
                }
            }
            Step::Finish => self.enter(Stage::Restored).await?,
            Step::Refuse(Obstacle::ClaimNameTaken) => {
                return Err(UndeleteError::ClaimNameTaken(self.claim.clone()));
            }
            Step::Refuse(Obstacle::VolumeNameTaken) => {
                return Err(UndeleteError::VolumeNameTaken(old.name.to_string()));
            }
            Step::Refuse(Obstacle::OldVolume) => return Err(UndeleteError::OldVolume(old.name.to_string())),
        }
        Ok(step)
    }

    fn slot_of(&self, volume: &Value, claim_uid: Option<&str>) -> VolumeSlot {
        let (old, spec) = (&self.candidate.trashed.volume, &volume["spec"]);
        if volume["metadata"]["uid"] == old["metadata"]["uid"] {
            VolumeSlot::Old
        } else if claim_uid.is_none() || spec["claimRef"]["uid"].as_str() != claim_uid {
            VolumeSlot::Foreign
        } else if spec["rbd"] == old["spec"]["rbd"] {
            VolumeSlot::Ours { has_its_policy: spec[POLICY] == old["spec"][POLICY] }
        } else if spec["csi"]["volumeAttributes"]["pool"] == old["spec"]["rbd"]["pool"] {
            // `migrate` has moved it meanwhile, and its policy is that command's choice.
            VolumeSlot::Ours { has_its_policy: true }
        } else {
            VolumeSlot::Foreign
        }
    }

    async fn enter(&self, stage: Stage) -> Result<(), ApiError> {
        let (Context { reader, writer, state_namespace, .. }, mut record) =
            (self.context, self.candidate.record.clone());
        let saved = Saved::<DeletedClaim>::get(reader, state_namespace, &record.lifetime.claim_uid).await?;
        record.lifetime.stage = stage;
        Saved::put(writer, state_namespace, saved.as_ref(), &record).await.map(drop)
    }
}
