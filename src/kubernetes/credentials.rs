//! Decides whose key opens a volume, and reads Secrets and ceph-csi's configuration. No I/O.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::Deserialize;

use super::records::{Class, NamespacedName, Source, Volume};
use crate::model::{Error, Key, Monitors, Namespace, Result, User};

/// The entries of a Secret or a ConfigMap.
pub type Entries = BTreeMap<String, Vec<u8>>;

/// A Secret, and the user whose key it holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    pub secret: NamespacedName,
    /// `None` for ceph-csi's Secrets, which name the user themselves.
    pub user: Option<String>,
}

impl Login {
    /// The class's administrator, else the volume's own user. `None`: the server's own credentials.
    pub fn choose(volume: &Volume, class: Option<&Class>) -> Option<Self> {
        class.filter(|_| volume.is_in_tree()).and_then(Self::of_class).or_else(|| Self::of_volume(volume))
    }

    pub fn of_class(class: &Class) -> Option<Self> {
        let name = class.parameter("adminSecretName")?.into();
        let namespace = class.parameter("adminSecretNamespace").unwrap_or("default").into();
        Some(Self {
            secret: NamespacedName { namespace, name },
            user: Some(class.parameter("adminId").unwrap_or("admin").into()),
        })
    }

    pub fn of_volume(volume: &Volume) -> Option<Self> {
        match &volume.source {
            Source::InTree { user, secret, .. } => {
                Some(Self { secret: secret.clone()?, user: Some(user.clone()) })
            }
            Source::StaticCsi { secret, .. } | Source::ManagedCsi { secret, .. } => {
                Some(Self { secret: secret.clone()?, user: None })
            }
            Source::Migrated => None,
        }
    }

    pub fn read(&self, entries: &Entries) -> Result<(User, Key)> {
        let (user, names) = match &self.user {
            Some(user) => (user.parse()?, ["key", "userKey", "adminKey"]),
            None => {
                let pairs = [("userID", "userKey"), ("adminID", "adminKey"), ("adminId", "key")];
                let found = pairs.into_iter().find_map(|(user, key)| Some((entries.get(user)?, key)));
                let (user, key) = found.ok_or_else(|| Error::invalid("it has no entry userID"))?;
                (String::from_utf8_lossy(user).parse()?, [key; 3])
            }
        };
        // Kubernetes takes any entry if there is none called "key".
        let only_entry = entries.values().next().filter(|_| entries.len() == 1);
        let contents = names.iter().find_map(|name| entries.get(*name)).or(only_entry);
        let contents = contents.ok_or_else(|| Error::invalid(format!("it has no entry {}", names[0])))?;
        Key::from_file_contents(contents, &user).map(|key| (user, key))
    }
}

/// Where the volumes that name retired monitors are now.
#[derive(Debug, Clone)]
pub struct MonitorMapping {
    pub old: Monitors,
    pub new: Monitors,
    pub fsid: String,
}

impl FromStr for MonitorMapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.rsplit_once('@').and_then(|(lists, fsid)| {
            Some((lists.split_once('=')?, uuid::Uuid::parse_str(fsid.trim()).ok()?))
        });
        let ((old, new), fsid) = parts.ok_or_else(|| {
            Error::invalid("write it as OLD=NEW@FSID, with the fsid that `ceph fsid` prints")
        })?;
        Ok(Self { old: old.parse()?, new: new.parse()?, fsid: fsid.to_string() })
    }
}

/// The monitors and the RADOS namespace of a cluster in ceph-csi's ConfigMap.
pub fn csi_cluster(entries: &Entries, cluster_id: &str) -> Result<(Monitors, Option<Namespace>)> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Cluster {
        #[serde(rename = "clusterID")]
        id: String,
        monitors: Option<Vec<String>>,
        rados_namespace: Option<String>,
        rbd: Option<Box<Cluster>>,
    }

    // The second name is Rook's.
    let json = entries.get("config.json").or(entries.get("csi-cluster-config-json"));
    let json = json.ok_or_else(|| Error::invalid("it has no entry config.json"))?;
    let clusters: Vec<Cluster> = serde_json::from_slice(json)
        .map_err(|error| Error::invalid(format!("its JSON is malformed: {error}")))?;
    let cluster = clusters.into_iter().find(|cluster| cluster.id == cluster_id);
    let cluster = cluster.ok_or_else(|| Error::invalid(format!("it has no clusterID {cluster_id:?}")))?;
    // Older ceph-csi has the namespace outside "rbd".
    let namespace = [cluster.rbd.and_then(|rbd| rbd.rados_namespace), cluster.rados_namespace]
        .into_iter()
        .flatten()
        .find(|name| !name.is_empty());
    Ok((
        cluster.monitors.unwrap_or_default().join(",").parse()?,
        namespace.map(|name| name.parse()).transpose()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AQAAAAAAAAAAABAAAQIDBAUGBwgJCgsMDQ4PEA==\n";

    fn entries(pairs: &[(&str, &str)]) -> Entries {
        pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    #[test]
    fn secrets_give_a_user_and_a_key_or_say_what_they_lack() {
        for (user, pairs, expected) in [
            (Some("kube"), &[("key", KEY), ("a", "b")][..], "client.kube"),
            (Some("kube"), &[("anything", KEY)], "client.kube"),
            (Some("kube"), &[("a", KEY), ("b", KEY)], "it has no entry key"),
            (None, &[("userID", "csi\n"), ("userKey", KEY)], "client.csi"),
            (None, &[("userID", "csi"), ("adminKey", KEY)], "it has no entry userKey"),
            (None, &[("key", KEY)], "it has no entry userID"),
        ] {
            let login = Login { secret: NamespacedName::default(), user: user.map(String::from) };
            assert_eq!(
                login.read(&entries(pairs)).map_or_else(|error| error.message, |(user, _)| user.to_string()),
                expected
            );
        }
    }

    #[test]
    fn csi_clusters_are_found_in_each_layout() {
        let json = r#"[{"clusterID": "new", "monitors": ["a", "b"], "rbd": {"radosNamespace": "n"}, "cephFS": {}},
                       {"clusterID": "old", "monitors": ["c"], "radosNamespace": "o", "rbd": {"radosNamespace": ""}},
                       {"clusterID": "rook", "monitors": ["d"], "namespace": "rook-ceph"}, {"clusterID": "none", "monitors": null}]"#;
        for (id, expected) in [
            ("new", "a,b n"),
            ("old", "c o"),
            ("rook", "d "),
            ("none", "no monitor is given"),
            ("x", "it has no clusterID \"x\""),
        ] {
            let shown = csi_cluster(&entries(&[("csi-cluster-config-json", json)]), id).map(
                |(monitors, namespace)| {
                    format!("{monitors} {}", namespace.as_ref().map_or("", Namespace::as_str))
                },
            );
            assert_eq!(shown.unwrap_or_else(|error| error.message), expected);
        }
    }
}
