//! Opens one connection to a cluster. Everything here blocks.

use std::net::ToSocketAddrs;
use std::time::Duration;

use super::probe::{self, Answering};
use crate::ceph::{Config, Errno, Rados};
use crate::images::ImageSettings;
use crate::images::own_cluster::RadosLogin;
use crate::model::{Credentials, Error, Host, Monitor, Monitors, Reason, Result, hide_keys};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon near monitors are asked again, as during their election.
const HUNT_INTERVAL: Duration = Duration::from_secs(1);
/// Logging in takes up to seven round trips. A greeting can take half of one, where a proxy is near.
const GREETINGS_PER_HANDSHAKE: u32 = 16;
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(30);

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

/// We have read these ourselves, and librados must not read the files that they name.
const LOGIN_OPTIONS: [&str; 5] = ["key", "keyfile", "keyring", "mon_host", "mon_host_override"];

/// Connects with the given credentials and nothing else, or else with the server's own.
pub fn connect(settings: &ImageSettings, credentials: Option<&Credentials>) -> Result<Rados> {
    let login = match credentials.cloned() {
        Some(Credentials { monitors, user, key }) => {
            RadosLogin { monitors, user, key: Ok(key), options: Vec::new() }
        }
        None => settings.own_cluster.login()?,
    };
    let mut config = configure(&login)?;
    let mut set = |option, value: &str| config.set(option, value).map_err(misconfigured);
    match &login.key {
        Ok(key) => set("keyring", "/dev/null").and(set("key", key.expose()))?,
        Err(_) => set("keyring", "")?,
    }
    let patience = settings.ceph_timeout.min(CONNECT_TIMEOUT);
    let Answering { monitors, greeting_time } = live_addresses(&login.monitors, patience)?;
    // librados starts again when either time is up, so a far monitor would never be reached.
    let handshake = (greeting_time * GREETINGS_PER_HANDSHAKE).min(LONGEST_HANDSHAKE);
    let seconds = |duration: Duration| duration.as_secs().max(1).to_string();
    set("mon_client_hunt_interval", &(HUNT_INTERVAL + handshake).as_secs_f64().to_string())?;
    set("client_mount_timeout", &seconds(patience + handshake))?;
    set("rados_mon_op_timeout", &seconds(settings.request_timeout()))?;
    set("rados_osd_op_timeout", &seconds(settings.request_timeout()))?;
    set("mon_host", &monitors.to_string())?;
    if login.options.iter().any(|(option, value)| option == "mon_host_override" && !value.is_empty()) {
        set("mon_host_override", &monitors.to_string())?;
    }
    config.connect().map_err(|errno| explain(errno, login))
}

fn configure(login: &RadosLogin) -> Result<Config> {
    let mut config = Config::new(login.user.as_str()).map_err(misconfigured)?;
    SILENCE.iter().try_for_each(|(option, value)| config.set(option, value)).map_err(misconfigured)?;
    let ours = SILENCE.iter().map(|it| it.0).chain(TUNING.iter().map(|it| it.0)).chain(LOGIN_OPTIONS);
    for (option, value) in login.options.iter().filter(|(option, _)| !ours.clone().any(|it| it == option)) {
        // Ceph too passes over an option that it does not know, or whose value it cannot parse.
        if let Err(errno) = config.set(option, value) {
            tracing::debug!(option = hide_keys(option), %errno, "librados does not take this option");
        }
    }
    for &(option, value, required) in TUNING {
        config
            .set(option, value)
            .or_else(|errno| if required { Err(misconfigured(errno)) } else { Ok(()) })?;
    }
    Ok(config)
}

/// The addresses behind one monitor; none if its name does not resolve.
pub fn resolve(monitor: &Monitor) -> Vec<Monitor> {
    let Host::Name(name) = &monitor.host else { return vec![monitor.clone()] };
    let found = (&**name, 0).to_socket_addrs().into_iter().flatten();
    found.map(|address| Monitor { host: Host::Ip(address.ip()), ..monitor.clone() }).collect()
}

/// Names are resolved here because Ceph's own lookup fails as a whole for one stale name.
fn live_addresses(monitors: &Monitors, patience: Duration) -> Result<Answering> {
    let addresses: Vec<_> = monitors.iter().flat_map(resolve).collect();
    let probing = probe::answering(addresses.into_iter(), patience);
    tokio::runtime::Handle::current().block_on(probing).map_err(|error| {
        let message =
            format!("cannot reach monitors {monitors}: {error}; check the addresses and the network");
        Error::new(Reason::ClusterUnreachable, message).with("monitors", monitors)
    })
}

fn explain(errno: Errno, RadosLogin { monitors, user, key, .. }: RadosLogin) -> Error {
    if let (Err(missing), libc::EPERM | libc::EACCES | libc::EOPNOTSUPP | libc::ENOENT) = (key, errno.0) {
        return missing.with("monitors", monitors).with("errno", errno.0);
    }
    let (reason, message) = match errno.0 {
        libc::EPERM | libc::EACCES | libc::EOPNOTSUPP => (
            Reason::CephAuthFailed,
            format!(
                "monitors {monitors} refused {user}; check the user, its key and its caps with `ceph auth get`"
            ),
        ),
        libc::ENOENT => (
            Reason::ClusterNotConfigured,
            "librados cannot find a file that ceph.conf names, such as its monmap".into(),
        ),
        libc::EINVAL | libc::EIO => (
            Reason::CephAuthFailed,
            format!(
                "librados cannot use the key of {user} ({errno}); its key type may need a newer librados"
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

fn misconfigured(errno: Errno) -> Error {
    Error::new(Reason::Internal, format!("cannot configure librados: {errno}"))
}
