//! Decides whose key opens a volume, and reads it from a Secret's entries. No I/O.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::Arc;

use crate::kubernetes::api::{Entries, NamespacedName, Stored};
use crate::kubernetes::objects::{Class, Source, Store, Volume};
use crate::model::{Error, Key, Monitors, Result, User};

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

    /// Every Secret that leads to an RBD volume or to the pool of an RBD class.
    pub fn all_secrets(store: &Store) -> BTreeSet<NamespacedName> {
        let of_volume =
            |volume: Arc<Stored<Volume>>| Self::choose(&volume, store.class(&volume.class).as_ref());
        let of_class = |class: Arc<Stored<Class>>| {
            if class.is_in_tree_rbd() {
                Self::of_class(&class)
            } else {
                Self::of_csi_class(&class).filter(|_| class.cluster_id().is_some())
            }
        };
        let logins = store
            .volumes
            .all()
            .into_iter()
            .map(of_volume)
            .chain(store.classes.all().into_iter().map(of_class));
        logins.flatten().map(|login| login.secret).collect()
    }

    pub fn of_class(class: &Class) -> Option<Self> {
        let namespace = class.parameter("adminSecretNamespace").unwrap_or("default");
        Some(Self {
            secret: NamespacedName::new(namespace, class.parameter("adminSecretName")?),
            user: Some(class.parameter("adminId").unwrap_or("admin").into()),
        })
    }

    /// The provisioner's of a class of ceph-csi's, unless its name is a template that differs for each claim.
    pub fn of_csi_class(class: &Class) -> Option<Self> {
        let secret =
            NamespacedName::new(class.provisioner_secret("namespace")?, class.provisioner_secret("name")?);
        (!secret.0.contains("${")).then_some(Self { secret, user: None })
    }

    pub fn of_volume(volume: &Volume) -> Option<Self> {
        match &*volume.source {
            Source::InTree { user, secret, .. } => {
                Some(Self { secret: secret.clone()?, user: Some(user.clone()) })
            }
            Source::StaticCsi { secret, .. }
            | Source::ManagedCsi { secret, .. }
            | Source::Migrated { secret, .. } => Some(Self { secret: secret.clone()?, user: None }),
            Source::Flex => None,
        }
    }

    pub fn read(&self, entries: &Entries) -> Result<(User, Key)> {
        let (user, contents) = match &self.user {
            Some(user) => (user.parse()?, in_tree_key(entries)?),
            None => {
                let (user, key) = csi_entries(entries)?;
                (String::from_utf8_lossy(user).parse()?, key)
            }
        };
        Key::from_file_contents(contents, &user).map(|key| (user, key))
    }
}

fn in_tree_key(entries: &Entries) -> Result<&[u8]> {
    let named = ["key", "userKey", "adminKey"].into_iter().find_map(|name| entries.get(name));
    // Kubernetes takes any entry if there is none called "key".
    let only_entry = entries.values().next().filter(|_| entries.len() == 1);
    named.or(only_entry).map(Vec::as_slice).ok_or_else(|| Error::invalid("it has no entry key"))
}

/// Why kubelet could not mount an in-tree volume as this user with this Secret. It is stricter than we are.
pub fn kubelet_objection(user: &str, secret: Option<(&NamespacedName, &Entries)>) -> Option<String> {
    if let Some(plain) = user.parse::<User>().ok().filter(|plain| plain.as_str() != user) {
        return Some(format!(
            "its user is {user:?}, and kubelet's `rbd --id` takes only {:?}",
            plain.as_str()
        ));
    }
    let (name, entries) = secret?;
    let mut keys = entries.values().map(|value| String::from_utf8_lossy(value).parse::<Key>());
    match keys.next()? {
        Ok(first) if keys.all(|other| other.is_ok_and(|other| other == first)) => None,
        Err(_) if entries.len() == 1 => {
            Some(format!("kubelet needs the bare key in Secret {name}, not a keyring"))
        }
        _ => Some(format!(
            "Secret {name} has entries that differ, and kubelet takes any one of them as the key"
        )),
    }
}

/// Only what ceph-csi itself accepts, without the allowances that [`Login::read`] makes.
pub fn csi_login(entries: &Entries) -> Result<(User, Key)> {
    if !entries.contains_key("key") && !entries.contains_key("userID") {
        return Err(Error::invalid("it has no entry userID"));
    }
    let (name, key) = csi_entries(entries)?;
    let user: User = String::from_utf8_lossy(name).parse()?;
    if user.as_str().as_bytes() != name {
        return Err(Error::invalid(
            "ceph-csi takes the user's name only without `client.`, spaces or a line break",
        ));
    }
    Ok((user, String::from_utf8_lossy(key).parse()?))
}

/// The user and the key that ceph-csi would take.
fn csi_entries(entries: &Entries) -> Result<(&[u8], &[u8])> {
    let entry = |name| entries.get(name).map(Vec::as_slice).filter(|value| !value.is_empty());
    // It takes the in-tree plugin's Secrets too, and looks for those first.
    if let Some(key) = entry("key") {
        return Ok((entry("adminId").unwrap_or(b"admin"), key));
    }
    match (entry("userID"), entry("adminID").zip(entry("adminKey"))) {
        (Some(user), _) => {
            Ok((user, entry("userKey").ok_or_else(|| Error::invalid("it has no entry userKey"))?))
        }
        // ceph-csi uses this pair only for CephFS, but a Secret that was made for us may have it.
        (None, administrator) => administrator.ok_or_else(|| Error::invalid("it has no entry userID")),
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

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "AQAAAAAAAAAAABAAAQIDBAUGBwgJCgsMDQ4PEA==\n";

    #[test]
    fn kubelet_takes_only_a_plain_user_and_a_secret_with_nothing_but_the_key() {
        let keyring = format!("[client.kube]\nkey = {KEY}");
        for (user, values, objection) in [
            ("kube", &[KEY][..], None),
            ("kube", &[KEY, KEY], None),
            ("client.kube", &[KEY], Some("takes only \"kube\"")),
            ("kube", &[KEY, "kube"], Some("entries that differ")),
            ("kube", &["kube", KEY], Some("entries that differ")),
            ("kube", &[&keyring], Some("not a keyring")),
        ] {
            let entries =
                values.iter().enumerate().map(|(n, &value)| (n.to_string(), value.into())).collect();
            let found = kubelet_objection(user, Some((&NamespacedName::default(), &entries)));
            assert_eq!(
                found.as_ref().map(|text| text.contains(objection.unwrap())),
                objection.map(|_| true),
                "{found:?}"
            );
        }
    }

    #[test]
    fn secrets_give_a_user_and_a_key_or_say_what_they_lack() {
        for (user, pairs, expected) in [
            (Some("kube"), &[("key", KEY), ("a", "b")][..], "client.kube"),
            (Some("kube"), &[("anything", KEY)], "client.kube"),
            (Some("kube"), &[("a", KEY), ("b", KEY)], "it has no entry key"),
            (None, &[("userID", "csi\n"), ("userKey", KEY), ("key", "")], "client.csi"),
            (None, &[("userID", "csi"), ("adminKey", KEY)], "it has no entry userKey"),
            (None, &[("userKey", KEY)], "it has no entry userID"),
            (None, &[("adminID", "root"), ("adminKey", KEY)], "client.root"),
            (None, &[("key", KEY)], "client.admin"),
            (
                None,
                &[("userID", "csi"), ("userKey", "other"), ("key", KEY), ("adminId", "old")],
                "client.old",
            ),
        ] {
            let login = Login { secret: NamespacedName::default(), user: user.map(String::from) };
            let entries = pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            assert_eq!(
                login.read(&entries).map_or_else(|error| error.message, |(user, _)| user.to_string()),
                expected
            );
        }
    }
}
