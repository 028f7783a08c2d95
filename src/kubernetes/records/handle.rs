//! Reads and writes the records, each of which is a ConfigMap in the state namespace.

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::kubernetes::api::{
    ApiError, ApiErrorKind, Content, NamespacedName, Object, ObjectId, Precondition, Reader, Record,
    Rehearsal, Selection, Stored, Update, Writer,
};

const KIND_LABEL: &str = "rbd-sidecar/record";
const STATE_LABEL: &str = "rbd-sidecar/state";
const ENTRY: &str = "record.json";
const MAX_NAME_BYTES: usize = 253;

pub trait Saveable: Serialize + DeserializeOwned + Clone + Debug + Send + Sync + 'static {
    /// The value of the label, and the start of the ConfigMap's name.
    const KIND: &str;

    fn is_finished(&self) -> bool;
}

/// All records of one state namespace.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub reader: &'a Reader,
    pub writer: &'a Writer,
    pub namespace: &'a str,
}

impl<'a> Records<'a> {
    pub async fn list<T: Saveable>(self) -> Result<Vec<T>, ApiError> {
        self.collect(&self.selection::<T>("")).await
    }

    pub async fn list_unfinished<T: Saveable>(self) -> Result<Vec<T>, ApiError> {
        self.collect(&self.selection::<T>(&format!(",{STATE_LABEL}=unfinished"))).await
    }

    /// For records that have nothing to do with each other, so that one odd record holds up only itself.
    pub async fn list_readable<T: Saveable>(self) -> Result<Vec<T>, ApiError> {
        let mut records = Vec::new();
        let keep = |update: Update<Saved<T>>| match update {
            Update::Listed(Object { content: Content::Read(saved), .. }) => records.push(saved.0.clone()),
            Update::Listed(Object { content: Content::Unreadable(error), .. }) => {
                tracing::warn!(%error, "skipping a record")
            }
            _ => {}
        };
        self.reader.list(&self.selection::<T>(""), keep).await?;
        Ok(records)
    }

    /// Takes no request. The record counts as missing until it is read or written.
    pub fn handle<T: Saveable>(self, name: &str) -> RecordHandle<'a, T> {
        let mut full = format!("{}-{name}", T::KIND);
        if full.len() > MAX_NAME_BYTES {
            full = format!("{}{}", &full[..full.floor_char_boundary(MAX_NAME_BYTES - 16)], stable_hash(name));
        }
        RecordHandle { records: self, key: NamespacedName::new(self.namespace, &full), seen: None }
    }

    pub async fn open<T: Saveable>(self, name: &str) -> Result<RecordHandle<'a, T>, ApiError> {
        let mut handle = self.handle(name);
        handle.reload().await?;
        Ok(handle)
    }

    async fn collect<T: Saveable>(self, selection: &Selection) -> Result<Vec<T>, ApiError> {
        Ok(self
            .reader
            .collect::<Saved<T>>(selection)
            .await?
            .into_iter()
            .map(|saved| saved.0.clone())
            .collect())
    }

    fn selection<T: Saveable>(self, more_labels: &str) -> Selection {
        Selection {
            labels: Some(format!("{KIND_LABEL}={}{more_labels}", T::KIND)),
            ..Selection::within(Some(self.namespace))
        }
    }
}

/// One record, as it was last read or written. `save` and `delete` fail if anybody else has changed it since.
pub struct RecordHandle<'a, T> {
    records: Records<'a>,
    /// Of the ConfigMap.
    pub key: NamespacedName,
    seen: Option<Arc<Stored<Saved<T>>>>,
}

impl<T: Saveable> RecordHandle<'_, T> {
    pub fn get(&self) -> Option<&T> {
        self.seen.as_ref().map(|saved| &saved.0)
    }

    pub async fn reload(&mut self) -> Result<(), ApiError> {
        self.seen = self.records.reader.get(&self.key.0).await?;
        Ok(())
    }

    pub async fn save(&mut self, record: &T) -> Result<(), ApiError> {
        let Records { writer, namespace, .. } = self.records;
        let state = if record.is_finished() { "finished" } else { "unfinished" };
        let object = json!({
            "metadata": {"name": self.key.name(), "labels": {KIND_LABEL: T::KIND, STATE_LABEL: state}},
            "data": {ENTRY: json!(record).to_string()},
        });
        self.seen = match &self.seen {
            Some(seen) => Some(writer.patch(seen, Precondition::Unchanged, object).await?),
            None => match writer.create_record(&self.key.0, &object, Rehearsal::No).await {
                Err(error) if error.kind == ApiErrorKind::NotFound => {
                    writer.ensure_namespace(namespace).await?;
                    writer.create_record(&self.key.0, &object, Rehearsal::No).await?
                }
                created => created?,
            },
        };
        Ok(())
    }

    /// Saves whatever is there, for a caller that has kept other runs away by other means.
    pub async fn overwrite(&mut self, record: &T) -> Result<(), ApiError> {
        match self.save(record).await {
            Err(error) if matches!(error.kind, ApiErrorKind::Conflict | ApiErrorKind::NotFound) => {
                self.reload().await?;
                self.save(record).await
            }
            saved => saved,
        }
    }

    pub async fn delete(&mut self) -> Result<(), ApiError> {
        if let Some(seen) = &self.seen {
            self.records.writer.delete(seen).await?;
        }
        self.seen = None;
        Ok(())
    }
}

/// A record in its ConfigMap.
#[derive(Debug, Clone)]
struct Saved<T>(T);

/// FNV-1a in 16 digits, since every release must arrive at the same name.
pub fn stable_hash(text: &str) -> String {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}

impl<T: Saveable> Record for Saved<T> {
    type Kind = ConfigMap;
    type Fields = Self;

    fn read(_: &ObjectId, saved: Self) -> Option<Self> {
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
