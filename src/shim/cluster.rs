//! Finds the monitors and the key that `rbd` would use, as far as that takes no Ceph library.

use super::arguments::ClusterOptions;
use super::error::{EINVAL, ShimError};
use crate::ceph_files::{self, Configuration, default_keyring, read_key, variable};
use crate::model::{CephConf, Error, Key};
use crate::v1;

/// `None`, the sidecar's own cluster, only if nothing names any part of another.
pub fn choose(
    options: &ClusterOptions,
    configuration: &Configuration,
) -> Result<Option<v1::Cluster>, ShimError> {
    let conf = &configuration.conf;
    conf.refuse_monitor_map()?;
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
    Ok(conf
        .first_cluster_setting()
        .or_else(|| unreadable.as_ref().map(|cause| format!("the unreadable {cause}")))
        .or_else(|| given.iter().find(|(_, is_given)| *is_given).map(|(sign, _)| sign.to_string()))
        .or(default_keyring(conf)?))
}

fn find_key(options: &ClusterOptions, conf: &CephConf) -> Result<Key, Error> {
    match (&options.key, &options.keyfile) {
        (Some(key), _) => key.parse(),
        (None, Some(path)) => read_key(path, &conf.identity.user),
        (None, None) => ceph_files::find_key(conf, options.keyring.as_deref())
            .map_err(|error| Error::invalid(format!("{error}; mend that, or give --key or --keyfile"))),
    }
}
