use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{ArgGroup, Args};

use crate::cli::flags::{
    CephFlags, KubernetesFlags, PrometheusFlags, SafetyFlags, at_least_a_second, duration, web_address,
};
use crate::client::DEFAULT_ENDPOINT;
use crate::model::Address;
use crate::telemetry::logs;

#[derive(Args)]
pub struct ServeFlags {
    #[command(flatten)]
    pub listening: ListenFlags,
    #[command(flatten)]
    pub ceph: CephFlags,
    #[command(flatten)]
    pub safety: SafetyFlags,
    #[command(flatten)]
    pub limits: LimitFlags,
    #[command(flatten)]
    pub controllers: ControllerFlags,
    #[command(flatten)]
    pub kubernetes: KubernetesFlags,
    /// error, warn, info, debug or trace
    #[arg(
        long,
        env = "RBD_SIDECAR_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info",
        help_heading = "Logs"
    )]
    pub log_level: tracing::Level,
    #[arg(
        long,
        env = "RBD_SIDECAR_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        help_heading = "Logs"
    )]
    pub log_format: logs::Format,
}

#[derive(Args)]
#[command(next_help_heading = "Listening")]
#[command(group = ArgGroup::new("tls").args(TLS_FLAGS).multiple(true).requires_all(TLS_FLAGS))]
pub struct ListenFlags {
    /// unix://PATH or HOST:PORT; repeatable. TCP needs mutual TLS or --insecure
    #[arg(long, env = "RBD_SIDECAR_LISTEN", value_name = "ADDRESS", value_delimiter = ',', default_value = DEFAULT_ENDPOINT)]
    pub listen: Vec<Address>,
    /// Permissions of Unix sockets, in octal
    #[arg(long, env = "RBD_SIDECAR_SOCKET_MODE", value_name = "MODE", default_value = "0600", value_parser = mode)]
    pub socket_mode: u32,
    /// Serve plain TCP: whoever can reach the port can delete images
    #[arg(long, env = "RBD_SIDECAR_INSECURE", value_parser = BoolishValueParser::new())]
    pub insecure: bool,
    /// The server's certificate chain, in PEM; reloaded when it changes
    #[arg(long, env = "RBD_SIDECAR_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, env = "RBD_SIDECAR_TLS_KEY", value_name = "FILE", hide_env_values = true)]
    pub tls_key: Option<PathBuf>,
    /// The CA that signs clients' certificates; use one that signs nothing else
    #[arg(long, env = "RBD_SIDECAR_TLS_CLIENT_CA", value_name = "FILE")]
    pub tls_client_ca: Option<PathBuf>,
    /// Serve only certificates with this common name, DNS name or URI; repeatable
    #[arg(long, env = "RBD_SIDECAR_ALLOW_CLIENT", value_name = "NAME", value_delimiter = ',', value_parser = trimmed, requires = "tls")]
    pub allow_client: Vec<String>,
    /// Serve certificates with this name too, but refuse them every change; repeatable
    #[arg(long, env = "RBD_SIDECAR_READ_ONLY_CLIENT", value_name = "NAME", value_delimiter = ',', value_parser = trimmed, requires = "tls")]
    pub read_only_client: Vec<String>,
    /// Where to serve /metrics, /livez and /readyz [default: 127.0.0.1:9928]
    #[arg(long, env = "RBD_SIDECAR_HTTP_LISTEN", value_name = "HOST:PORT")]
    pub http_listen: Option<Address>,
    /// Copy rbd-shim, from beside this program, to DIR/rbd
    #[arg(long, env = "RBD_SIDECAR_INSTALL_SHIM", value_name = "DIR")]
    pub install_shim: Option<PathBuf>,
}

const TLS_FLAGS: [&str; 3] = ["tls_cert", "tls_key", "tls_client_ca"];

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// The deadline of calls that bring none
    #[arg(long, env = "RBD_SIDECAR_DEFAULT_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = at_least_a_second)]
    pub default_timeout: Duration,
    /// How long an image stays leased after a sidecar dies while changing it
    #[arg(long, env = "RBD_SIDECAR_LOCK_LEASE", value_name = "TIME", default_value = "15s", value_parser = at_least_a_second)]
    pub lock_lease: Duration,
    /// Close a Ceph connection that has been unused this long
    #[arg(long, env = "RBD_SIDECAR_IDLE_TIMEOUT", value_name = "TIME", default_value = "10m", value_parser = at_least_a_second)]
    pub idle_timeout: Duration,
    /// Ceph connections: one for each set of monitors, user and key in use
    #[arg(long, env = "RBD_SIDECAR_MAX_CONNECTIONS", value_name = "N", default_value_t = 16, value_parser = RangedU64ValueParser::<usize>::new().range(1..=128))]
    pub max_connections: usize,
    /// How long calls may take to finish after SIGTERM; keep it below the pod's grace period
    #[arg(long, env = "RBD_SIDECAR_GRACE_PERIOD", value_name = "TIME", default_value = "25s", value_parser = duration)]
    pub grace_period: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Controllers")]
pub struct ControllerFlags {
    /// Grow the volumes of claims that ask for more
    #[arg(long, env = "RBD_SIDECAR_WATCH_CLAIMS", value_parser = BoolishValueParser::new())]
    pub watch_claims: bool,
    /// How often to look for images that are too small, unfinished or in the trash
    #[arg(long, env = "RBD_SIDECAR_SIZE_CHECK_INTERVAL", value_name = "TIME", default_value = "20m", value_parser = at_least_a_second)]
    pub size_check_interval: Duration,
    /// Provision and delete the volumes of classes with this provisioner, such as ceph.com/rbd
    #[arg(long, env = "RBD_SIDECAR_PROVISIONER", value_name = "NAME", value_parser = provisioner)]
    pub provisioner: Option<String>,
    /// Give ceph-csi's volumes with the policy Delete the trash period, so that `undelete` can bring them back
    #[arg(long, env = "RBD_SIDECAR_HOLD_DELETES", value_parser = BoolishValueParser::new())]
    pub hold_deletes: bool,
    /// Export the size and the allocated bytes of each claim, and the room in each pool
    #[arg(long, env = "RBD_SIDECAR_CLAIM_METRICS", value_parser = BoolishValueParser::new())]
    pub claim_metrics: bool,
    /// The requests a second that measuring for those sends to the OSDs, on average
    #[arg(long, env = "RBD_SIDECAR_CLAIM_METRICS_BUDGET", value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub claim_metrics_budget: u32,
    /// Grow annotated claims before they fill, with kubelet's figures from this Prometheus
    #[arg(long, env = "RBD_SIDECAR_AUTOGROW", value_name = "URL", value_parser = web_address)]
    pub autogrow: Option<http::Uri>,
    /// How often to read the figures
    #[arg(long, env = "RBD_SIDECAR_AUTOGROW_INTERVAL", value_name = "TIME", default_value = "30s", value_parser = at_least_a_second)]
    pub autogrow_interval: Duration,
    #[command(flatten)]
    pub prometheus: PrometheusFlags,
    /// Serve only this class; repeatable
    #[arg(long, env = "RBD_SIDECAR_STORAGE_CLASS", value_name = "NAME", value_delimiter = ',', value_parser = trimmed)]
    pub storage_class: Vec<String>,
    /// Log what the controllers would do, and let them write nothing
    #[arg(long, env = "RBD_SIDECAR_DRY_RUN", value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
    /// Refuse gRPC calls that would delete or shrink the image of a bound volume [default: true with a controller]
    #[arg(long, env = "RBD_SIDECAR_PROTECT_BOUND", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub protect_bound: Option<bool>,
    /// Run the controllers in one replica at a time
    #[arg(long, env = "RBD_SIDECAR_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    pub leader_elect: bool,
    /// The Lease's namespace [default: the pod's, or the kubeconfig's]
    #[arg(long, env = "RBD_SIDECAR_LEADER_ELECT_NAMESPACE", value_name = "NAME")]
    pub leader_elect_namespace: Option<String>,
    /// The Lease's name
    #[arg(long, env = "RBD_SIDECAR_LEADER_ELECT_NAME", value_name = "NAME", default_value = "rbd-sidecar")]
    pub leader_elect_name: String,
    /// A dead leader is replaced within this time
    #[arg(long, env = "RBD_SIDECAR_LEADER_ELECT_LEASE", value_name = "TIME", default_value = "15s", value_parser = at_least_a_second)]
    pub leader_elect_lease: Duration,
}

impl ControllerFlags {
    pub fn has_controller(&self) -> bool {
        self.watch_claims
            || self.provisioner.is_some()
            || self.hold_deletes
            || self.claim_metrics
            || self.autogrow.is_some()
    }
}

fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777).ok_or("write a mode in octal, like 0660")
}

fn trimmed(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("the name is empty")
}

fn provisioner(text: &str) -> Result<String, &'static str> {
    if text.starts_with("kubernetes.io/") {
        return Err("kube-controller-manager serves such classes itself; give it rbd-shim instead");
    }
    trimmed(text)
}
