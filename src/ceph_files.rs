//! Finds ceph.conf and the key where `rbd` would, for the server and the shim alike. What they mean is
//! for `model` to say.

use std::io::ErrorKind;
use std::path::Path;

use crate::model::{CephConf, ConfReader, Error, Key, Result, User};

pub const DEFAULT_CLUSTER: &str = "ceph";
const DEFAULT_FILES: &str = "/etc/ceph/$cluster.conf,$home/.ceph/$cluster.conf,$cluster.conf";
const DEFAULT_KEYRINGS: &str =
    "/etc/ceph/$cluster.$name.keyring,/etc/ceph/$cluster.keyring,/etc/ceph/keyring,/etc/ceph/keyring.bin";

pub struct Configuration {
    /// Empty if no file could be read.
    pub conf: CephConf,
    /// A file that may exist but could not be read, and why. `rbd` passes over such a file too.
    pub unreadable: Option<String>,
}

impl Configuration {
    /// The arguments are those of `rbd`'s `--id`, `--conf` and `--cluster`.
    pub fn find(user: User, given: Option<&str>, cluster: Option<&str>) -> Result<Self> {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let mut identity = ConfReader {
            cluster: cluster.unwrap_or(DEFAULT_CLUSTER).into(),
            user,
            home: variable("HOME").unwrap_or_default(),
            host: host.split(['.', '\n']).next().unwrap_or_default().into(),
        };
        let named = given.map(String::from).or_else(|| variable("CEPH_CONF"));
        let files = identity.expand(named.as_deref().unwrap_or(DEFAULT_FILES))?;
        let mut unreadable = None;
        for file in files.split([',', ';']).filter(|file| !file.is_empty()) {
            match std::fs::read(file) {
                Ok(contents) => {
                    if given.is_some() && cluster.is_none() {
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
            return Err(Error::invalid(format!("cannot read the Ceph configuration {cause}")));
        }
        Ok(Self { conf: CephConf::empty(identity), unreadable })
    }
}

/// `--conf backup.conf` makes `$cluster` mean `backup`. The same file in CEPH_CONF does not.
fn cluster_name_of(file: &str) -> &str {
    let name = Path::new(file).file_name().and_then(|name| name.to_str()?.strip_suffix(".conf"));
    name.unwrap_or(DEFAULT_CLUSTER)
}

/// In Ceph a key outranks a key file and that a keyring, wherever each of them is set. `keyrings` is
/// `rbd`'s `--keyring`.
pub fn find_key(conf: &CephConf, keyrings: Option<&str>) -> Result<Key> {
    let user = &conf.identity.user;
    if let Some(key) = conf.get("key", str::parse)? {
        return Ok(key);
    }
    if let Some(key) = conf.get("keyfile", |path| read_key(path.as_ref(), user))? {
        return Ok(key);
    }
    if let Some(list) = keyrings.map(String::from).or_else(|| variable("CEPH_KEYRING")) {
        return search_keyrings(&conf.expand(&list)?, user);
    }
    match conf.get("keyring", |list| search_keyrings(list, user))? {
        Some(key) => Ok(key),
        None => search_keyrings(&conf.expand(DEFAULT_KEYRINGS)?, user),
    }
}

/// The keyring that is read when nothing names one, if it is there.
pub fn default_keyring(conf: &CephConf) -> Result<Option<String>> {
    Ok(first_present(&conf.expand(DEFAULT_KEYRINGS)?).map(String::from))
}

/// Only the first keyring of the list that is there is read.
fn search_keyrings(list: &str, user: &User) -> Result<Key> {
    let missing = || Error::invalid(format!("no keyring for {user} at {list}"));
    read_key(first_present(list).ok_or_else(missing)?.as_ref(), user)
}

/// The first file of a list that exists, or may exist behind a folder that cannot be entered.
fn first_present(list: &str) -> Option<&str> {
    let is_present =
        |path: &&str| *path == "-" || !std::fs::metadata(path).is_err_and(|error| is_absent(&error));
    // Ceph also ends a name at a space, but people mean the space in a path that has one.
    let names = list.split([',', ';']).map(str::trim);
    names.flat_map(|name| std::iter::once(name).chain(name.split_whitespace())).find(is_present)
}

/// A bare key or a keyring. `-` is the standard input.
pub fn read_key(path: &Path, user: &User) -> Result<Key> {
    let path = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let contents = std::fs::read(path).map_err(|error| {
        Error::invalid(format!("cannot read the key file or keyring {}: {error}", path.display()))
    })?;
    Key::from_file_contents(&contents, user).map_err(|error| error.about(path.display()))
}

fn is_absent(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// A variable that is not UTF-8 is still set, so it must not pass for a missing one.
pub fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}
