//! The record of a PersistentVolume that is an RBD image.

use std::sync::Arc;

use internment::ArcIntern;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolume;
use serde::Deserialize;
use serde::de::IgnoredAny;
use strum::{Display, EnumString};
use uuid::Uuid;

use super::csi_handle::{ClusterId, CsiHandle};
use super::fields::{AccessMode, Resources, Text, access_modes, name_in};
use super::volume_notes::{Autogrown, HELD, Hold};
use crate::images::uuid_in;
use crate::kubernetes::api::{NamespacedName, ObjectId, Record, Subject, lenient};

/// The first Kubernetes with no in-tree RBD.
pub const WITHOUT_IN_TREE: u32 = 31;
pub const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Volume {
    pub name: Arc<str>,
    pub uid: Uuid,
    pub phase: Phase,
    pub class: Text,
    pub capacity: u64,
    /// From the claimRef. A volume that is only reserved for a claim has no UID there.
    pub claim: Option<NamespacedName>,
    pub claim_uid: Option<Uuid>,
    pub is_block: bool,
    pub read_write_many: bool,
    pub reclaims_by_deleting: bool,
    pub provisioned_by: Text,
    pub has_pre_resize_capacity: bool,
    pub pool: Text,
    pub image: Box<str>,
    pub source: ArcIntern<Source>,
    /// The end of its handle, if it is ceph-csi's own.
    pub csi_uuid: Option<Uuid>,
    pub is_deleting: bool,
    /// Kubernetes before 1.28 does not say.
    pub released: Option<Box<Timestamp>>,
    pub hold: Option<ArcIntern<Hold>>,
    /// Its driver would then delete it whoever is named as its provisioner.
    pub is_migrated_to_driver: bool,
    /// Whether `undelete --replace` has given its claim's name to another volume.
    pub is_replaced: bool,
    pub autogrown: Option<Box<Autogrown>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, EnumString)]
pub enum Phase {
    #[default]
    Pending,
    Available,
    Bound,
    Released,
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Source {
    InTree {
        monitors: String,
        user: String,
        secret: Option<NamespacedName>,
    },
    StaticCsi {
        driver: String,
        cluster_id: String,
        secret: Option<NamespacedName>,
        encrypted: bool,
    },
    /// ceph-csi's own. We never grow or delete one, but its image may be the same as one of ours.
    ManagedCsi {
        driver: String,
        cluster_id: String,
        secret: Option<NamespacedName>,
        /// From the handle. ceph-csi goes by this, and not by the pool's name.
        pool_id: Option<i64>,
    },
    /// Also ceph-csi's: made under CSI migration, and stored as `spec.rbd` with no monitors.
    Migrated {
        cluster_id: String,
        secret: Option<NamespacedName>,
    },
    /// Rook's FlexVolume. It names neither monitors nor a Secret, so it only counts as a user of its image.
    Flex,
}

impl Default for Source {
    fn default() -> Self {
        Self::InTree { monitors: String::new(), user: String::new(), secret: None }
    }
}

impl Volume {
    /// `POOL/IMAGE`.
    pub fn image_path(&self) -> String {
        format!("{}/{}", self.pool, self.image)
    }

    pub fn is_in_tree(&self) -> bool {
        matches!(*self.source, Source::InTree { .. })
    }

    /// Whether Kubernetes 1.31 and later cannot mount it.
    pub fn has_rbd_source(&self) -> bool {
        matches!(*self.source, Source::InTree { .. } | Source::Migrated { .. })
    }

    /// Whether it is of a kind that we grow.
    pub fn is_ours(&self) -> bool {
        matches!(*self.source, Source::InTree { .. } | Source::StaticCsi { .. })
    }

    /// Its name for its cluster, if ceph-csi mounts it.
    pub fn cluster_id(&self) -> Option<ClusterId<'_>> {
        match &*self.source {
            Source::StaticCsi { driver, cluster_id, .. } | Source::ManagedCsi { driver, cluster_id, .. } => {
                Some(ClusterId { driver, id: cluster_id })
            }
            Source::Migrated { cluster_id, .. } => {
                Some(ClusterId { driver: "rbd.csi.ceph.com", id: cluster_id })
            }
            Source::InTree { .. } | Source::Flex => None,
        }
    }

    /// The id of its pool, if the node goes by that and not by the name.
    pub fn pool_id(&self) -> Option<i64> {
        if let Source::ManagedCsi { pool_id, .. } = *self.source { pool_id } else { None }
    }

    /// Whether the node has a file system or a dm-crypt device to grow afterwards.
    pub fn needs_node(&self) -> bool {
        !self.is_block || matches!(*self.source, Source::StaticCsi { encrypted: true, .. })
    }

    pub fn released(&self) -> Option<Timestamp> {
        self.released.as_deref().copied()
    }

    pub fn is_released(&self) -> bool {
        matches!(self.phase, Phase::Released | Phase::Failed)
    }

    pub fn awaits_deletion(&self) -> bool {
        self.is_released() && self.reclaims_by_deleting && self.hold.is_none()
    }

    /// Whether it waits for a claim of a given name.
    pub fn is_reserved(&self) -> bool {
        self.claim.is_some() && self.claim_uid.is_none() && !self.is_released()
    }

    /// Whether it has the image by its handle, whatever name it gives.
    pub fn has_handle_of(&self, image_name: &str) -> bool {
        self.csi_uuid.is_some() && self.csi_uuid == uuid_in(image_name).and_then(|uuid| uuid.parse().ok())
    }

    /// Whether it is for ceph-csi to delete now.
    pub fn awaits_csi(&self) -> bool {
        self.awaits_deletion() && matches!(*self.source, Source::ManagedCsi { .. })
    }

    /// The claim that has it, even if the phase does not say so yet.
    pub fn holder(&self) -> Option<&NamespacedName> {
        self.claim.as_ref().filter(|_| self.claim_uid.is_some() && !self.is_released())
    }

    pub fn subject(&self) -> Subject {
        let description = match &self.claim {
            Some(claim) => format!("volume {} of claim {claim}", self.name),
            None => format!("volume {}", self.name),
        };
        Subject::new::<PersistentVolume>(&self.name, self.uid, description)
    }
}

impl Record for Volume {
    type Kind = PersistentVolume;
    type Fields = Fields;

    fn read(identity: &ObjectId, Fields { metadata, spec, status }: Fields) -> Option<Self> {
        let annotations = metadata.annotations;
        let claim_namespace = spec.claim_ref.as_ref().map_or("default", |claim| &claim.namespace);
        let handle = spec.csi.as_ref().and_then(|csi| CsiHandle::parse(&csi.volume_handle));
        let hold = (annotations.provisioned_by.as_deref() == Some(HELD)).then(|| {
            // One whose terms are lost still ends, after the server's period.
            let lost =
                || Hold { provisioner: spec.csi.as_ref().map(|csi| csi.driver.clone()), ..Hold::default() };
            annotations.hold.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_else(lost)
        });
        let (pool, image, source) = match (spec.rbd, spec.csi) {
            (Some(rbd), _) => rbd.read(claim_namespace, annotations.cluster_id),
            (None, Some(csi)) => csi.read(claim_namespace, handle.as_ref())?,
            (None, None) => spec.flex_volume?.read()?,
        };
        Some(Self {
            name: identity.key.clone(),
            uid: identity.uid,
            phase: status.phase.unwrap_or_default(),
            class: name_in(annotations.class.or(spec.storage_class_name)).unwrap_or_default(),
            capacity: spec.capacity.bytes().unwrap_or(0),
            claim: spec.claim_ref.as_ref().map(|claim| NamespacedName::new(&claim.namespace, &claim.name)),
            claim_uid: spec.claim_ref.and_then(|claim| claim.uid),
            is_block: spec.volume_mode == "Block",
            read_write_many: access_modes(&spec.access_modes).contains(&AccessMode::ReadWriteMany),
            reclaims_by_deleting: spec.persistent_volume_reclaim_policy == "Delete",
            provisioned_by: name_in(annotations.provisioned_by).unwrap_or_default(),
            has_pre_resize_capacity: annotations.pre_resize_capacity.is_some(),
            pool: pool.into(),
            image: image.into(),
            csi_uuid: handle
                .filter(|_| matches!(source, Source::ManagedCsi { .. }))
                .and_then(|it| it.uuid.parse().ok()),
            source: source.into(),
            is_deleting: metadata.deletion_timestamp.is_some(),
            released: status
                .last_phase_transition_time
                .filter(|_| matches!(status.phase, Some(Phase::Released | Phase::Failed)))
                .map(Box::new),
            hold: hold.map(ArcIntern::new),
            is_migrated_to_driver: annotations.migrated_to.is_some(),
            is_replaced: annotations.replaced_by.is_some(),
            autogrown: annotations.autogrown.and_then(|json| serde_json::from_str(&json).ok()),
        })
    }

    fn may_be_of_interest(json: &str) -> bool {
        ["\"rbd\"", "\"csi\"", "\"flexVolume\""].iter().any(|source| json.contains(source))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: KnownAnnotations,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct KnownAnnotations {
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    class: Option<String>,
    #[serde(rename = "pv.kubernetes.io/provisioned-by")]
    provisioned_by: Option<String>,
    #[serde(rename = "volume.alpha.kubernetes.io/pre-resize-capacity")]
    pre_resize_capacity: Option<IgnoredAny>,
    #[serde(rename = "clusterID")]
    cluster_id: Option<String>,
    #[serde(rename = "pv.kubernetes.io/migrated-to")]
    migrated_to: Option<IgnoredAny>,
    #[serde(rename = "rbd-sidecar/hold")]
    hold: Option<String>,
    #[serde(rename = "rbd-sidecar/replaced-by")]
    replaced_by: Option<IgnoredAny>,
    #[serde(rename = "rbd-sidecar/autogrown")]
    autogrown: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    access_modes: Vec<String>,
    capacity: Resources,
    claim_ref: Option<Reference>,
    persistent_volume_reclaim_policy: String,
    storage_class_name: Option<String>,
    volume_mode: String,
    rbd: Option<RbdFields>,
    csi: Option<CsiFields>,
    flex_volume: Option<FlexFields>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "lenient")]
    phase: Option<Phase>,
    #[serde(deserialize_with = "lenient")]
    last_phase_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    namespace: String,
    name: String,
    #[serde(deserialize_with = "lenient")]
    uid: Option<Uuid>,
}

fn secret(reference: Option<Reference>, claim_namespace: &str) -> Option<NamespacedName> {
    let Reference { namespace, name, .. } = reference.filter(|reference| !reference.name.is_empty())?;
    Some(NamespacedName::new(if namespace.is_empty() { claim_namespace } else { &namespace }, &name))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RbdFields {
    monitors: Vec<String>,
    pool: Option<String>,
    image: String,
    user: Option<String>,
    secret_ref: Option<Reference>,
}

impl RbdFields {
    /// The pool, the image and the rest.
    fn read(self, claim_namespace: &str, cluster_id: Option<String>) -> (String, String, Source) {
        let secret = secret(self.secret_ref, claim_namespace);
        let source = if self.monitors.concat().is_empty() {
            Source::Migrated { cluster_id: cluster_id.unwrap_or_default(), secret }
        } else {
            let user = self.user.unwrap_or_else(|| "admin".into());
            Source::InTree { monitors: self.monitors.join(","), user, secret }
        };
        (self.pool.unwrap_or_else(|| "rbd".into()), self.image, source)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiFields {
    driver: String,
    volume_handle: String,
    volume_attributes: Attributes,
    controller_expand_secret_ref: Option<Reference>,
    node_stage_secret_ref: Option<Reference>,
    node_expand_secret_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Attributes {
    #[serde(rename = "clusterID")]
    cluster_id: String,
    pool: String,
    image_name: String,
    static_volume: String,
    migration: String,
    encrypted: String,
}

impl CsiFields {
    fn read(self, claim_namespace: &str, parsed: Option<&CsiHandle>) -> Option<(String, String, Source)> {
        let Attributes { cluster_id, pool, image_name, static_volume, migration, encrypted } =
            self.volume_attributes;
        let driver = self.driver;
        let handle = self.volume_handle;
        let is_known_driver = driver == "rbd.csi.ceph.com" || driver.ends_with(".rbd.csi.ceph.com");
        // The driver can be installed under any name, and its volumes still must not lose their images.
        if !is_known_driver && (cluster_id.is_empty() || pool.is_empty() || driver.contains("cephfs")) {
            return None;
        }
        // The spellings of Go's strconv.ParseBool, which ceph-csi uses for all but `migration`.
        let is_true = |value: &str| ["true", "True", "TRUE", "t", "T", "1"].contains(&value);
        let is_static = is_true(&static_volume) && migration != "true";
        let pool_id = parsed.map(|handle| handle.pool_id).filter(|_| !is_static);
        let image = if is_static {
            handle
        } else if image_name.is_empty() {
            // Early ceph-csi recorded no name; its handles end in the image's UUID.
            format!("csi-vol-{}", handle.get(handle.len().saturating_sub(36)..)?)
        } else {
            image_name
        };
        let reference =
            self.controller_expand_secret_ref.or(self.node_stage_secret_ref).or(self.node_expand_secret_ref);
        let secret = secret(reference, claim_namespace);
        let source = if is_known_driver && is_static {
            Source::StaticCsi { driver, cluster_id, secret, encrypted: is_true(&encrypted) }
        } else {
            Source::ManagedCsi { driver, cluster_id, secret, pool_id }
        };
        Some((pool, image, source))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FlexFields {
    options: FlexOptions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FlexOptions {
    image: Option<String>,
    pool: Option<String>,
    /// Rook's later name for `pool`.
    block_pool: Option<String>,
}

impl FlexFields {
    fn read(self) -> Option<(String, String, Source)> {
        let FlexOptions { image, pool, block_pool } = self.options;
        Some((block_pool.filter(|name| !name.is_empty()).or(pool)?, image?, Source::Flex))
    }
}
