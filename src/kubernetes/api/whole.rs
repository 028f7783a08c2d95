//! Whole objects, for the commands that re-create one.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use kube::Resource;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::error::ApiError;
use super::object::{Object, ObjectId, Record, Stored};

/// What the API server sets by itself.
pub const SERVERS_METADATA: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// All of an object but its `managedFields`.
#[derive(Debug, Clone)]
pub struct Whole<K> {
    pub json: Value,
    kind: PhantomData<K>,
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + Send + Sync + 'static> Record for Whole<K> {
    type Kind = K;
    type Fields = Members;

    fn read(_: &ObjectId, Members(mut members): Members) -> Option<Self> {
        // The items of a list do not say what they are.
        members.insert("apiVersion".into(), K::api_version(&()).into());
        members.insert("kind".into(), K::kind(&()).into());
        Some(Self { json: members.into(), kind: PhantomData })
    }
}

/// The slim record of a whole object.
pub fn record_of<T: Record>(object: &impl Serialize) -> Result<Option<Arc<Stored<T>>>, ApiError> {
    let object: Object<T> = serde_json::from_str(&json!(object).to_string())
        .map_err(|error| ApiError::unreadable("go on", error))?;
    object.content.into_record()
}

/// The object as someone would write it to create it again.
pub fn as_manifest(object: &Value) -> Value {
    let mut manifest = object.clone();
    remove(&mut manifest, &["status"]);
    remove(&mut manifest["metadata"], &SERVERS_METADATA);
    manifest
}

/// The tool that would put the old object back, or fail on the new one.
pub fn manager_of(object: &Value) -> Option<String> {
    let metadata = &object["metadata"];
    let has = |name: &str| !metadata["labels"][name].is_null() || !metadata["annotations"][name].is_null();
    let says_helm = |name: &str| matches!(metadata["labels"][name].as_str(), Some("Helm" | "Tiller"));
    if let Some(owner) = metadata["ownerReferences"].get(0) {
        return Some(format!("{} {}", owner["kind"].as_str()?, owner["name"].as_str()?));
    }
    let tool =
        if ["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name", "fluxcd.io/sync-checksum"]
            .into_iter()
            .any(has)
        {
            "Flux"
        } else if has("argocd.argoproj.io/tracking-id") || has("argocd.argoproj.io/instance") {
            "Argo CD"
        } else if has("meta.helm.sh/release-name")
            || says_helm("app.kubernetes.io/managed-by")
            || says_helm("heritage")
        {
            "Helm"
        } else if has("app.kubernetes.io/instance") {
            "Argo CD or Helm, to judge by its label app.kubernetes.io/instance,"
        } else {
            return None;
        };
    Some(tool.into())
}

/// Removes members from a JSON object, and returns them.
pub fn remove(object: &mut Value, names: &[&str]) -> Map<String, Value> {
    let Some(members) = object.as_object_mut() else { return Map::new() };
    names.iter().filter_map(|name| members.shift_remove_entry(*name)).collect()
}

/// The members of an object, but for its `managedFields`.
pub struct Members(pub Map<String, Value>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = BTreeMap::<String, Box<RawValue>>::deserialize(deserializer)?;
        let parse = |(name, json): (String, Box<RawValue>)| {
            let value = match name.as_str() {
                "metadata" => serde_json::from_str(json.get()).map(|Members(metadata)| metadata.into()),
                _ => serde_json::from_str(json.get()),
            };
            Ok((name, value.map_err(D::Error::custom)?))
        };
        raw.into_iter()
            .filter(|(name, _)| name != "managedFields")
            .map(parse)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}
