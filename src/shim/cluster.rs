//! Finds the monitors and the key that `rbd` would use, as far as that takes no Ceph library.

use std::path::Path;

use super::arguments::ClusterOptions;
use super::conf::{Configuration, is_absent};
use super::error::{EINVAL, ShimError};
use super::variable;
use crate::model::{CephConf, Error, Key, User};
use crate::v1;

const DEFAULT_KEYRINGS: &str =
    "/etc/ceph/$cluster.$name.keyring,/etc/ceph/$cluster.keyring,/etc/ceph/keyring,/etc/ceph/keyring.bin";

/// `None`, the sidecar's own cluster, only if nothing names any part of another.
pub fn choose(
    options: &ClusterOptions,
    configuration: &Configuration,
) -> Result<Option<v1::Cluster>, ShimError> {
    let conf = &configuration.conf;
    let given = options.monitors.as_deref().map(str::parse).transpose()?;
    if let Some(monitors) = conf.monitors(given)? {
        return Ok(Some(v1::Cluster {
            monitors: vec![monitors.to_string()],
            user: conf.identity.user.to_string(),
            key: find_key(options, conf)?.expose().to_owned(),
        }));
    }
    match sign_of_another_cluster(options, configuration)? {
        None => Ok(None),
        Some(sign) => Err(ShimError::new(
            EINVAL,
            format!(
                "no monitors are named, and the sidecar's own cluster is not assumed because of {sign}; \
                 give -m too, or set mon_host in ceph.conf"
            ),
        )),
    }
}

/// Anything that shows that the caller has a cluster in mind. `rbd` might find its monitors in DNS.
fn sign_of_another_cluster(
    options: &ClusterOptions,
    configuration: &Configuration,
) -> Result<Option<String>, Error> {
    let Configuration { conf, unreadable } = configuration;
    let given = [
        ("the user's name", options.id.is_some()),
        ("--key", options.key.is_some()),
        ("--keyfile", options.keyfile.is_some()),
        ("--keyring", options.keyring.is_some()),
        ("--conf", options.conf.is_some()),
        ("--cluster", options.cluster_name.is_some()),
        ("CEPH_KEYRING", variable("CEPH_KEYRING").is_some()),
        ("the empty CEPH_CONF", variable("CEPH_CONF").is_some_and(|list| list.is_empty())),
    ];
    let keyrings = conf.identity.expand(DEFAULT_KEYRINGS)?;
    Ok(conf
        .first_cluster_setting()
        .or_else(|| unreadable.as_ref().map(|cause| format!("the unreadable {cause}")))
        .or_else(|| given.iter().find(|(_, is_given)| *is_given).map(|(sign, _)| sign.to_string()))
        .or_else(|| first_present(&keyrings).map(String::from)))
}

/// In Ceph a key outranks a key file and that a keyring, wherever each of them is set.
fn find_key(options: &ClusterOptions, conf: &CephConf) -> Result<Key, Error> {
    let user = &conf.identity.user;
    if let Some(key) = &options.key {
        return key.parse();
    }
    if let Some(path) = &options.keyfile {
        return read_key(path, user);
    }
    if let Some(key) = conf.get("key", str::parse)? {
        return Ok(key);
    }
    if let Some(key) = conf.get("keyfile", |path| read_key(path.as_ref(), user))? {
        return Ok(key);
    }
    if let Some(list) = options.keyring.clone().or_else(|| variable("CEPH_KEYRING")) {
        return search_keyrings(&conf.identity.expand(&list)?, user);
    }
    match conf.get("keyring", |list| search_keyrings(list, user))? {
        Some(key) => Ok(key),
        None => search_keyrings(&conf.identity.expand(DEFAULT_KEYRINGS)?, user),
    }
}

/// Only the first keyring of the list that is there is read.
fn search_keyrings(list: &str, user: &User) -> Result<Key, Error> {
    match first_present(list) {
        Some(path) => read_key(path.as_ref(), user),
        None => Err(Error::invalid(format!(
            "no keyring for {user} at {list}; give --key, --keyfile or --keyring"
        ))),
    }
}

/// The first file of a list that exists, or may exist behind a folder that cannot be entered.
fn first_present(list: &str) -> Option<&str> {
    let is_present =
        |path: &&str| *path == "-" || !std::fs::metadata(path).is_err_and(|error| is_absent(&error));
    list.split([',', ';']).map(str::trim).find(is_present)
}

fn read_key(path: &Path, user: &User) -> Result<Key, Error> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let contents = std::fs::read(path).map_err(|error| {
        Error::invalid(format!("cannot read the key file or keyring {}: {error}", path.display()))
    })?;
    Key::from_file_contents(&contents, user).map_err(|error| error.about(path.display()))
}
