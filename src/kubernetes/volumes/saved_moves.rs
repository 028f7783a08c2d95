//! The records of `migrate`, which the audit and the guards of deletes read too. Stored formats.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::Saveable;
use crate::images::JournalEntry;
use crate::kubernetes::api::NamespacedName;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    InTree,
    Csi,
}

impl Driver {
    pub fn other(self) -> Self {
        if self == Self::Csi { Self::InTree } else { Self::Csi }
    }
}

/// The move of one volume from one driver to the other. It stays after a move to ceph-csi, for `--undo`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedMove {
    pub volume: String,
    pub to: Driver,
    pub is_finished: bool,
    /// The whole PV that is being replaced.
    pub replaced: Value,
    pub in_tree: Form,
    pub csi: Form,
    /// The claim's `status.capacity`, if the file system has yet to grow to the PV's.
    pub pending_from: Option<u64>,
    /// The pods that may be evicted, and the nodes that had the volume.
    pub pods: Vec<Uuid>,
    pub nodes: Vec<String>,
    pub image: SavedImage,
    /// `None` for a static volume.
    pub journal: Option<JournalEntry>,
    /// Set while a static volume of ceph-csi's becomes a full one. It is then the old side, in place of `in_tree`.
    pub static_form: Option<Form>,
    /// Whether a copy of this Kubernetes cluster may need the journal's entry, which then is never removed.
    #[serde(default)]
    pub shares_journal: bool,
    /// Of the PV when the move finished. A PV with another has come from a backup.
    pub finished_uid: Option<Uuid>,
}

/// What differs between the two PVs of one image.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Form {
    /// `spec.rbd` or `spec.csi`.
    pub source: Value,
    pub annotations: Map<String, Value>,
    pub access_modes: Vec<String>,
    pub reclaim_policy: String,
    pub image_name: String,
}

/// The image by identity, and the way to it: ceph-csi's clusterID and a Secret of ceph-csi's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedImage {
    pub fsid: String,
    pub pool: String,
    pub pool_id: i64,
    pub id: String,
    pub cluster_id: String,
    pub secret: String,
}

impl SavedMove {
    pub fn form(&self, driver: Driver) -> &Form {
        if driver == Driver::Csi { &self.csi } else { &self.in_tree }
    }

    /// The claim that the replaced PV is bound to, reserved for or released from.
    pub fn claim(&self) -> Option<NamespacedName> {
        let reference = &self.replaced["spec"]["claimRef"];
        Some(NamespacedName::new(reference["namespace"].as_str()?, reference["name"].as_str()?))
    }

    /// The claim that has the replaced PV, even if its phase did not say so yet.
    pub fn holder(&self) -> Option<NamespacedName> {
        self.claim()
            .filter(|_| !self.replaced["spec"]["claimRef"]["uid"].is_null() && !is_released(&self.replaced))
    }
}

pub fn is_released(volume: &Value) -> bool {
    matches!(volume["status"]["phase"].as_str(), Some("Released" | "Failed"))
}

impl Saveable for SavedMove {
    const KIND: &str = "moved-volume";

    fn name(&self) -> &str {
        &self.volume
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}

/// The replacement of a StorageClass. It too stays for `--undo`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedClass {
    pub class: String,
    pub to: Driver,
    pub is_finished: bool,
    pub in_tree: Value,
    pub csi: Value,
}

impl Saveable for SavedClass {
    const KIND: &str = "replaced-class";

    fn name(&self) -> &str {
        &self.class
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
