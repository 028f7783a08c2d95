//! The record of a PersistentVolumeClaim.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use strum::{EnumString, IntoStaticStr};
use uuid::Uuid;

use super::fields::{AccessMode, MAX_NAME_BYTES, Requirements, Resources, Text, access_modes, cut, name_in};
use super::preferences::{Preferences, Preferred};
use super::workload::Owner;
use crate::kubernetes::api::{NamespacedName, ObjectId, Record, Subject, lenient};

/// On a claim from before its image is created until its PV exists. A stored format.
pub const PROVISIONING_FINALIZER: &str = "rbd-sidecar/provisioning";
/// Beside the finalizer: the name of the provisioner that set it. A stored format.
pub const FINALIZER_OWNER: &str = "rbd-sidecar/provisioner";
/// Beside the finalizer: where the image is. A stored format. A claim's owner can write it, so it is only
/// ever compared with what the class says, never followed.
pub const PLACEMENT: &str = "rbd-sidecar/provisioning-image";
const MAX_PLACEMENT_BYTES: usize = 4096;
const MAX_KEPT_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Claim {
    pub name: NamespacedName,
    pub uid: Uuid,
    pub is_bound: bool,
    pub is_lost: bool,
    /// Whether the provisioner in its annotations is one for RBD.
    pub has_rbd_provisioner: bool,
    pub is_deleting: bool,
    /// Whether it is a pod's own, and goes with it.
    pub is_ephemeral: bool,
    pub class: Text,
    /// Empty until it has one.
    pub volume: Box<str>,
    pub request: u64,
    pub resize: ResizeState,
    pub resizing_since: Option<Timestamp>,
    /// Only while it has no volume, or has our finalizer.
    pub unprovisioned: Option<Box<Unprovisioned>>,
    /// The JSON of its labels, annotations and spec. Only while it is being deleted, which is the last chance.
    pub remains: Option<Arc<str>>,
    pub preferences: Preferred,
}

/// What a provisioner needs to know of a claim.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Unprovisioned {
    /// The one that the claim's annotation asks for, while it has no volume.
    pub provisioner: Option<Text>,
    pub created: Option<Timestamp>,
    pub has_selected_node: bool,
    pub has_our_finalizer: bool,
    pub finalizer_owner: Option<Text>,
    pub placement: Option<String>,
    pub access_modes: Vec<AccessMode>,
    pub is_block: bool,
    pub has_selector: bool,
    pub has_data_source: bool,
}

/// The part of a claim's status that an expansion changes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ResizeState {
    pub capacity: u64,
    pub conditions: Vec<ResizeCondition>,
    pub status: Option<ResizeStatus>,
    pub allocated: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumString, IntoStaticStr)]
pub enum ResizeCondition {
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

impl Claim {
    /// Whether a provisioner that works would have finished by now.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        let created = self.unprovisioned.as_ref().and_then(|state| state.created);
        created.is_none_or(|created| now.as_second() - created.as_second() > 60)
    }

    pub fn subject(&self) -> Subject {
        Subject::new::<PersistentVolumeClaim>(&self.name.0, self.uid, format!("claim {}", self.name))
    }
}

impl Record for Claim {
    type Kind = PersistentVolumeClaim;
    type Fields = Fields;

    fn read(identity: &ObjectId, Fields { metadata, spec, status }: Fields) -> Option<Self> {
        let annotations = metadata.annotations;
        let has_our_finalizer = metadata.finalizers.iter().any(|name| name == PROVISIONING_FINALIZER);
        let has_volume = !spec.volume_name.is_empty();
        let provisioner = name_in(annotations.provisioner).or(name_in(annotations.beta_provisioner));
        let has_rbd_provisioner = provisioner.as_ref().is_some_and(|name| name.contains("rbd"));
        let unprovisioned = Unprovisioned {
            provisioner: provisioner.filter(|_| !has_volume),
            created: metadata.creation_timestamp,
            has_selected_node: !annotations.selected_node.is_empty(),
            has_our_finalizer,
            finalizer_owner: name_in(annotations.finalizer_owner),
            placement: annotations.placement.map(|text| cut(&text, MAX_PLACEMENT_BYTES).into()),
            access_modes: access_modes(&spec.access_modes),
            is_block: spec.volume_mode == "Block",
            has_selector: spec.selector.is_some(),
            has_data_source: spec.data_source.is_some() || spec.data_source_ref.is_some(),
        };
        let resizing =
            status.conditions.iter().find(|condition| condition.kind == Some(ResizeCondition::Resizing));
        Some(Self {
            name: NamespacedName(identity.key.clone()),
            uid: identity.uid,
            is_bound: status.phase == "Bound",
            is_lost: status.phase == "Lost",
            has_rbd_provisioner,
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_ephemeral: metadata
                .owner_references
                .iter()
                .any(|owner| owner.controller && owner.kind == "Pod"),
            class: name_in(annotations.class).or(name_in(spec.storage_class_name)).unwrap_or_default(),
            volume: cut(&spec.volume_name, MAX_NAME_BYTES).into(),
            request: spec.resources.requests.bytes().unwrap_or(0),
            resize: ResizeState {
                capacity: status.capacity.bytes().unwrap_or(0),
                conditions: status.conditions.iter().filter_map(|condition| condition.kind).collect(),
                status: status.allocated_resource_statuses.storage.and_then(|status| status.parse().ok()),
                allocated: status.allocated_resources.bytes(),
            },
            resizing_since: resizing.and_then(|condition| condition.last_transition_time),
            unprovisioned: (!has_volume || has_our_finalizer).then(|| unprovisioned.into()),
            remains: None,
            preferences: None,
        })
    }

    fn complete(&mut self, json: &str) {
        self.preferences = Preferences::of(json);
        if self.is_deleting && !self.volume.is_empty() {
            self.remains = serde_json::from_str(json).ok().and_then(Remains::within_limit);
        }
    }
}

#[derive(Deserialize, Serialize)]
struct Remains<'a> {
    #[serde(borrow)]
    metadata: RemainingMetadata<'a>,
    spec: &'a RawValue,
}

#[derive(Deserialize, Serialize)]
struct RemainingMetadata<'a> {
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
}

impl Remains<'_> {
    fn within_limit(mut self) -> Option<Arc<str>> {
        for part in [&mut self.metadata.annotations, &mut self.metadata.labels] {
            part.take_if(|json| json.get().len() > MAX_KEPT_BYTES);
        }
        serde_json::to_string(&self).ok().filter(|_| self.spec.get().len() <= MAX_KEPT_BYTES).map(Into::into)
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
    annotations: Annotations,
    #[serde(deserialize_with = "lenient")]
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Vec<String>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    class: Option<String>,
    #[serde(rename = "volume.kubernetes.io/storage-provisioner")]
    provisioner: Option<String>,
    #[serde(rename = "volume.beta.kubernetes.io/storage-provisioner")]
    beta_provisioner: Option<String>,
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    selected_node: String,
    #[serde(rename = "rbd-sidecar/provisioner")]
    finalizer_owner: Option<String>,
    #[serde(rename = "rbd-sidecar/provisioning-image")]
    placement: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    access_modes: Vec<String>,
    data_source: Option<IgnoredAny>,
    data_source_ref: Option<IgnoredAny>,
    resources: Requirements,
    selector: Option<IgnoredAny>,
    storage_class_name: Option<String>,
    volume_mode: String,
    volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocated_resources: Resources,
    allocated_resource_statuses: Resources,
    capacity: Resources,
    conditions: Vec<ConditionFields>,
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConditionFields {
    #[serde(rename = "type", deserialize_with = "lenient")]
    kind: Option<ResizeCondition>,
    #[serde(deserialize_with = "lenient")]
    last_transition_time: Option<Timestamp>,
}
