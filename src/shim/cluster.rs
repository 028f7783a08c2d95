//! Finds the monitors, user and key the way `rbd` does, as far as that takes no Ceph library.

use std::path::{Path, PathBuf};

use super::arguments::ClusterOptions;
use super::failure::{EINVAL, Failure};
use crate::model::{Key, User, ini};
use crate::v1;

/// The ceph.conf that `rbd` would read; empty if there is none.
pub struct Conf {
    text: String,
    user: User,
}

impl Conf {
    pub fn read(options: &ClusterOptions) -> Result<Self, Failure> {
        let from_variable = std::env::var_os("CEPH_CONF").filter(|path| !path.is_empty());
        let contents = match options.conf.clone().or(from_variable.map(PathBuf::from)) {
            Some(path) => read("the Ceph configuration", &path)?,
            None => std::fs::read("/etc/ceph/ceph.conf").unwrap_or_default(),
        };
        Ok(Self {
            text: String::from_utf8_lossy(&contents).into_owned(),
            user: options.id.as_deref().unwrap_or("admin").parse()?,
        })
    }

    pub fn get(&self, option: &str) -> Option<&str> {
        ini::lookup(&self.text, &[&self.user.to_string(), "client", "global"], option)
    }
}

/// `None`, the sidecar's own cluster, only if nothing names any part of another.
pub fn choose(options: &ClusterOptions, conf: &Conf) -> Result<Option<v1::Cluster>, Failure> {
    let (ClusterOptions { monitors, id, key, keyfile, keyring, conf: conf_path }, user) =
        (options, &conf.user);
    let Some(monitors) = monitors.as_deref().or(conf.get("mon_host")) else {
        let names_another =
            id.is_some() || key.is_some() || [keyfile, keyring, conf_path].iter().any(|path| path.is_some());
        return if names_another {
            Err(Failure::new(EINVAL, "give -m too, or no credentials at all to use the sidecar's own"))
        } else {
            Ok(None)
        };
    };
    let key = match (key, keyfile.as_ref().or(keyring.as_ref())) {
        (Some(key), _) => key.parse()?,
        (None, Some(path)) => Key::from_file_contents(&read("the key file or keyring", path)?, user)?,
        (None, None) => Key::from_file_contents(&find_keyring(conf.get("keyring"), user)?, user)?,
    };
    Ok(Some(v1::Cluster {
        monitors: vec![monitors.to_owned()],
        user: user.to_string(),
        key: key.expose().to_owned(),
    }))
}

fn find_keyring(configured: Option<&str>, user: &User) -> Result<Vec<u8>, Failure> {
    let paths =
        configured.unwrap_or("/etc/ceph/$cluster.$name.keyring,/etc/ceph/$cluster.keyring,/etc/ceph/keyring");
    let paths =
        paths.replace("$cluster", "ceph").replace("$name", &user.to_string()).replace("$id", user.as_str());
    let found = paths.split(',').find_map(|path| std::fs::read(path.trim()).ok());
    found.ok_or_else(|| {
        Failure::new(EINVAL, format!("no keyring for {user} at {paths}; give --key, --keyfile or --keyring"))
    })
}

fn read(what: &str, path: &Path) -> Result<Vec<u8>, Failure> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    std::fs::read(path).map_err(|error| Failure::new(EINVAL, format!("cannot read {what}: {error}")))
}
