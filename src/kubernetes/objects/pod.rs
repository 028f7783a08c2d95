//! The record of a pod that uses claims or inline RBD volumes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{self, NodeSelector, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::workload::{ClaimSource, Owner, PodVolume};
use crate::kubernetes::api::{NamespacedName, ObjectId, Record};

/// One that has ended holds no volume, and is not kept.
#[derive(Debug, Clone, Default)]
pub struct Pod {
    pub name: NamespacedName,
    pub uid: Uuid,
    /// `None` until it is scheduled.
    pub node: Option<String>,
    pub is_deleting: bool,
    pub is_ready: bool,
    pub controller: Option<Owner>,
    /// One counts as read-only also if all its mounts are.
    pub claims: Vec<ClaimSource>,
    /// The `POOL/IMAGE` of each inline `rbd` volume.
    pub inline_images: Vec<String>,
    /// Whether it has `emptyDir` or ephemeral volumes, which go with it.
    pub has_local_data: bool,
    pub constraints: Constraints,
}

/// What limits the nodes that a pod may go to.
#[derive(Debug, Clone, Default)]
pub struct Constraints {
    pub node_selector: BTreeMap<String, String>,
    pub affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
}

impl Pod {
    pub fn uses(&self, claim: &NamespacedName) -> bool {
        self.name.namespace() == claim.namespace()
            && self.claims.iter().any(|used| used.claim_name == claim.name())
    }
}

impl Record for Pod {
    type Kind = v1::Pod;
    type Fields = Fields;

    fn read(identity: &ObjectId, Fields { metadata, spec, status }: Fields) -> Option<Self> {
        let name = NamespacedName(identity.key.clone());
        let claim_of = |volume: &PodVolume| match volume.ephemeral {
            Some(_) => {
                Some(ClaimSource { claim_name: format!("{}-{}", name.name(), volume.name), read_only: false })
            }
            None => volume.persistent_volume_claim.clone().map(|source| ClaimSource {
                read_only: source.read_only || !spec.writes_to(&volume.name),
                ..source
            }),
        };
        let claims: Vec<_> = spec.volumes.iter().filter_map(claim_of).collect();
        let inline_images = Vec::from_iter(spec.volumes.iter().filter_map(PodVolume::inline_image));
        let has_ended = ["Succeeded", "Failed"].contains(&status.phase.as_str());
        if has_ended || claims.is_empty() && inline_images.is_empty() {
            return None;
        }
        Some(Self {
            name,
            uid: identity.uid,
            node: spec.node_name.filter(|node| !node.is_empty()),
            is_deleting: metadata.deletion_timestamp.is_some(),
            is_ready: ReadyCondition::is_ready(&status.conditions),
            controller: metadata.owner_references.into_iter().find(|owner| owner.controller),
            claims,
            inline_images,
            has_local_data: spec
                .volumes
                .iter()
                .any(|volume| volume.empty_dir.is_some() || volume.ephemeral.is_some()),
            constraints: Constraints {
                node_selector: spec.node_selector,
                affinity: spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution,
                tolerations: spec.tolerations,
            },
        })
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
    deletion_timestamp: Option<IgnoredAny>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    affinity: Affinity,
    node_name: Option<String>,
    node_selector: BTreeMap<String, String>,
    tolerations: Vec<Toleration>,
    volumes: Vec<PodVolume>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

impl Spec {
    fn writes_to(&self, volume: &str) -> bool {
        let containers =
            self.containers.iter().chain(&self.init_containers).chain(&self.ephemeral_containers);
        let mut mounts =
            containers.flat_map(|container| container.volume_mounts.iter().chain(&container.volume_devices));
        mounts.any(|mount| mount.name == volume && !mount.read_only)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    volume_mounts: Vec<Mount>,
    volume_devices: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<ReadyCondition>,
    phase: String,
}

/// A pod's or a node's.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ReadyCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
}

impl ReadyCondition {
    pub fn is_ready(conditions: &[Self]) -> bool {
        conditions.iter().any(|condition| condition.kind == "Ready" && condition.status == "True")
    }
}
