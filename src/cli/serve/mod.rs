//! The `serve` command: checks that the flags fit together, and hands them to `app`.

mod flags;

pub use self::flags::ServeFlags;
use self::flags::{ControllerFlags, ListenFlags};
use super::error::{CommandError, Exit};
use super::flags::{KubernetesFlags, SafetyFlags};
use crate::app::{self, ControllerConfig, ServerConfig};
use crate::controllers::{AutogrowSource, ControllerSettings};
use crate::grpc::{Clients, Tls, TlsFiles};
use crate::images::ImageSettings;
use crate::kubernetes::objects::ClassFilter;
use crate::kubernetes::runtime::Election;
use crate::model::Address;
use crate::telemetry;

pub async fn run(flags: ServeFlags) -> Result<(), CommandError> {
    telemetry::logs::init(flags.log_level, flags.log_format);
    let config = ServerConfig {
        images: image_settings(&flags)?,
        controllers: controllers(flags.controllers, flags.kubernetes, &flags.safety)?,
        tls: load_tls(&flags.listening)?,
        listen: flags.listening.listen,
        socket_mode: flags.listening.socket_mode,
        http_listen: match flags.listening.http_listen {
            Some(Address::Unix(_)) => return Err(Exit::BadInput.because("--http-listen takes HOST:PORT")),
            Some(Address::Tcp(address)) => Some(address),
            None => None,
        },
        install_shim: flags.listening.install_shim,
        purge_pools: flags.safety.purge_pool,
        purge_interval: flags.safety.purge_interval,
        grace_period: flags.limits.grace_period,
    };
    app::run(config).await.map_err(|error| Exit::Failed.because(error))
}

fn image_settings(
    ServeFlags { ceph, safety, limits, controllers, .. }: &ServeFlags,
) -> Result<ImageSettings, CommandError> {
    let own_cluster = ceph.own_cluster();
    own_cluster.check().map_err(|error| Exit::BadInput.because(error))?;
    let policy = safety.policy(controllers.has_controller());
    for pool in &safety.purge_pool {
        let possible =
            policy.check_writable().and(policy.check_pool(pool.name.as_str())).and(own_cluster.monitors());
        possible.map_err(|error| Exit::BadInput.because(error.about("--purge-pool")))?;
    }
    Ok(ImageSettings {
        own_cluster,
        policy,
        default_timeout: limits.default_timeout,
        ceph_timeout: ceph.ceph_timeout,
        lease_time: limits.lock_lease,
        idle_time: limits.idle_timeout,
        max_connections: limits.max_connections,
        is_server: true,
    })
}

fn controllers(
    flags: ControllerFlags,
    kubernetes: KubernetesFlags,
    safety: &SafetyFlags,
) -> Result<Option<ControllerConfig>, CommandError> {
    if !flags.has_controller() {
        // Someone who passes --dry-run alone may believe that it covers gRPC.
        if flags.dry_run
            || flags.leader_elect
            || flags.protect_bound == Some(true)
            || !flags.storage_class.is_empty()
        {
            let message = "--dry-run, --leader-elect, --protect-bound and --storage-class need --watch-claims or \
                       another controller; to refuse changes over gRPC use --read-only";
            return Err(Exit::BadInput.because(message));
        }
        return Ok(None);
    }
    if flags.hold_deletes && safety.trash_period.is_some_and(|period| period.as_secs() == 0) {
        return Err(
            Exit::BadInput.because("--hold-deletes holds for --trash-period, which must be at least 1s")
        );
    }
    let prometheus = flags.autogrow.map(|url| flags.prometheus.connect(url)).transpose()?;
    let dry_run = flags.dry_run || safety.read_only;
    let election = Election {
        namespace: flags.leader_elect_namespace,
        name: flags.leader_elect_name,
        lease_time: flags.leader_elect_lease,
    };
    Ok(Some(ControllerConfig {
        context: kubernetes.options(None, dry_run),
        settings: ControllerSettings {
            expand: flags.watch_claims,
            provisioner: flags.provisioner,
            classes: ClassFilter(flags.storage_class),
            size_check_interval: flags.size_check_interval,
            purge_interval: safety.purge_interval,
            holds_deletes: flags.hold_deletes,
            autogrow: prometheus
                .map(|prometheus| AutogrowSource { prometheus, interval: flags.autogrow_interval }),
            measuring_budget: flags.claim_metrics.then_some(flags.claim_metrics_budget),
        },
        protect_bound: flags.protect_bound.unwrap_or(true),
        // A dry run that held the Lease would keep the real controllers from working.
        election: (flags.leader_elect && !dry_run).then_some(election),
    }))
}

fn load_tls(flags: &ListenFlags) -> Result<Option<Tls>, CommandError> {
    let (Some(certificate), Some(key), Some(client_ca)) =
        (flags.tls_cert.clone(), flags.tls_key.clone(), flags.tls_client_ca.clone())
    else {
        return match flags.listen.iter().find(|address| matches!(address, Address::Tcp(_))) {
            Some(address) if !flags.insecure => Err(Exit::BadInput.because(format!(
                "--listen {address} would let anyone who reaches it delete images; give --tls-cert, --tls-key \
                 and --tls-client-ca, or --insecure"
            ))),
            _ => Ok(None),
        };
    };
    if flags.insecure {
        return Err(Exit::BadInput.because("give either --insecure or the --tls flags, not both"));
    }
    let clients = Clients { allowed: flags.allow_client.clone(), read_only: flags.read_only_client.clone() };
    let tls = Tls::load(TlsFiles { certificate, key, client_ca }, clients);
    tls.map(Some).map_err(|error| Exit::BadInput.because(error))
}
