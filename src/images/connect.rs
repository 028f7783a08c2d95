//! Opens one connection to a cluster. Everything here blocks.

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{ImageSettings, probe};
use crate::ceph::{Config, Errno, Rados};
use crate::model::{Credentials, Error, Host, Key, Monitor, Monitors, Reason, Result, User};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Ceph's log prints keys that it cannot parse, and good ones at high levels, so it stays off.
const SILENCE: [(&str, &str); 8] = [
    ("log_to_stderr", "false"),
    ("err_to_stderr", "false"),
    ("log_to_file", "false"),
    ("log_file", ""),
    ("log_to_syslog", "false"),
    ("err_to_syslog", "false"),
    ("log_to_graylog", "false"),
    ("err_to_graylog", "false"),
];

/// Options that some releases lack are marked `false`.
const TUNING: &[(&str, &str, bool)] = &[
    ("log_to_journald", "false", false),
    ("err_to_journald", "false", false),
    // It would hand the key to whoever can open it.
    ("admin_socket", "", true),
    // Ask every address at once, so that a monitor out of quorum costs no time.
    ("mon_client_hunt_parallel", "16", true),
    ("mon_client_hunt_interval", "1", true),
    // Otherwise one slow OSD makes a resize mark the object map invalid, and report success.
    ("rbd_invalidate_object_map_on_timeout", "false", false),
    // We move no data: caches would only cost time and memory.
    ("rbd_cache", "false", true),
    ("rbd_plugins", "", false),
    ("rbd_io_scheduler", "none", false),
    ("ms_async_op_threads", "1", true),
    // Nor is there data to throttle, or anyone to read counters and the log kept in memory.
    ("objecter_inflight_ops", "0", false),
    ("objecter_inflight_op_bytes", "0", false),
    ("ms_dispatch_throttle_bytes", "0", false),
    ("perf", "false", false),
    ("debug_rbd", "0/0", false),
    ("debug_rados", "0/0", false),
    ("debug_objecter", "0/0", false),
];

/// Where the server finds its own cluster. Files are read at each connect, so a new key needs no restart.
#[derive(Debug, Clone)]
pub struct OwnCluster {
    pub conf: Option<PathBuf>,
    pub monitors: Option<Monitors>,
    pub user: User,
    pub key_file: Option<PathBuf>,
}

impl OwnCluster {
    /// Finds mistakes in the flags' files without contacting the cluster.
    pub fn check(&self) -> Result<()> {
        self.read_conf()?;
        self.key_file.iter().try_for_each(|path| self.read_key(path).map(drop))
    }

    pub fn monitors(&self) -> Result<Monitors> {
        self.monitors_in(&self.read_conf()?)
    }

    fn monitors_in(&self, config: &Config) -> Result<Monitors> {
        if let Some(monitors) = &self.monitors {
            return Ok(monitors.clone());
        }
        match config.get("mon_host").map_err(misconfigured)?.trim() {
            "" => Err(not_configured(
                "this server has no cluster of its own: give it --monitors or a ceph.conf with mon_host, \
                 or name the cluster in the request",
            )),
            list => list.parse().map_err(|error| not_configured(format!("mon_host in ceph.conf: {error}"))),
        }
    }

    fn read_conf(&self) -> Result<Config> {
        let mut config = silent_config(&self.user)?;
        let named = self
            .conf
            .clone()
            .or_else(|| std::env::var_os("CEPH_CONF").filter(|v| !v.is_empty()).map(Into::into));
        match (config.read_file(self.conf.as_deref()), named) {
            (Ok(()), _) | (Err(Errno::NOT_FOUND), None) => Ok(config),
            (Err(errno), path) => {
                let path = path.unwrap_or_else(|| "ceph.conf".into());
                Err(not_configured(format!("cannot read the Ceph configuration {}: {errno}", path.display())))
            }
        }
    }

    fn read_key(&self, path: &Path) -> Result<Key> {
        let name = path.to_string_lossy();
        if name.parse::<Key>().is_ok() {
            return Err(not_configured("--key-file takes the path of a file, not the key itself"));
        }
        let contents =
            std::fs::read(path).map_err(|error| not_configured(format!("--key-file {name}: {error}")))?;
        Key::from_file_contents(&contents, &self.user)
            .map_err(|error| not_configured(format!("--key-file {name}: {error}")))
    }
}

/// Connects with the given credentials and nothing else, or else with the server's own.
pub fn connect(settings: &ImageSettings, credentials: Option<&Credentials>) -> Result<Rados> {
    let own = &settings.own_cluster;
    let (mut config, monitors, user, key) = match credentials {
        Some(given) => {
            (silent_config(&given.user)?, given.monitors.clone(), &given.user, Some(given.key.clone()))
        }
        None => {
            let config = own.read_conf()?;
            let monitors = own.monitors_in(&config)?;
            (config, monitors, &own.user, own.key_file.as_deref().map(|path| own.read_key(path)).transpose()?)
        }
    };
    for &(option, value, required) in TUNING {
        config
            .set(option, value)
            .or_else(|errno| if required { Err(misconfigured(errno)) } else { Ok(()) })?;
    }
    let mut set = |option, value: &str| config.set(option, value).map_err(misconfigured);
    if let Some(key) = key {
        set("keyring", "/dev/null")?;
        set("keyfile", "")?;
        set("key", key.expose())?;
    }
    let seconds = |duration: Duration| duration.as_secs().max(1).to_string();
    let patience = settings.ceph_timeout.min(CONNECT_TIMEOUT);
    set("client_mount_timeout", &seconds(patience))?;
    set("rados_mon_op_timeout", &seconds(settings.request_timeout()))?;
    set("rados_osd_op_timeout", &seconds(settings.request_timeout()))?;
    set("mon_host", &live_addresses(&monitors, patience)?.to_string())?;
    config.connect().map_err(|errno| explain(errno, &monitors, user))
}

/// The addresses behind one monitor; none if its name does not resolve.
pub fn resolve(monitor: &Monitor) -> Vec<Monitor> {
    let Host::Name(name) = &monitor.host else { return vec![monitor.clone()] };
    let found = (&**name, 0).to_socket_addrs().into_iter().flatten();
    found.map(|address| Monitor { host: Host::Ip(address.ip()), ..monitor.clone() }).collect()
}

/// Names are resolved here because Ceph's own lookup fails as a whole for one stale name.
fn live_addresses(monitors: &Monitors, patience: Duration) -> Result<Monitors> {
    let addresses: Vec<_> = monitors.iter().flat_map(resolve).collect();
    let probing = probe::answering(addresses.into_iter(), patience);
    tokio::runtime::Handle::current().block_on(probing).map_err(|error| {
        let message =
            format!("cannot reach monitors {monitors}: {error}; check the addresses and the network");
        Error::new(Reason::ClusterUnreachable, message).with("monitors", monitors)
    })
}

fn silent_config(user: &User) -> Result<Config> {
    let mut config = Config::new(user.as_str()).map_err(misconfigured)?;
    SILENCE.iter().try_for_each(|(option, value)| config.set(option, value)).map_err(misconfigured)?;
    Ok(config)
}

fn explain(errno: Errno, monitors: &Monitors, user: &User) -> Error {
    let (reason, message) = match errno.0 {
        libc::EPERM | libc::EACCES | libc::EOPNOTSUPP => (
            Reason::CephAuthFailed,
            format!(
                "monitors {monitors} refused {user}; check the user, its key and its caps with `ceph auth get`"
            ),
        ),
        libc::ENOENT => (
            Reason::ClusterNotConfigured,
            format!("no key was found for {user}; give the server --key-file, or a keyring in ceph.conf"),
        ),
        libc::EINVAL | libc::EIO => (
            Reason::CephAuthFailed,
            format!(
                "librados cannot use the key of {user} ({errno}); the keyring is malformed, or its key type needs a newer librados"
            ),
        ),
        _ => (
            Reason::ClusterUnreachable,
            format!(
                "monitors {monitors} answer but do not let us in ({errno}); check that they have a quorum"
            ),
        ),
    };
    Error::new(reason, message).with("monitors", monitors).with("errno", errno.0)
}

fn not_configured(message: impl Into<String>) -> Error {
    Error::new(Reason::ClusterNotConfigured, message)
}

fn misconfigured(errno: Errno) -> Error {
    Error::new(Reason::Internal, format!("cannot configure librados: {errno}"))
}
