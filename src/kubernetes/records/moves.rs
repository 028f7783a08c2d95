//! The records of `migrate`, which the audit and the guards of deletes read too. Stored formats.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::handle::Saveable;
use crate::images::JournalEntry;
use crate::kubernetes::objects::{Driver, DriverSource, ReclaimPolicy, VolumeManifest};

/// The move of one volume from one driver to the other. It stays after a move to ceph-csi, for `--undo`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedMove {
    pub volume: String,
    pub to: Driver,
    pub is_finished: bool,
    /// The whole PV that is being replaced.
    pub replaced: VolumeManifest,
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
    pub source: DriverSource,
    pub annotations: BTreeMap<String, String>,
    pub access_modes: Vec<String>,
    pub reclaim_policy: ReclaimPolicy,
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
}

impl Saveable for SavedMove {
    const KIND: &str = "moved-volume";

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

impl SavedClass {
    pub fn manifest(&self, driver: Driver) -> &Value {
        if driver == Driver::Csi { &self.csi } else { &self.in_tree }
    }
}

impl Saveable for SavedClass {
    const KIND: &str = "replaced-class";

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
