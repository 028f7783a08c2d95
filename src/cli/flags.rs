//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Args, FromArgMatches};

use super::error::{CommandError, Exit};
use crate::images::{OwnCluster, Policy, USUAL_TRASH_PERIOD};
use crate::kubernetes::ContextOptions;
use crate::kubernetes::api::{ClientOptions, NamespacedName};
use crate::kubernetes::fullness::{Prometheus, PrometheusOptions};
use crate::kubernetes::locate::{LocatorOptions, MonitorMapping};
use crate::model::size::Size;
use crate::model::{Error, Monitors, Pool, PoolName, User, hide_keys};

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
    pub fn own_cluster(&self) -> OwnCluster {
        OwnCluster {
            conf: self.ceph_conf.clone(),
            monitors: self.monitors.clone(),
            user: self.ceph_user.clone(),
            key_file: self.key_file.clone(),
            key: None,
        }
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
    state_namespace: String,
}

impl ApiFlags {
    /// `context` is the kubeconfig's.
    pub fn options(&self, context: Option<String>, dry_run: bool) -> ContextOptions {
        ContextOptions {
            client: ClientOptions { kubeconfig: self.kubeconfig.clone(), context, qps: self.kube_api_qps },
            state_namespace: self.state_namespace.clone(),
            locator: LocatorOptions::default(),
            dry_run,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesFlags {
    #[command(flatten)]
    api: ApiFlags,
    /// ceph-csi's ConfigMap of clusters [default: none for `serve`; a command finds it through the classes]
    #[arg(long, env = "RBD_SIDECAR_CSI_CONFIG_MAP", value_name = "NAMESPACE/NAME")]
    pub csi_config_map: Option<NamespacedName>,
    /// Reach volumes that name one of the OLD monitors at the NEW ones, if those have this fsid
    #[arg(long, env = "RBD_SIDECAR_MONITOR_MAP", value_name = "OLD=NEW@FSID", value_delimiter = '|')]
    monitor_map: Vec<MonitorMapping>,
}

impl KubernetesFlags {
    pub fn options(self, context: Option<String>, dry_run: bool) -> ContextOptions {
        let Self { api, csi_config_map, monitor_map } = self;
        ContextOptions {
            locator: LocatorOptions { csi_config_map, monitor_map, ..LocatorOptions::default() },
            ..api.options(context, dry_run)
        }
    }
}

#[derive(Args)]
pub struct PrometheusFlags {
    /// The CA that signed the certificate of Prometheus, in PEM
    #[arg(long, env = "RBD_SIDECAR_PROMETHEUS_CA", value_name = "FILE")]
    prometheus_ca: Option<PathBuf>,
    /// A bearer token for it
    #[arg(long, env = "RBD_SIDECAR_PROMETHEUS_TOKEN_FILE", value_name = "FILE", hide_env_values = true)]
    prometheus_token_file: Option<PathBuf>,
    /// Read only series with this label, where it has several clusters; repeatable
    #[arg(long, env = "RBD_SIDECAR_PROMETHEUS_LABEL", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = label)]
    prometheus_label: Vec<(String, String)>,
}

impl PrometheusFlags {
    pub fn connect(self, url: http::Uri) -> Result<Prometheus, CommandError> {
        // The error would have the path in it, where people sometimes paste the token itself.
        if self.prometheus_token_file.as_ref().is_some_and(|path| !path.is_file()) {
            return Err(Exit::BadInput.because("--prometheus-token-file names no file"));
        }
        let options = PrometheusOptions {
            url,
            ca: self.prometheus_ca,
            token_file: self.prometheus_token_file,
            labels: self.prometheus_label,
        };
        Prometheus::new(options).map_err(|error| Exit::BadInput.because(error))
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let pair = text.split_once('=').map(|(name, value)| (name.trim(), value.trim().trim_matches('"')));
    pair.filter(|(name, _)| is_name(name))
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as NAME=VALUE")
}

pub fn web_address(text: &str) -> Result<http::Uri, &'static str> {
    let url = text.trim().trim_end_matches('/').trim_end_matches("/api/v1/query").parse::<http::Uri>().ok();
    let is_plain = |url: &http::Uri| {
        url.query().is_none() && url.authority().is_some_and(|host| !host.as_str().contains('@'))
    };
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && is_plain(url))
        .ok_or("write it like http://prometheus.monitoring:9090, with no password and no query")
}

#[derive(Args)]
pub struct CsiInstanceFlag {
    /// ceph-csi's --instanceid
    #[arg(long, value_name = "ID", default_value = "default", value_parser = NonEmptyStringValueParser::new())]
    pub csi_instance: String,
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

#[derive(Args)]
#[command(next_help_heading = "Safety")]
pub struct SafetyFlags {
    /// Refuse every change
    #[arg(long, env = "RBD_SIDECAR_READ_ONLY", value_parser = BoolishValueParser::new())]
    pub read_only: bool,
    /// Refuse other pools and data pools; repeatable
    #[arg(long, env = "RBD_SIDECAR_ALLOW_POOL", value_name = "POOL", value_delimiter = ',', value_parser = listed::<PoolName>)]
    pub allow_pool: Vec<PoolName>,
    /// Refuse larger sizes as mistyped
    #[arg(long, env = "RBD_SIDECAR_MAX_IMAGE_SIZE", value_name = "SIZE", default_value = DEFAULT_MAX_IMAGE_SIZE)]
    pub max_image_size: Size,
    /// Let librbd break the lock of an owner that does not answer, which blocklists that client
    #[arg(long, env = "RBD_SIDECAR_ALLOW_LOCK_BREAK", value_parser = BoolishValueParser::new())]
    pub allow_lock_break: bool,
    /// Keep deleted images in the trash this long, unless a request says otherwise [default: 7d with a controller, else 0s]
    #[arg(long, env = "RBD_SIDECAR_TRASH_PERIOD", value_name = "TIME", value_parser = duration)]
    pub trash_period: Option<Duration>,
    /// Also purge what other sidecars have trashed here, with the server's own credentials; repeatable
    #[arg(long, env = "RBD_SIDECAR_PURGE_POOL", value_name = "POOL[/NAMESPACE]", value_delimiter = ',', value_parser = pool_to_purge)]
    pub purge_pool: Vec<Pool>,
    /// How often to look for expired trash and safety snapshots
    #[arg(long, env = "RBD_SIDECAR_PURGE_INTERVAL", value_name = "TIME", default_value = "10m", value_parser = at_least_a_second)]
    pub purge_interval: Duration,
}

impl SafetyFlags {
    pub fn policy(&self, uses_trash: bool) -> Policy {
        let default_period = if uses_trash { USUAL_TRASH_PERIOD } else { Duration::ZERO };
        Policy {
            read_only: self.read_only,
            allowed_pools: self.allow_pool.clone(),
            max_image_size: self.max_image_size,
            allow_lock_break: self.allow_lock_break,
            trash_period: self.trash_period.unwrap_or(default_period),
        }
    }
}

/// People put spaces after commas.
fn listed<T: std::str::FromStr>(text: &str) -> Result<T, T::Err> {
    text.trim().parse()
}
