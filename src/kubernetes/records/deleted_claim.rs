//! What is kept of a deleted claim, and the objects that are made of it again. A stored format. No I/O.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::handle::Saveable;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::objects::{ClaimRef, RbdSource, ReclaimPolicy, VolumeManifest};

/// The starts of annotations that tell of the old binding, or of work on the old objects.
const OUTDATED_ON_CLAIMS: [&str; 4] = [
    "pv.kubernetes.io/",
    "rbd-sidecar/",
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

impl TrashedVolume {
    /// `POOL/IMAGE`.
    pub fn image_path(&self) -> String {
        self.volume.spec.rbd.as_ref().map(RbdSource::image_path).unwrap_or_default()
    }

    pub fn claim_name(&self) -> NamespacedName {
        self.volume.claim().unwrap_or_default()
    }

    /// With Retain, since a PV that is released before it is bound would lose its image again.
    pub fn volume_manifest(&self, claim: &NamespacedName, claim_uid: Option<Uuid>) -> VolumeManifest {
        let mut volume = self.volume.to_create();
        volume.metadata.owner_references.clear();
        volume.metadata.annotations.retain(|name, _| !starts_with_any(name, &OUTDATED_ON_VOLUMES));
        volume.spec.claim_ref = Some(ClaimRef::new(claim, claim_uid));
        volume.spec.reclaim_policy = ReclaimPolicy::Retain;
        volume
    }

    /// The PV gives all that binding depends on, so this also works if nothing was kept of the claim.
    pub fn claim_manifest(&self, name: &NamespacedName, kept: Option<&Value>) -> Value {
        let kept = kept.unwrap_or(&Value::Null);
        let volume = &self.volume;
        let mut spec = json!({
            "accessModes": volume.spec.access_modes,
            "resources": {"requests": volume.spec.capacity},
            "storageClassName": volume.class(),
        });
        for (field, value) in kept["spec"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(field, _)| !field.starts_with("dataSource"))
        {
            spec[field] = value.clone();
        }
        spec["volumeName"] = json!(volume.metadata.name);
        spec["volumeMode"] = json!(volume.spec.volume_mode);
        let labels = &kept["metadata"]["labels"];
        let mut annotations = kept["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.retain(|name, _| !starts_with_any(name, &OUTDATED_ON_CLAIMS));
        json!({"metadata": {"name": name.name(), "labels": labels, "annotations": annotations}, "spec": spec})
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
