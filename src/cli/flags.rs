//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, FromArgMatches};

use super::{CommandError, Exit};
use crate::images::OwnCluster;
use crate::kubernetes::ContextOptions;
use crate::kubernetes::api::{ClientOptions, NamespacedName};
use crate::kubernetes::volumes::{LocatorOptions, MonitorMapping};
use crate::model::{Error, Monitors, Pool, User, hide_keys};

pub const DEFAULT_MAX_IMAGE_SIZE: &str = "64Ti";

#[derive(Args)]
#[command(next_help_heading = "Ceph (needed only where requests and StorageClasses carry no credentials)")]
pub struct CephFlags {
    /// Ceph's configuration [default: $CEPH_CONF, then Ceph's usual places]
    #[arg(long, env = "RBD_SIDECAR_CEPH_CONF", value_name = "FILE")]
    ceph_conf: Option<PathBuf>,
    /// Monitor addresses, in place of mon_host
    #[arg(long, env = "RBD_SIDECAR_MONITORS", value_name = "LIST")]
    monitors: Option<Monitors>,
    /// The cephx user
    #[arg(long, env = "RBD_SIDECAR_CEPH_USER", value_name = "ID", default_value = "admin")]
    ceph_user: User,
    /// The user's key, bare or in a keyring [default: the keyring in Ceph's configuration]
    #[arg(long, env = "RBD_SIDECAR_KEY_FILE", value_name = "FILE", hide_env_values = true)]
    key_file: Option<PathBuf>,
    /// How long one request to a monitor or an OSD may take
    #[arg(long, env = "RBD_SIDECAR_CEPH_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = at_least_a_second)]
    pub ceph_timeout: Duration,
}

impl CephFlags {
    pub fn replace_login(&mut self, monitors: Monitors, user: User, key_file: PathBuf) {
        (self.monitors, self.ceph_user, self.key_file) = (Some(monitors), user, Some(key_file));
    }

    pub fn own_cluster(&self) -> crate::model::Result<OwnCluster> {
        let cluster = OwnCluster {
            conf: self.ceph_conf.clone(),
            monitors: self.monitors.clone(),
            user: self.ceph_user.clone(),
            key_file: self.key_file.clone(),
        };
        cluster.check().map(|()| cluster)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct ApiFlags {
    /// [default: $KUBECONFIG, then ~/.kube/config, then the pod's service account]
    #[arg(long, env = "RBD_SIDECAR_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// API requests a second, with bursts of twice as many; 0 lifts the limit
    #[arg(long, env = "RBD_SIDECAR_KUBE_API_QPS", value_name = "N", default_value_t = 100)]
    kube_api_qps: u32,
    /// Where records are kept of what is deleted and may be re-created
    #[arg(long, env = "RBD_SIDECAR_STATE_NAMESPACE", value_name = "NAME", default_value = "rbd-sidecar", value_parser = object_name)]
    pub state_namespace: String,
}

impl ApiFlags {
    pub fn client(&self, context: Option<String>) -> ClientOptions {
        ClientOptions { kubeconfig: self.kubeconfig.clone(), context, qps: self.kube_api_qps }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesFlags {
    #[command(flatten)]
    api: ApiFlags,
    /// ceph-csi's ConfigMap of clusters, for static ceph-csi volumes and for `migrate`
    #[arg(long, env = "RBD_SIDECAR_CSI_CONFIG_MAP", value_name = "NAMESPACE/NAME")]
    pub csi_config_map: Option<NamespacedName>,
    /// Reach volumes that name one of the OLD monitors at the NEW ones, if those have this fsid
    #[arg(long, env = "RBD_SIDECAR_MONITOR_MAP", value_name = "OLD=NEW@FSID", value_delimiter = '|')]
    monitor_map: Vec<MonitorMapping>,
}

impl KubernetesFlags {
    pub fn options(self, dry_run: bool) -> ContextOptions {
        let Self { api, csi_config_map, monitor_map } = self;
        ContextOptions {
            client: api.client(None),
            state_namespace: api.state_namespace,
            locator: LocatorOptions { csi_config_map, monitor_map },
            dry_run,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

/// Flags of the server, for a command that does not take them. In a pod the variables are the server's own.
pub fn from_variables<T: Args + FromArgMatches>() -> Result<T, CommandError> {
    let matches = T::augment_args(clap::Command::new("rbd-sidecar")).try_get_matches_from([""]);
    let flags = matches.and_then(|matches| T::from_arg_matches(&matches));
    flags.map_err(|error| Exit::BadInput.because(hide_keys(&error.to_string())))
}

/// `kube/$UNSET` must not mean the pool itself.
pub fn pool_to_purge(text: &str) -> Result<Pool, Error> {
    let text = text.trim();
    if text.ends_with('/') { Err(Error::invalid("the namespace is empty")) } else { text.parse() }
}

/// It becomes part of a URL.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    NamespacedName::new("a", name)
        .is_valid()
        .then(|| name.into())
        .ok_or("a name has only letters, digits, dots and dashes")
}

/// `90s`, `1h 30m`, `7d`; up to ten years, so that adding one to a time cannot overflow.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration > Duration::from_secs(3650 * 24 * 3600) => Err("the limit is 3650d".into()),
        parsed => parsed.map_err(|error| format!("{error}; write a time like 30s, 15m or 7d")),
    }
}

pub fn at_least_a_second(text: &str) -> Result<Duration, String> {
    duration(text).and_then(|duration| {
        if duration.as_secs() == 0 { Err("the least is 1s".into()) } else { Ok(duration) }
    })
}
