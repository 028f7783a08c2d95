//! Finds the ceph.conf that `rbd` would read.

use std::io::ErrorKind;
use std::path::Path;

use super::arguments::ClusterOptions;
use super::error::{EINVAL, ShimError};
use super::variable;
use crate::model::{CephConf, Identity};

const DEFAULT_CLUSTER: &str = "ceph";
const DEFAULT_FILES: &str = "/etc/ceph/$cluster.conf,$home/.ceph/$cluster.conf,$cluster.conf";

pub struct Configuration {
    /// Empty if no file could be read.
    pub conf: CephConf,
    /// A file that may exist but could not be read, and why. `rbd` passes over such a file too.
    pub unreadable: Option<String>,
}

impl Configuration {
    pub fn find(options: &ClusterOptions) -> Result<Self, ShimError> {
        let mut identity = Identity {
            cluster: options.cluster_name.clone().unwrap_or_else(|| DEFAULT_CLUSTER.into()),
            user: options.id.as_deref().unwrap_or("admin").parse()?,
            home: variable("HOME").unwrap_or_default(),
        };
        let named = options.conf.clone().or_else(|| variable("CEPH_CONF"));
        let files = identity.expand(named.as_deref().unwrap_or(DEFAULT_FILES))?;
        let mut unreadable = None;
        for file in files.split([',', ';']).filter(|file| !file.is_empty()) {
            match std::fs::read(file) {
                Ok(contents) => {
                    if options.conf.is_some() && options.cluster_name.is_none() {
                        identity.cluster = cluster_name_of(file).into();
                    }
                    return Ok(Self { conf: CephConf::parse(file, &contents, identity)?, unreadable });
                }
                Err(error) if is_absent(&error) => {}
                Err(error) => unreadable = Some(format!("{file}: {error}")),
            }
        }
        if named.is_some_and(|list| !list.is_empty()) {
            let cause = unreadable.unwrap_or_else(|| format!("{files}: no such file"));
            return Err(ShimError::new(EINVAL, format!("cannot read the Ceph configuration {cause}")));
        }
        Ok(Self { conf: CephConf::empty(identity), unreadable })
    }
}

pub fn is_absent(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// `--conf backup.conf` makes `$cluster` mean `backup`. The same file in CEPH_CONF does not.
fn cluster_name_of(file: &str) -> &str {
    let name = Path::new(file).file_name().and_then(|name| name.to_str()?.strip_suffix(".conf"));
    name.unwrap_or(DEFAULT_CLUSTER)
}
