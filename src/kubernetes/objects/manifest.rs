//! A whole PersistentVolume, for the features that write one. Each part keeps the fields that it does not know in
//! `rest`, so that a PV which is created again loses nothing that a newer Kubernetes has put in it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, PersistentVolume};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::driver_source::{CsiSource, DriverSource, RbdSource};
use super::volume_notes::{HELD, HOLD, Hold, PROVISIONED_BY};
use crate::kubernetes::api::{Members, NamespacedName, ObjectId, Record, SERVERS_METADATA, manager_of};
use crate::model::size::parse_quantity;

const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";
/// Starts the finalizer that an attacher sets on a PV and on its attachments.
pub const ATTACHER: &str = "external-attacher/";
pub const PROVISIONER_FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";

/// Kubernetes' own only keep a PV while it is bound, or until its image is deleted. So they may be taken from one
/// that is about to be created again.
pub fn is_own_finalizer(name: &str) -> bool {
    ["kubernetes.io/pv-protection", "kubernetes.io/pv-controller", PROVISIONER_FINALIZER].contains(&name)
        || name.starts_with(ATTACHER)
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeManifest {
    #[serde(skip_deserializing)]
    api_version: ApiVersion,
    #[serde(skip_deserializing)]
    kind: ManifestKind,
    pub metadata: VolumeMetadata,
    pub spec: VolumeSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<VolumeStatus>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
enum ApiVersion {
    #[default]
    #[serde(rename = "v1")]
    V1,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
enum ManifestKind {
    #[default]
    PersistentVolume,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMetadata {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uuid>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<Value>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeSpec {
    pub access_modes: Vec<String>,
    pub capacity: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_ref: Option<ClaimRef>,
    #[serde(rename = "persistentVolumeReclaimPolicy")]
    pub reclaim_policy: ReclaimPolicy,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_mode: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mount_options: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rbd: Option<RbdSource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csi: Option<CsiSource>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct VolumeStatus {
    phase: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum ReclaimPolicy {
    #[default]
    Retain,
    Delete,
    Recycle,
}

impl ReclaimPolicy {
    pub fn retains(self) -> bool {
        self == Self::Retain
    }

    /// The patch that gives a PV this policy.
    pub fn patch(self) -> Value {
        json!({"spec": {"persistentVolumeReclaimPolicy": self}})
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimRef {
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    /// `None` if the volume is only reserved for the claim. The API server takes any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl ClaimRef {
    pub fn new(claim: &NamespacedName, uid: Option<Uuid>) -> Self {
        Self {
            namespace: claim.namespace().into(),
            name: claim.name().into(),
            uid: uid.map(|uid| uid.to_string()),
            resource_version: None,
            rest: Map::from_iter([
                ("apiVersion".into(), "v1".into()),
                ("kind".into(), "PersistentVolumeClaim".into()),
            ]),
        }
    }
}

impl VolumeManifest {
    pub fn new(metadata: VolumeMetadata, spec: VolumeSpec) -> Self {
        Self { metadata, spec, ..Self::default() }
    }

    /// As someone would write it to create it again.
    pub fn to_create(&self) -> Self {
        let mut metadata = VolumeMetadata { uid: None, finalizers: Vec::new(), ..self.metadata.clone() };
        metadata.rest.retain(|name, _| !SERVERS_METADATA.contains(&name.as_str()));
        Self::new(metadata, self.spec.clone())
    }

    pub fn created(&self) -> Option<jiff::Timestamp> {
        self.metadata.rest.get("creationTimestamp")?.as_str()?.parse().ok()
    }

    pub fn is_held(&self) -> bool {
        self.metadata.annotations.get(PROVISIONED_BY).is_some_and(|name| name == HELD)
    }

    /// As it would be if its deletes had never been held.
    pub fn without_hold(mut self) -> Self {
        if self.is_held() {
            let hold = self
                .metadata
                .annotations
                .remove(HOLD)
                .and_then(|json| serde_json::from_str::<Hold>(&json).ok());
            let driver = self.spec.csi.as_ref().map(|csi| csi.driver.clone());
            self.metadata.annotations.remove(PROVISIONED_BY);
            let provisioner = hold.map_or(driver, |hold| hold.provisioner);
            self.metadata.annotations.extend(provisioner.map(|name| (PROVISIONED_BY.into(), name)));
        }
        self
    }

    /// A claim that can be bound to it, and names it.
    pub fn claim_manifest(&self, name: &str) -> Value {
        json!({"metadata": {"name": name}, "spec": {
            "accessModes": self.spec.access_modes,
            "resources": {"requests": self.spec.capacity},
            "storageClassName": self.class(),
            "volumeName": self.metadata.name,
            "volumeMode": self.spec.volume_mode,
        }})
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.rest.get("deletionTimestamp").is_some_and(|time| !time.is_null())
    }

    pub fn is_bound(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.phase == "Bound")
    }

    pub fn is_released(&self) -> bool {
        self.status.as_ref().is_some_and(|status| matches!(&*status.phase, "Released" | "Failed"))
    }

    /// The claim that it is bound to, reserved for or released from.
    pub fn claim(&self) -> Option<NamespacedName> {
        let claim = self
            .spec
            .claim_ref
            .as_ref()
            .filter(|claim| !claim.namespace.is_empty() && !claim.name.is_empty())?;
        Some(NamespacedName::new(&claim.namespace, &claim.name))
    }

    pub fn claim_uid(&self) -> Option<&str> {
        self.spec.claim_ref.as_ref()?.uid.as_deref()
    }

    pub fn is_for_claim(&self, uid: Uuid) -> bool {
        self.claim_uid() == Some(&uid.to_string())
    }

    /// The claim that has it, even if its phase does not say so yet.
    pub fn holder(&self) -> Option<NamespacedName> {
        self.claim().filter(|_| self.claim_uid().is_some() && !self.is_released())
    }

    /// Empty if it has none.
    pub fn class(&self) -> &str {
        self.metadata
            .annotations
            .get(BETA_CLASS)
            .or(self.spec.storage_class_name.as_ref())
            .map_or("", String::as_str)
    }

    pub fn capacity(&self) -> Option<u64> {
        parse_quantity(self.spec.capacity.get("storage")?)
    }

    /// The nodes that may mount it, if not all.
    pub fn node_affinity(&self) -> Option<NodeSelector> {
        NodeSelector::deserialize(self.spec.rest.get("nodeAffinity")?.get("required")?).ok()
    }

    /// The tool that would put it back as it is.
    pub fn manager(&self) -> Option<String> {
        manager_of(&json!(self))
    }

    pub fn source(&self) -> Option<DriverSource> {
        self.spec
            .rbd
            .clone()
            .map(DriverSource::InTree)
            .or_else(|| self.spec.csi.clone().map(DriverSource::Csi))
    }

    /// In place of either driver's.
    pub fn set_source(&mut self, source: DriverSource) {
        (self.spec.rbd, self.spec.csi) = match source {
            DriverSource::InTree(rbd) => (Some(rbd), None),
            DriverSource::Csi(csi) => (None, Some(csi)),
        };
    }
}

impl Record for VolumeManifest {
    type Kind = PersistentVolume;
    type Fields = WholeVolume;

    fn read(_: &ObjectId, WholeVolume(manifest): WholeVolume) -> Option<Self> {
        Some(manifest)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Members")]
pub struct WholeVolume(VolumeManifest);

impl TryFrom<Members> for WholeVolume {
    type Error = serde_json::Error;

    fn try_from(Members(members): Members) -> Result<Self, Self::Error> {
        serde_json::from_value(members.into()).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::api::{as_manifest, fake};
    use crate::kubernetes::objects::driver_source::Driver;

    #[test]
    fn a_volume_of_either_driver_keeps_every_field_that_it_came_with() {
        let secret = json!({"name": "key", "namespace": "team"});
        let rbd = json!({"monitors": ["m"], "pool": "p", "image": "i", "keyring": "/k", "secretRef": {"name": "key"}, "readOnly": true});
        let csi = json!({"driver": "d", "volumeHandle": "h", "volumeAttributes": {"pool": "p"}, "nodeExpandSecretRef": secret, "nodeStageSecretRef": secret});
        for (field, source, driver) in [("rbd", rbd, Driver::InTree), ("csi", csi, Driver::Csi)] {
            let whole = json!({
                "apiVersion": "v1", "kind": "PersistentVolume",
                "metadata": {"name": "v", "labels": {"a": "b"}, "annotations": {"c": "d"}, "finalizers": ["e"], "generation": 3},
                "spec": {
                    "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "persistentVolumeReclaimPolicy": "Delete",
                    "claimRef": {"kind": "PersistentVolumeClaim", "namespace": "team", "name": "data", "uid": "any text"},
                    "mountOptions": ["discard"], "ofALaterRelease": {"x": [1]}, field: source,
                },
                "status": {"phase": "Bound", "lastPhaseTransitionTime": "9999-12-31T23:59:59Z"},
            });
            let manifest = fake::stored::<VolumeManifest>("v", whole.clone());
            assert_eq!(json!(manifest.to_create()), as_manifest(&fake::with_identity("v", 1, whole.clone())));
            assert_eq!(json!(manifest.record)["status"], whole["status"]);
            assert_eq!(DriverSource::deserialize(&source).unwrap().driver(), driver);
            assert_eq!(json!(manifest.source()), source);
        }
    }
}
