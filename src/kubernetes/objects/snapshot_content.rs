//! The records of a VolumeSnapshot and of its VolumeSnapshotContent.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::kubernetes::api::{
    ApiError, NamespacedName, ObjectId, Reader, Record, Selection, Stored, lenient,
};
use crate::model::size::parse_quantity;

#[derive(Debug, Clone)]
pub struct SnapshotContent {
    /// Its VolumeSnapshot.
    pub snapshot: NamespacedName,
    snapshot_uid: String,
    pub driver: String,
    /// `None` while it is being made.
    pub handle: Option<String>,
    pub is_deleting: bool,
    /// The one with which ceph-csi would delete it.
    pub secret: Option<NamespacedName>,
}

impl SnapshotContent {
    pub fn has_uuid(&self, uuid: &str) -> bool {
        self.handle.as_ref().is_some_and(|handle| handle.ends_with(uuid))
    }

    /// By the name that it has in ceph-csi's journal, which is there before the handle is.
    pub fn is_called(&self, name: &str) -> bool {
        !self.snapshot_uid.is_empty() && name.ends_with(&self.snapshot_uid)
    }
}

#[derive(Debug, Clone)]
pub struct VolumeSnapshot {
    pub name: NamespacedName,
    /// The name of the claim that it was taken of.
    pub claim: String,
    pub size: Option<u64>,
    pub created: Option<Timestamp>,
    pub is_ready: bool,
}

/// Without the group, a list is Forbidden to anyone who has no right on it, so that is asked first.
pub async fn read_if_installed<T: Record>(
    reader: &Reader,
    namespace: Option<&str>,
) -> Result<Vec<Arc<Stored<T>>>, ApiError> {
    if reader.has_group_of::<T>().await? {
        reader.collect(&Selection::within(namespace)).await
    } else {
        Ok(Vec::new())
    }
}

/// The kinds are custom resources, which `k8s_openapi` does not have.
macro_rules! snapshot_kind {
    ($type:ident, $kind:literal, $path:literal, $scope:ty) => {
        pub struct $type(ObjectMeta);

        impl k8s_openapi::Resource for $type {
            const API_VERSION: &str = "snapshot.storage.k8s.io/v1";
            const GROUP: &str = "snapshot.storage.k8s.io";
            const KIND: &str = $kind;
            const VERSION: &str = "v1";
            const URL_PATH_SEGMENT: &str = $path;
            type Scope = $scope;
        }

        impl k8s_openapi::Metadata for $type {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.0
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.0
            }
        }
    };
}

snapshot_kind!(ContentKind, "VolumeSnapshotContent", "volumesnapshotcontents", ClusterResourceScope);
snapshot_kind!(SnapshotKind, "VolumeSnapshot", "volumesnapshots", NamespaceResourceScope);

impl Record for SnapshotContent {
    type Kind = ContentKind;
    type Fields = Fields;

    fn read(_: &ObjectId, Fields { metadata, spec, status }: Fields) -> Option<Self> {
        let Annotations { secret_namespace, secret_name } = metadata.annotations;
        let Reference { namespace, name, uid } = spec.volume_snapshot_ref;
        Some(Self {
            snapshot: NamespacedName::new(&namespace, &name),
            snapshot_uid: uid,
            driver: spec.driver,
            handle: status.snapshot_handle.or(spec.source.snapshot_handle),
            is_deleting: metadata.deletion_timestamp.is_some(),
            secret: secret_namespace
                .zip(secret_name)
                .map(|(namespace, name)| NamespacedName::new(&namespace, &name)),
        })
    }
}

impl Record for VolumeSnapshot {
    type Kind = SnapshotKind;
    type Fields = SnapshotFields;

    fn read(identity: &ObjectId, SnapshotFields { spec, status }: SnapshotFields) -> Option<Self> {
        Some(Self {
            name: NamespacedName(identity.key.clone()),
            claim: spec.source.persistent_volume_claim_name?,
            size: status.restore_size.as_str().and_then(parse_quantity).or(status.restore_size.as_u64()),
            created: status.creation_time,
            is_ready: status.ready_to_use,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Source,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SnapshotFields {
    spec: Spec,
    status: SnapshotStatus,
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
    source: Source,
    volume_snapshot_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    snapshot_handle: Option<String>,
    persistent_volume_claim_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: String,
    name: String,
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SnapshotStatus {
    /// A number or a quantity.
    restore_size: serde_json::Value,
    #[serde(deserialize_with = "lenient")]
    creation_time: Option<Timestamp>,
    ready_to_use: bool,
}
