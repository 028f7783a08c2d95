//! Reads ceph-csi's configuration as ceph-csi 3.12 does. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::kubernetes::api::Entries;
use crate::model::{Error, Monitors, Namespace, Result};

const CLUSTERS: &str = "config.json";
const MAPPINGS: &str = "cluster-mapping.json";
/// Rook has other names for the two entries, and keeps the second in a ConfigMap of its own.
const ROOK_CLUSTERS: &str = "csi-cluster-config-json";
const ROOK_MAPPINGS: &str = "csi-mapping-config-json";
pub const ROOK_MAPPING_CONFIG_MAP: &str = "rook-ceph-csi-mapping-config";

type JsonObject = Map<String, Value>;

pub struct CsiConfig {
    clusters: Vec<JsonObject>,
    /// In order of precedence. Each pair of clusterIDs counts in both directions.
    mappings: Vec<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CsiCluster {
    pub monitors: Monitors,
    pub namespace: Option<Namespace>,
}

impl CsiConfig {
    pub fn is_rooks(entries: &Entries) -> bool {
        !entries.contains_key(CLUSTERS) && entries.contains_key(ROOK_CLUSTERS)
    }

    pub fn read(entries: &Entries) -> Result<Self> {
        let clusters = list(entries, [CLUSTERS, ROOK_CLUSTERS])?;
        let mappings = list(entries, [MAPPINGS, ROOK_MAPPINGS])?.unwrap_or_default();
        Ok(Self {
            clusters: clusters.ok_or_else(|| Error::invalid(format!("it has no entry {CLUSTERS}")))?,
            mappings: mappings
                .iter()
                .map(|mapping| field(mapping, "clusterIDMapping"))
                .collect::<Result<_>>()?,
        })
    }

    /// Where ceph-csi mounts a static volume. A mapped cluster wins over the one that the volume names.
    pub fn for_static_volume(&self, cluster_id: &str) -> Result<CsiCluster> {
        let mut mapped = self.mappings.iter().map(|mapping| self.targets(mapping, cluster_id));
        let mut targets = mapped.find(|targets| !targets.is_empty()).unwrap_or_default().into_iter();
        match (targets.next(), targets.next()) {
            (Some(first), Some(second)) => Err(Error::invalid(format!(
                "{MAPPINGS} maps clusterID {cluster_id:?} to both {first:?} and {second:?}, and ceph-csi would \
                 choose at random"
            ))),
            (target, _) => self.cluster(target.unwrap_or(cluster_id)),
        }
    }

    /// ceph-csi looks for a volume of its own in the named cluster, and then in the mapped ones.
    pub fn is_mapped(&self, cluster_id: &str) -> bool {
        self.mappings.iter().any(|mapping| !self.targets(mapping, cluster_id).is_empty())
    }

    pub fn knows(&self, cluster_id: &str) -> bool {
        self.find(cluster_id).is_some() || self.is_mapped(cluster_id)
    }

    /// Whether every kind of volume with this clusterID would be found in the same place.
    pub fn agrees_with(&self, other: &Self, cluster_id: &str) -> bool {
        let agree = |ours: Result<CsiCluster>, theirs: Result<CsiCluster>| match (ours, theirs) {
            (Ok(ours), Ok(theirs)) => {
                ours.monitors.overlaps(&theirs.monitors) && ours.namespace == theirs.namespace
            }
            (ours, theirs) => ours.is_err() && theirs.is_err(),
        };
        agree(self.cluster(cluster_id), other.cluster(cluster_id))
            && agree(self.for_static_volume(cluster_id), other.for_static_volume(cluster_id))
    }

    pub fn cluster(&self, cluster_id: &str) -> Result<CsiCluster> {
        let cluster = self.find(cluster_id);
        let cluster = cluster.ok_or_else(|| Error::invalid(format!("it has no clusterID {cluster_id:?}")))?;
        // One outside "rbd" has been ignored since ceph-csi 3.10.
        let namespace: String = field(&field(cluster, "rbd")?, "radosNamespace")?;
        Ok(CsiCluster {
            monitors: field::<Vec<String>>(cluster, "monitors")?.join(",").parse()?,
            namespace: (!namespace.is_empty()).then(|| namespace.parse()).transpose()?,
        })
    }

    fn find(&self, cluster_id: &str) -> Option<&JsonObject> {
        self.clusters
            .iter()
            .find(|cluster| field::<String>(cluster, "clusterID").is_ok_and(|id| id == cluster_id))
    }

    /// ceph-csi passes over a cluster for which it has no monitors.
    fn targets<'a>(&self, mapping: &'a BTreeMap<String, String>, cluster_id: &str) -> BTreeSet<&'a str> {
        let has_monitors = |id: &&str| {
            self.find(id).is_some_and(|cluster| {
                field::<Vec<String>>(cluster, "monitors").is_ok_and(|list| !list.is_empty())
            })
        };
        let pairs = mapping.iter().flat_map(|(left, right)| [(left, right), (right, left)]);
        pairs
            .filter(|(from, _)| *from == cluster_id)
            .map(|(_, to)| to.as_str())
            .filter(has_monitors)
            .collect()
    }
}

fn list(entries: &Entries, names: [&str; 2]) -> Result<Option<Vec<JsonObject>>> {
    let Some((name, json)) = names.into_iter().find_map(|name| entries.get_key_value(name)) else {
        return Ok(None);
    };
    let list: Option<_> = serde_json::from_slice(json)
        .map_err(|error| Error::invalid(format!("{name} is malformed: {error}")))?;
    Ok(Some(list.unwrap_or_default()))
}

/// As in Go: a name matches in any letter case, the last one counts, and null is the default.
fn field<T: DeserializeOwned + Default>(object: &JsonObject, name: &str) -> Result<T> {
    let value = object.iter().rfind(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null());
    let Some((_, value)) = value else { return Ok(T::default()) };
    T::deserialize(value).map_err(|error| Error::invalid(format!("{name} is malformed: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLUSTERS_JSON: &str = r#"[
        {"clusterID": "a", "monitors": ["a1", "a2"], "rbd": {"radosNamespace": "n"}, "cephFS": {}},
        {"clusterID": "b", "monitors": ["b1"], "radosNamespace": "ignored"},
        {"CLUSTERID": "c", "Monitors": ["c1"], "RBD": {"radosnamespace": "m"}},
        {"clusterID": "none", "monitors": null}]"#;

    #[test]
    fn a_static_volume_is_where_ceph_csi_would_mount_it() {
        for (cluster_id, mappings, expected) in [
            ("a", "[]", "a1,a2 n"),
            ("b", "null", "b1 "),
            ("c", "[]", "c1 m"),
            ("none", "[]", "no monitor is given"),
            ("x", "[]", "it has no clusterID \"x\""),
            ("a", r#"[{"clusterIDMapping": {"a": "b"}}]"#, "b1 "),
            ("b", r#"[{"ClusterIDMapping": {"a": "b"}}]"#, "a1,a2 n"),
            ("x", r#"[{"clusterIDMapping": {"x": "c"}}]"#, "c1 m"),
            ("a", r#"[{"clusterIDMapping": {"a": "x", "none": "a"}}]"#, "a1,a2 n"),
            ("a", r#"[{"clusterIDMapping": {"a": "c"}}, {"clusterIDMapping": {"a": "b"}}]"#, "c1 m"),
            ("a", r#"[{"clusterIDMapping": {"a": "b", "b": "a"}}]"#, "b1 "),
            ("a", r#"[{"clusterIDMapping": {"a": "b", "c": "a"}}]"#, "would choose at random"),
            ("a", "", "is malformed"),
        ] {
            for names in [[CLUSTERS, MAPPINGS], [ROOK_CLUSTERS, ROOK_MAPPINGS]] {
                let entries =
                    names.into_iter().map(String::from).zip([CLUSTERS_JSON.into(), mappings.into()]);
                let found = CsiConfig::read(&entries.collect())
                    .and_then(|config| config.for_static_volume(cluster_id));
                match found {
                    Ok(CsiCluster { monitors, namespace }) => assert_eq!(
                        format!("{monitors} {}", namespace.as_ref().map_or("", Namespace::as_str)),
                        expected
                    ),
                    Err(error) => {
                        assert!(error.message.contains(expected), "{cluster_id} {mappings}: {error}")
                    }
                }
            }
        }
    }
}
