//! What a command saves before it deletes an object that it will re-create: a ConfigMap in the state
//! namespace. Every name and field here is a stored format.

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::kubernetes::api::{
    ApiError, ApiErrorKind, Content, Identity, NamespacedName, Object, Precondition, Reader, Record,
    Rehearsal, Selection, Stored, Update, Writer,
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
        reader.collect(&Self::selection(namespace, "")).await
    }

    /// For records that have nothing to do with each other, so that one odd record holds up only itself.
    pub async fn list_readable(reader: &Reader, namespace: &str) -> Result<Vec<SavedRecord<T>>, ApiError> {
        let mut records = Vec::new();
        let keep = |update| match update {
            Update::Listed(Object { content: Content::Read(record), .. }) => records.push(record),
            Update::Listed(Object { content: Content::Unreadable(error), .. }) => {
                tracing::warn!(%error, "skipping a record")
            }
            _ => {}
        };
        reader.list(&Self::selection(namespace, ""), keep).await?;
        Ok(records)
    }

    pub async fn list_unfinished(reader: &Reader, namespace: &str) -> Result<Vec<SavedRecord<T>>, ApiError> {
        reader.collect(&Self::selection(namespace, &format!(",{STATE_LABEL}=unfinished"))).await
    }

    fn selection(namespace: &str, more_labels: &str) -> Selection {
        Selection {
            labels: Some(format!("{KIND_LABEL}={}{more_labels}", T::KIND)),
            ..Selection::within(Some(namespace))
        }
    }

    pub async fn get(
        reader: &Reader,
        namespace: &str,
        name: &str,
    ) -> Result<Option<SavedRecord<T>>, ApiError> {
        reader.get(&Self::key(namespace, name).0).await
    }

    /// Fails with a conflict unless the ConfigMap is still as in `replaced`. Returns it as it now is.
    pub async fn put(
        writer: &Writer,
        namespace: &str,
        replaced: Option<&SavedRecord<T>>,
        record: &T,
    ) -> Result<Option<SavedRecord<T>>, ApiError> {
        let key = Self::key(namespace, record.name());
        let state = if record.is_finished() { "finished" } else { "unfinished" };
        let object = json!({
            "metadata": {"name": key.name(), "labels": {KIND_LABEL: T::KIND, STATE_LABEL: state}},
            "data": {ENTRY: json!(record).to_string()},
        });
        match replaced {
            Some(replaced) => writer.patch(replaced, Precondition::Unchanged, object).await.map(Some),
            None => match writer.create_record(&key.0, &object, Rehearsal::No).await {
                Err(error) if error.kind == ApiErrorKind::NotFound => {
                    writer.ensure_namespace(namespace).await?;
                    writer.create_record(&key.0, &object, Rehearsal::No).await
                }
                created => created,
            },
        }
    }

    fn key(namespace: &str, name: &str) -> NamespacedName {
        let mut full = format!("{}-{name}", T::KIND);
        if full.len() > MAX_NAME_BYTES {
            full = format!("{}{}", &full[..full.floor_char_boundary(MAX_NAME_BYTES - 16)], stable_hash(name));
        }
        NamespacedName::new(namespace, &full)
    }
}

/// FNV-1a in 16 digits, since every release must arrive at the same name.
pub fn stable_hash(text: &str) -> String {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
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
