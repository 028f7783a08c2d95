//! The few fields that we use of each object. Whole objects would take 25 KiB a volume.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    CSIPersistentVolumeSource, PersistentVolume, PersistentVolumeClaim, RBDPersistentVolumeSource,
    SecretReference,
};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use strum::{EnumString, IntoStaticStr};

use crate::model::size::parse_quantity;

pub const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// On a claim from before its image is created until its PV exists. A stored format.
pub const PROVISIONING_FINALIZER: &str = "rbd-sidecar/provisioning";
/// Beside the finalizer: the name of the provisioner that set it. A stored format.
pub const FINALIZER_OWNER: &str = "rbd-sidecar/provisioner";
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl FromStr for NamespacedName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let named = text
            .trim()
            .split_once('/')
            .map(|(namespace, name)| Self { namespace: namespace.into(), name: name.into() });
        named.filter(Self::is_valid).ok_or("write it as NAMESPACE/NAME")
    }
}

impl NamespacedName {
    /// A class's parameters can hold any text, and these two become part of a URL.
    pub fn is_valid(&self) -> bool {
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        is_name(&self.namespace) && is_name(&self.name)
    }
}

/// A PersistentVolume that is an RBD image.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Volume {
    pub name: String,
    pub uid: String,
    pub phase: String,
    pub class: String,
    pub capacity: u64,
    /// Empty if the volume has no claimRef.
    pub claim_uid: String,
    pub is_block: bool,
    pub read_write_many: bool,
    pub reclaims_by_deleting: bool,
    pub provisioned_by: String,
    pub has_pre_resize_capacity: bool,
    pub pool: String,
    pub image: String,
    pub source: Source,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Source {
    InTree {
        monitors: String,
        user: String,
        secret: Option<NamespacedName>,
    },
    StaticCsi {
        cluster_id: String,
        secret: Option<NamespacedName>,
        encrypted: bool,
    },
    /// ceph-csi's own. We never touch one, but its image may be the same as one of ours.
    ManagedCsi {
        cluster_id: String,
        secret: Option<NamespacedName>,
    },
    /// Also ceph-csi's: made under CSI migration, and stored as `spec.rbd` with no monitors.
    #[default]
    Migrated,
}

impl Volume {
    pub fn read(object: PersistentVolume) -> Option<Self> {
        let (spec, annotations) = (object.spec?, object.metadata.annotations.unwrap_or_default());
        let claim = spec.claim_ref.unwrap_or_default();
        let claim_namespace = claim.namespace.as_deref().unwrap_or("default");
        let (pool, image, source) = match (spec.rbd, spec.csi) {
            (Some(rbd), _) => read_in_tree(rbd, claim_namespace),
            (None, csi) => read_csi(csi?, claim_namespace)?,
        };
        Some(Self {
            name: object.metadata.name?,
            uid: object.metadata.uid?,
            phase: object.status.and_then(|status| status.phase).unwrap_or_default(),
            class: annotations.get(BETA_CLASS).cloned().or(spec.storage_class_name).unwrap_or_default(),
            capacity: storage(spec.capacity.as_ref()).unwrap_or(0),
            claim_uid: claim.uid.unwrap_or_default(),
            is_block: spec.volume_mode.as_deref() == Some("Block"),
            read_write_many: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteMany"),
            reclaims_by_deleting: spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"),
            provisioned_by: annotations.get(PROVISIONED_BY).cloned().unwrap_or_default(),
            has_pre_resize_capacity: annotations.contains_key(PRE_RESIZE_CAPACITY),
            pool,
            image,
            source,
        })
    }

    pub fn image_key(&self) -> String {
        format!("{}/{}", self.pool, self.image)
    }

    pub fn is_in_tree(&self) -> bool {
        matches!(self.source, Source::InTree { .. })
    }

    /// Whether it is of a kind that we grow.
    pub fn is_ours(&self) -> bool {
        matches!(self.source, Source::InTree { .. } | Source::StaticCsi { .. })
    }

    /// Whether the node has a file system or a dm-crypt device to grow afterwards.
    pub fn needs_node(&self) -> bool {
        !self.is_block || matches!(self.source, Source::StaticCsi { encrypted: true, .. })
    }
}

fn read_in_tree(rbd: RBDPersistentVolumeSource, claim_namespace: &str) -> (String, String, Source) {
    let source = if rbd.monitors.concat().is_empty() {
        Source::Migrated
    } else {
        let user = rbd.user.unwrap_or_else(|| "admin".into());
        Source::InTree {
            monitors: rbd.monitors.join(","),
            user,
            secret: secret(rbd.secret_ref, claim_namespace),
        }
    };
    (rbd.pool.unwrap_or_else(|| "rbd".into()), rbd.image, source)
}

fn read_csi(csi: CSIPersistentVolumeSource, claim_namespace: &str) -> Option<(String, String, Source)> {
    let mut attributes = csi.volume_attributes.unwrap_or_default();
    let mut take = |name| attributes.remove(name).unwrap_or_default();
    let (cluster_id, pool, named_image) = (take("clusterID"), take("pool"), take("imageName"));
    // The spellings of Go's strconv.ParseBool, which ceph-csi uses.
    let mut is_true = |name| ["true", "True", "TRUE", "t", "T", "1"].contains(&take(name).as_str());
    let (is_static, is_migrated, encrypted) =
        (is_true("staticVolume"), is_true("migration"), is_true("encrypted"));
    let is_known_driver = csi.driver == "rbd.csi.ceph.com" || csi.driver.ends_with(".rbd.csi.ceph.com");
    // The driver can be installed under any name, and its volumes still must not lose their images.
    if !is_known_driver && (cluster_id.is_empty() || pool.is_empty() || csi.driver.contains("cephfs")) {
        return None;
    }
    let secret = secret(
        csi.controller_expand_secret_ref.or(csi.node_stage_secret_ref).or(csi.node_expand_secret_ref),
        claim_namespace,
    );
    let handle = csi.volume_handle;
    let image = match (is_static && !is_migrated, named_image.is_empty()) {
        (true, _) => handle,
        (false, false) => named_image,
        // Early ceph-csi recorded no name; its handles end in the image's UUID.
        (false, true) => format!("csi-vol-{}", handle.get(handle.len().saturating_sub(36)..)?),
    };
    let is_ours = is_known_driver && is_static && !is_migrated;
    Some((
        pool,
        image,
        if is_ours {
            Source::StaticCsi { cluster_id, secret, encrypted }
        } else {
            Source::ManagedCsi { cluster_id, secret }
        },
    ))
}

fn secret(reference: Option<SecretReference>, claim_namespace: &str) -> Option<NamespacedName> {
    let SecretReference { name, namespace } = reference?;
    let namespace =
        namespace.filter(|namespace| !namespace.is_empty()).unwrap_or_else(|| claim_namespace.into());
    Some(NamespacedName { namespace, name: name.filter(|name| !name.is_empty())? })
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, IntoStaticStr)]
pub enum Condition {
    Resizing,
    FileSystemResizePending,
    ControllerResizeError,
}

/// `status.allocatedResourceStatuses.storage`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, IntoStaticStr)]
pub enum ResizeStatus {
    ControllerResizeInProgress,
    ControllerResizeInfeasible,
    /// Its name in 1.28 to 1.30.
    ControllerResizeFailed,
    NodeResizePending,
    NodeResizeInProgress,
    #[strum(to_string = "NodeResizeInfeasible", serialize = "NodeResizeFailed")]
    NodeResizeInfeasible,
}

/// The part of a claim's status that an expansion changes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Progress {
    pub capacity: u64,
    pub conditions: Vec<Condition>,
    pub status: Option<ResizeStatus>,
    pub allocated: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Claim {
    pub name: NamespacedName,
    pub uid: String,
    pub is_bound: bool,
    pub is_deleting: bool,
    pub class: String,
    pub volume: String,
    pub request: u64,
    pub progress: Progress,
    pub resizing_since: Option<Timestamp>,
    /// While it has no volume: the provisioner that its annotation asks for.
    pub awaits_provisioner: Option<String>,
    pub has_selected_node: bool,
    pub has_our_finalizer: bool,
    pub finalizer_owner: Option<String>,
}

impl Claim {
    pub fn read(object: PersistentVolumeClaim) -> Option<Self> {
        let (meta, spec, status) = (object.metadata, object.spec?, object.status.unwrap_or_default());
        let annotations = meta.annotations.unwrap_or_default();
        let annotation = |name: &str| annotations.get(name).filter(|value| !value.is_empty()).cloned();
        let conditions = status.conditions.unwrap_or_default();
        let resizing = conditions.iter().find(|condition| condition.type_ == "Resizing");
        let volume = spec.volume_name.unwrap_or_default();
        let provisioner = annotation("volume.kubernetes.io/storage-provisioner")
            .or(annotation("volume.beta.kubernetes.io/storage-provisioner"));
        Some(Self {
            name: NamespacedName { namespace: meta.namespace?, name: meta.name? },
            uid: meta.uid?,
            is_bound: status.phase.as_deref() == Some("Bound"),
            is_deleting: meta.deletion_timestamp.is_some(),
            class: annotation(BETA_CLASS).or(spec.storage_class_name).unwrap_or_default(),
            request: storage(spec.resources.unwrap_or_default().requests.as_ref()).unwrap_or(0),
            progress: Progress {
                capacity: storage(status.capacity.as_ref()).unwrap_or(0),
                conditions: conditions.iter().filter_map(|condition| condition.type_.parse().ok()).collect(),
                status: status
                    .allocated_resource_statuses
                    .and_then(|statuses| statuses.get("storage")?.parse().ok()),
                allocated: storage(status.allocated_resources.as_ref()),
            },
            resizing_since: resizing
                .and_then(|condition| condition.last_transition_time.as_ref())
                .map(|time| time.0),
            awaits_provisioner: provisioner.filter(|_| volume.is_empty()),
            has_selected_node: annotation("volume.kubernetes.io/selected-node").is_some(),
            finalizer_owner: annotation(FINALIZER_OWNER),
            has_our_finalizer: meta
                .finalizers
                .iter()
                .flatten()
                .any(|finalizer| finalizer == PROVISIONING_FINALIZER),
            volume,
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Class {
    pub name: String,
    pub provisioner: String,
    pub allows_expansion: bool,
    pub waits_for_consumer: bool,
    pub reclaim_policy: Option<String>,
    pub mount_options: Option<Vec<String>>,
    pub parameters: BTreeMap<String, String>,
}

impl Class {
    pub fn read(object: StorageClass) -> Option<Self> {
        Some(Self {
            name: object.metadata.name?,
            provisioner: object.provisioner,
            allows_expansion: object.allow_volume_expansion == Some(true),
            waits_for_consumer: object.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            reclaim_policy: object.reclaim_policy,
            mount_options: object.mount_options,
            parameters: object.parameters.unwrap_or_default(),
        })
    }

    /// Names are in any letter case, and an empty value means the default.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.parameters.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }
}

fn storage(resources: Option<&BTreeMap<String, Quantity>>) -> Option<u64> {
    parse_quantity(&resources?.get("storage")?.0)
}
