//! What is kept of a deleted claim, and the objects that are made of it again. A stored format. No I/O.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Saveable;
use crate::kubernetes::api::{NamespacedName, as_manifest, remove};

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
    pub stage: Stage,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Deleted,
    Restoring,
    Restored,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrashedVolume {
    /// The whole PV.
    pub volume: Value,
    pub fsid: String,
    pub image_id: String,
}

impl TrashedVolume {
    /// `POOL/IMAGE`.
    pub fn image_path(&self) -> String {
        let text = |field: &str| self.volume["spec"]["rbd"][field].as_str().unwrap_or_default();
        format!("{}/{}", text("pool"), text("image"))
    }

    pub fn claim_name(&self) -> NamespacedName {
        let text = |field: &str| self.volume["spec"]["claimRef"][field].as_str().unwrap_or_default();
        NamespacedName::new(text("namespace"), text("name"))
    }

    /// With Retain, since a PV that is released before it is bound would lose its image again.
    pub fn volume_manifest(&self, claim: &NamespacedName, claim_uid: Option<String>) -> Value {
        let mut volume = as_manifest(&self.volume);
        remove(&mut volume["metadata"], &["ownerReferences"]);
        volume["metadata"]["annotations"] = without(&volume["metadata"]["annotations"], &OUTDATED_ON_VOLUMES);
        volume["spec"]["claimRef"] =
            json!({"namespace": claim.namespace(), "name": claim.name(), "uid": claim_uid});
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
        volume
    }

    /// The PV gives all that binding depends on, so this also works if nothing was kept of the claim.
    pub fn claim_manifest(&self, name: &NamespacedName, kept: Option<&Value>) -> Value {
        let (kept, volume) = (kept.unwrap_or(&Value::Null), &self.volume["spec"]);
        let class =
            self.volume["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
        let mut spec = json!({
            "accessModes": volume["accessModes"],
            "resources": {"requests": volume["capacity"]},
            "storageClassName": class.or(volume["storageClassName"].as_str()).unwrap_or_default(),
        });
        for (field, value) in kept["spec"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(field, _)| !field.starts_with("dataSource"))
        {
            spec[field] = value.clone();
        }
        (spec["volumeName"], spec["volumeMode"]) =
            (self.volume["metadata"]["name"].clone(), volume["volumeMode"].clone());
        let (labels, annotations) =
            (&kept["metadata"]["labels"], without(&kept["metadata"]["annotations"], &OUTDATED_ON_CLAIMS));
        json!({"metadata": {"name": name.name(), "labels": labels, "annotations": annotations}, "spec": spec})
    }
}

fn without(annotations: &Value, starts: &[&str]) -> Value {
    let mut annotations: Map<_, _> = annotations.as_object().cloned().unwrap_or_default();
    annotations.retain(|name, _| !starts.iter().any(|start| name.starts_with(start)));
    annotations.into()
}

impl Saveable for Lifetime {
    const KIND: &str = "deleted-claim";

    fn name(&self) -> &str {
        &self.claim_uid
    }

    fn is_finished(&self) -> bool {
        self.stage != Stage::Restoring
    }
}

impl Saveable for DeletedClaim {
    const KIND: &str = Lifetime::KIND;

    fn name(&self) -> &str {
        self.lifetime.name()
    }

    fn is_finished(&self) -> bool {
        self.lifetime.is_finished()
    }
}
