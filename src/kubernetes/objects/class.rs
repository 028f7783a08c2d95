//! The record of a StorageClass.

use std::collections::BTreeMap;

use k8s_openapi::api::storage::v1::StorageClass;
use serde::Deserialize;

use super::csi_handle::ClusterId;
use super::manifest::ReclaimPolicy;
use super::preferences::{Preferences, Preferred};
use crate::kubernetes::api::{ObjectId, Record};

const TOPOLOGY_POOLS: &str = "topologyConstrainedPools";

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Class {
    #[serde(skip)]
    pub name: String,
    pub provisioner: String,
    pub allow_volume_expansion: bool,
    pub volume_binding_mode: Option<String>,
    pub reclaim_policy: ReclaimPolicy,
    pub mount_options: Vec<String>,
    pub parameters: BTreeMap<String, String>,
    #[serde(skip)]
    pub preferences: Preferred,
}

impl Class {
    /// Names are in any letter case, and an empty value means the default.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.parameters.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
    }

    /// Itself, and a copy for each pool of its topology.
    pub fn for_each_pool(&self) -> Vec<Self> {
        let topology: Vec<serde_json::Value> = self
            .parameter(TOPOLOGY_POOLS)
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default();
        let copies = topology
            .iter()
            .filter_map(|it| Some(self.with_pool(it["poolName"].as_str()?, it["dataPool"].as_str())));
        std::iter::once(self.clone()).chain(copies).collect()
    }

    /// As if that were its only one.
    pub fn with_pool(&self, pool: &str, data_pool: Option<&str>) -> Self {
        let mut class = self.clone();
        class.parameters.retain(|name, _| {
            !["pool", "dataPool", TOPOLOGY_POOLS].iter().any(|it| name.eq_ignore_ascii_case(it))
        });
        class.parameters.insert("pool".into(), pool.into());
        class.parameters.extend(data_pool.map(|name| ("dataPool".into(), name.into())));
        class
    }

    pub fn waits_for_consumer(&self) -> bool {
        self.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
    }

    /// Whether it has the parameters of `kubernetes.io/rbd` and `ceph.com/rbd`, under whatever name.
    pub fn is_in_tree_rbd(&self) -> bool {
        let is_rbd = self.provisioner.contains("rbd") || self.parameter("pool").is_some();
        is_rbd && self.parameter("monitors").is_some() && self.parameter("adminSecretName").is_some()
    }

    /// `None` unless it is a class of ceph-csi's RBD driver, under whatever name.
    pub fn cluster_id(&self) -> Option<ClusterId<'_>> {
        let is_rbd =
            self.is_csi_rbd() || self.parameter("pool").is_some() && self.parameter("fsName").is_none();
        Some(ClusterId { driver: &self.provisioner, id: self.parameter("clusterID").filter(|_| is_rbd)? })
    }

    /// The `name` or the `namespace` of the Secret with which a CSI driver provisions. Either may be a template.
    pub fn provisioner_secret(&self, part: &str) -> Option<&str> {
        ["provisioner-secret", "secret"]
            .into_iter()
            .find_map(|role| self.parameter(&format!("csi.storage.k8s.io/{role}-{part}")))
    }

    /// In either driver's spelling.
    pub fn fs_type(&self) -> &str {
        self.parameter("csi.storage.k8s.io/fstype").or(self.parameter("fsType")).unwrap_or("ext4")
    }

    pub fn encrypts(&self) -> bool {
        self.parameter("encrypted").is_some_and(|value| !value.eq_ignore_ascii_case("false"))
    }

    pub fn is_csi_rbd(&self) -> bool {
        self.provisioner.ends_with("rbd.csi.ceph.com")
    }
}

impl Record for Class {
    type Kind = StorageClass;
    type Fields = Self;

    fn read(identity: &ObjectId, class: Self) -> Option<Self> {
        Some(Self { name: identity.key.to_string(), ..class })
    }

    fn complete(&mut self, json: &str) {
        self.preferences = Preferences::of(json);
    }
}

/// The classes that the controllers serve. An empty list is all.
#[derive(Clone)]
pub struct ClassFilter(pub Vec<String>);

impl ClassFilter {
    pub fn serves(&self, class: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|served| served == class)
    }
}
