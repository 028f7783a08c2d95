//! The record of a Node.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1;
use serde::Deserialize;

use super::node_volumes::NodeVolumes;
use super::pod::ReadyCondition;
use crate::kubernetes::api::{ObjectId, Record};

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub name: Arc<str>,
    pub is_ready: bool,
    /// Like `6.1.0-25-amd64`.
    pub kernel: String,
    pub addresses: Vec<IpAddr>,
    pub volumes: NodeVolumes,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl Record for Node {
    type Kind = v1::Node;
    type Fields = Fields;

    fn read(identity: &ObjectId, Fields { metadata, spec, status }: Fields) -> Option<Self> {
        Some(Self {
            name: identity.key.clone(),
            is_ready: ReadyCondition::is_ready(&status.conditions),
            kernel: status.node_info.kernel_version,
            addresses: status.addresses.iter().filter_map(|entry| entry.address.parse().ok()).collect(),
            volumes: status.volumes,
            labels: metadata.labels,
            taints: spec.taints,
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
#[serde(default)]
struct Metadata {
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    addresses: Vec<NodeAddress>,
    conditions: Vec<ReadyCondition>,
    node_info: NodeInfo,
    #[serde(flatten)]
    volumes: NodeVolumes,
}

#[derive(Deserialize)]
struct NodeAddress {
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kernel_version: String,
}
