//! What a command saves before it deletes an object that it will re-create: a ConfigMap in the state
//! namespace. Every name and field here is a stored format.

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::images::JournalEntry;
use crate::kubernetes::api::{
    ApiError, Identity, NamespacedName, Precondition, Reader, Record, Selection, Stored, Writer,
};

const KIND_LABEL: &str = "rbd-sidecar/record";
const STATE_LABEL: &str = "rbd-sidecar/state";
const ENTRY: &str = "record.json";
const MAX_NAME_BYTES: usize = 253;

pub trait Saveable: Serialize + DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    /// The value of the label, and the start of the ConfigMap's name.
    const KIND: &str;

    /// The name of the object that it is about.
    fn name(&self) -> &str;
    fn is_finished(&self) -> bool;
}

#[derive(Debug, Clone)]
pub struct Saved<T>(pub T);

pub type SavedRecord<T> = Arc<Stored<Saved<T>>>;

impl<T: Saveable> Saved<T> {
    pub async fn list(reader: &Reader, namespace: &str) -> Result<Vec<SavedRecord<T>>, ApiError> {
        let labels = Some(format!("{KIND_LABEL}={}", T::KIND));
        reader.collect(&Selection { namespace: Some(namespace.into()), labels, fields: None }).await
    }

    pub async fn get(
        reader: &Reader,
        namespace: &str,
        name: &str,
    ) -> Result<Option<SavedRecord<T>>, ApiError> {
        reader.get(&Self::key(namespace, name).0).await
    }

    /// Fails with a conflict unless the ConfigMap is still as in `replaced`.
    pub async fn put(
        writer: &Writer,
        namespace: &str,
        replaced: Option<&SavedRecord<T>>,
        record: &T,
    ) -> Result<(), ApiError> {
        let key = Self::key(namespace, record.name());
        let state = if record.is_finished() { "finished" } else { "unfinished" };
        let object = json!({
            "metadata": {"name": key.name(), "labels": {KIND_LABEL: T::KIND, STATE_LABEL: state}},
            "data": {ENTRY: json!(record).to_string()},
        });
        match replaced {
            Some(replaced) => writer.patch(replaced, Precondition::Unchanged, object).await.map(drop),
            None => writer.create::<ConfigMap>(&key.0, &object).await,
        }
    }

    fn key(namespace: &str, name: &str) -> NamespacedName {
        let mut full = format!("{}-{name}", T::KIND);
        if full.len() > MAX_NAME_BYTES {
            // FNV-1a, since every release must arrive at the same name.
            let hash = name.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            });
            full = format!("{}{hash:016x}", &full[..full.floor_char_boundary(MAX_NAME_BYTES - 16)]);
        }
        NamespacedName::new(namespace, &full)
    }
}

impl<T: Saveable> Record for Saved<T> {
    type Kind = ConfigMap;
    type Fields = Self;

    fn read(_: &Identity, saved: Self) -> Option<Self> {
        Some(saved)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Saved<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            data: Map<String, Value>,
        }
        let Fields { data } = Fields::deserialize(deserializer)?;
        serde_json::from_str(data.get(ENTRY).and_then(Value::as_str).unwrap_or_default())
            .map(Self)
            .map_err(D::Error::custom)
    }
}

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
