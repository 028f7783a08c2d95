//! The record of a VolumeSnapshotContent.

use k8s_openapi::ClusterResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::kubernetes::api::{NamespacedName, ObjectId, Record};

/// One that is still being made, or is being deleted, is not kept.
#[derive(Debug, Clone)]
pub struct SnapshotContent {
    /// Its VolumeSnapshot.
    pub snapshot: NamespacedName,
    pub driver: String,
    pub handle: String,
    /// The one with which ceph-csi would delete it.
    pub secret: Option<NamespacedName>,
}

/// The kind is a custom resource, which `k8s_openapi` does not have.
pub struct VolumeSnapshotContent(ObjectMeta);

impl k8s_openapi::Resource for VolumeSnapshotContent {
    const API_VERSION: &str = "snapshot.storage.k8s.io/v1";
    const GROUP: &str = "snapshot.storage.k8s.io";
    const KIND: &str = "VolumeSnapshotContent";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "volumesnapshotcontents";
    type Scope = ClusterResourceScope;
}

impl k8s_openapi::Metadata for VolumeSnapshotContent {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.0
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}

impl Record for SnapshotContent {
    type Kind = VolumeSnapshotContent;
    type Fields = Fields;

    fn read(_: &ObjectId, Fields { metadata, spec, status }: Fields) -> Option<Self> {
        if metadata.deletion_timestamp.is_some() {
            return None;
        }
        let Annotations { secret_namespace, secret_name } = metadata.annotations;
        let Reference { namespace, name } = spec.volume_snapshot_ref;
        Some(Self {
            snapshot: NamespacedName::new(&namespace, &name),
            driver: spec.driver,
            handle: status.snapshot_handle.or(spec.source.snapshot_handle)?,
            secret: secret_namespace
                .zip(secret_name)
                .map(|(namespace, name)| NamespacedName::new(&namespace, &name)),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Handle,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: Annotations,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "snapshot.storage.kubernetes.io/deletion-secret-namespace")]
    secret_namespace: Option<String>,
    #[serde(rename = "snapshot.storage.kubernetes.io/deletion-secret-name")]
    secret_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    driver: String,
    source: Handle,
    volume_snapshot_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handle {
    snapshot_handle: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: String,
    name: String,
}
