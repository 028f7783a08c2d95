//! Reads objects straight into small records.
//!
//! A record names only the fields that it needs. The parser skips the rest without keeping or checking
//! it, so no annotation, time or `managedFields` of a stranger's can exhaust memory or fail a list.

use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;

use kube::Resource;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::error::ApiError;
use super::name::split_key;

/// What we keep of one kind of object.
pub trait Record: Clone + Debug + Send + Sync + 'static {
    /// Only its name and its path are used.
    type Kind: Resource<DynamicType = ()>;
    /// The fields to read.
    type Fields: DeserializeOwned;

    /// `None` for an object that is of no interest.
    fn read(identity: &ObjectId, fields: Self::Fields) -> Option<Self>;

    /// For a record that now and then needs more of the object than its fields.
    fn complete(&mut self, _json: &str) {}

    /// For an object whose fields cannot be read. When in doubt, it is.
    fn may_be_of_interest(_json: &str) -> bool {
        true
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ObjectId {
    /// `NAME` or `NAMESPACE/NAME`.
    pub key: Arc<str>,
    pub uid: Uuid,
}

/// A record as it was at one resourceVersion.
#[derive(Debug)]
pub struct Stored<T> {
    pub identity: ObjectId,
    pub version: u64,
    pub record: T,
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.record
    }
}

/// An object with a needed field in a form that we do not know.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{kind} {key} cannot be read: a field at byte {offset} of its JSON has an unexpected type")]
pub struct Unreadable {
    pub kind: String,
    pub key: Arc<str>,
    /// The parser's own message is left out, since it may quote a Secret.
    offset: usize,
}

#[derive(Debug, Clone)]
pub enum Content<T> {
    Read(Arc<Stored<T>>),
    OfNoInterest,
    Unreadable(Unreadable),
}

impl<T> Content<T> {
    pub(super) fn into_record(self) -> Result<Option<Arc<Stored<T>>>, ApiError> {
        match self {
            Self::Read(stored) => Ok(Some(stored)),
            Self::OfNoInterest => Ok(None),
            Self::Unreadable(unreadable) => Err(ApiError::unreadable("go on", unreadable)),
        }
    }
}

/// An object as it arrives. One that cannot be read does not fail the list or the watch that it is in.
#[derive(Debug, Clone)]
pub struct Object<T> {
    pub key: Arc<str>,
    pub content: Content<T>,
    /// The resourceVersion, from which a watch resumes.
    pub version: u64,
}

/// News of one kind of object, from a list or a watch.
pub enum Update<T> {
    ListStarted,
    Listed(Object<T>),
    /// Objects that were not listed since the start are gone.
    ListEnded,
    Changed(Object<T>),
    Deleted(Arc<str>),
}

impl<'de, T: Record> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            name: String,
            namespace: Option<String>,
            uid: String,
            /// Missing from the answer to a dry run.
            resource_version: Option<String>,
        }

        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        let key: Arc<str> = match metadata.namespace {
            Some(namespace) => format!("{namespace}/{}", metadata.name).into(),
            None => metadata.name.into(),
        };
        let identity = ObjectId { key: key.clone(), uid: metadata.uid.parse().map_err(D::Error::custom)? };
        let version =
            metadata.resource_version.as_deref().unwrap_or("0").parse().map_err(D::Error::custom)?;
        let content = match serde_json::from_str(json.get()).map(|fields| T::read(&identity, fields)) {
            Ok(Some(mut record)) => {
                record.complete(json.get());
                Content::Read(Arc::new(Stored { identity, version, record }))
            }
            Ok(None) => Content::OfNoInterest,
            Err(_) if !T::may_be_of_interest(json.get()) => Content::OfNoInterest,
            Err(error) => {
                let kind = T::Kind::kind(&()).into_owned();
                Content::Unreadable(Unreadable { kind, key: key.clone(), offset: error.column() })
            }
        };
        Ok(Self { key, content, version })
    }
}

/// The fields of a record that needs only some annotations.
#[derive(Deserialize)]
pub struct Annotated<A: Default> {
    pub metadata: Annotations<A>,
}

#[derive(Default, Deserialize)]
pub struct Annotations<A: Default> {
    #[serde(default)]
    pub annotations: A,
}

/// For `deserialize_with`: a text that does not parse, such as a time in the year 9999, is as good as none.
pub fn lenient<'de, D: Deserializer<'de>, T: std::str::FromStr>(text: D) -> Result<Option<T>, D::Error> {
    Ok(Option::<String>::deserialize(text)?.and_then(|text| text.parse().ok()))
}

/// The requests for an object, and its name.
pub(super) fn requests_for<K: Resource<DynamicType = ()>>(key: &str) -> (kube::core::Request, &str) {
    let (namespace, name) = split_key(key);
    (kube::core::Request::new(K::url_path(&(), namespace)), name)
}
