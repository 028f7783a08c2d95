//! What is kept of a deleted claim, and the objects that are made of it again. A stored format. No I/O.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::handle::Saveable;
use crate::images::USUAL_TRASH_PERIOD;
use crate::kubernetes::api::{NamespacedName, record_of};
use crate::kubernetes::objects::{ClaimRef, ReclaimPolicy, Volume, VolumeManifest};
use crate::model::size::parse_quantity;

/// The starts of annotations that tell of the old binding, or of work on the old objects.
const OUTDATED_ON_CLAIMS: [&str; 4] = [
    "pv.kubernetes.io/",
    "rbd-sidecar/provision",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/",
];
const OUTDATED_ON_VOLUMES: [&str; 2] = ["pv.kubernetes.io/bound-by-controller", "rbd-sidecar/"];

/// It is written in two parts, in either order: when the claim is deleted, and when its image is trashed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeletedClaim {
    #[serde(flatten)]
    pub lifetime: Lifetime,
    /// Its labels, annotations and spec. Its owner wrote them, so they never decide what the PV points at.
    pub claim: Option<Value>,
    pub trashed: Option<TrashedVolume>,
}

/// The part of the record that says when it may go.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lifetime {
    /// `NAMESPACE/NAME`.
    pub claim_name: String,
    pub claim_uid: String,
    pub volume_name: String,
    pub recorded: Timestamp,
    pub expires: Timestamp,
    pub stage: UndeleteStage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UndeleteStage {
    Deleted,
    Restoring,
    Restored,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrashedVolume {
    pub volume: VolumeManifest,
    pub fsid: String,
    pub image_id: String,
}

impl DeletedClaim {
    /// For a PV that has outlived its claim. `earlier` is what a server has saved of that claim.
    pub fn of_survivor(trashed: TrashedVolume, earlier: Option<&Self>, deleted: Timestamp) -> Self {
        let volume = &trashed.volume;
        let lifetime = Lifetime {
            claim_name: trashed.claim_name().to_string(),
            claim_uid: Self::key_of(volume),
            volume_name: volume.metadata.name.clone(),
            recorded: earlier.map_or(deleted, |earlier| earlier.lifetime.recorded),
            expires: Timestamp::now().checked_add(USUAL_TRASH_PERIOD).unwrap_or(Timestamp::MAX),
            stage: UndeleteStage::Deleted,
        };
        Self { lifetime, claim: earlier.and_then(|earlier| earlier.claim.clone()), trashed: Some(trashed) }
    }

    /// The name of its record. A PV that is only reserved knows no claim's UID, and goes by its own.
    pub fn key_of(volume: &VolumeManifest) -> String {
        let of_claim = volume.claim_uid().and_then(|uid| uid.parse::<Uuid>().ok());
        of_claim.or(volume.metadata.uid).unwrap_or_default().to_string()
    }
}

impl TrashedVolume {
    /// `POOL/IMAGE`.
    pub fn image_path(&self) -> String {
        record_of::<Volume>(&self.volume).ok().flatten().map(|volume| volume.image_path()).unwrap_or_default()
    }

    pub fn claim_name(&self) -> NamespacedName {
        self.volume.claim().unwrap_or_default()
    }

    /// With Retain, since a PV that is released before it is bound would lose its image again.
    pub fn volume_manifest(&self, claim: &NamespacedName, claim_uid: Option<Uuid>) -> VolumeManifest {
        let mut volume = self.volume.to_create().without_hold();
        volume.metadata.owner_references.clear();
        volume.metadata.annotations.retain(|name, _| !starts_with_any(name, &OUTDATED_ON_VOLUMES));
        volume.spec.claim_ref = Some(ClaimRef::new(claim, claim_uid));
        volume.spec.reclaim_policy = ReclaimPolicy::Retain;
        volume
    }

    /// The PV gives all that binding depends on, so this also works if nothing was kept of the claim.
    pub fn claim_manifest(&self, name: &NamespacedName, kept: Option<&Value>) -> Value {
        let kept = kept.unwrap_or(&Value::Null);
        let mut claim = self.volume.claim_manifest(name.name());
        for (field, value) in kept["spec"].as_object().into_iter().flatten() {
            // A growth that had not happened may be why the claim was deleted, and could not be undone.
            let asks_for_more =
                value["requests"]["storage"].as_str().and_then(parse_quantity) > self.volume.capacity();
            if !asks_for_more
                && !starts_with_any(field, &["dataSource", "storageClassName", "volumeName", "volumeMode"])
            {
                claim["spec"][field] = value.clone();
            }
        }
        let mut annotations = kept["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|name, _| !starts_with_any(name, &OUTDATED_ON_CLAIMS));
        claim["metadata"]["labels"] = kept["metadata"]["labels"].clone();
        claim["metadata"]["annotations"] = annotations.into();
        claim
    }
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

impl Saveable for Lifetime {
    const KIND: &str = "deleted-claim";

    fn is_finished(&self) -> bool {
        self.stage != UndeleteStage::Restoring
    }
}

impl Saveable for DeletedClaim {
    const KIND: &str = Lifetime::KIND;

    fn is_finished(&self) -> bool {
        self.lifetime.is_finished()
    }
}
