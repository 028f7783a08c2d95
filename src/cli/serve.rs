//! Puts the server together, and takes it down.

use std::sync::Arc;
use std::time::Duration;

use strum::IntoEnumIterator;
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::serve_flags::{ControllerFlags, DEFAULT_HTTP_ADDRESS, ListenFlags, ServeFlags};
use super::{Exit, Failure, install_shim, runtime};
use crate::grpc::{Listener, Server, Tls, TlsFiles};
use crate::images::{self, Images, Operation, Policy};
use crate::kubernetes::{self, Controllers, Election};
use crate::model::Address;
use crate::telemetry::{self, Metrics, Readiness};

pub async fn run(flags: ServeFlags) -> Result<Exit, Failure> {
    telemetry::logs::init(flags.log_level, flags.log_format);
    let mut signals = Signals::listen().map_err(|error| Exit::Failed.because(error))?;
    let librbd = crate::ceph::librbd_version();
    let metrics = Arc::new(
        Metrics::new(&librbd, Operation::iter().map(Into::into))
            .map_err(|error| Exit::Failed.because(error))?,
    );
    let readiness = Arc::new(Readiness::default());
    let images = Images::new(image_settings(&flags)?, metrics.clone());
    let controllers = controllers(flags.controllers, flags.safety.read_only)?;
    let tls = load_tls(&flags.listening)?;

    readiness.wait_for("ceph", "connecting");
    if controllers.is_some() {
        readiness.wait_for("kubernetes", "connecting");
    }
    let listeners = bind_grpc(&flags.listening).await?;
    if let Some(listener) = bind_http(flags.listening.http_listen).await? {
        tokio::spawn(telemetry::http::serve(listener, metrics.clone(), readiness.clone()));
    }
    if let Some(folder) = &flags.listening.install_shim {
        install_shim::install(folder).map_err(|error| Exit::Failed.because(error))?;
    }
    let server = Server::new(images.clone(), metrics.clone(), tls, None)
        .await
        .map_err(|error| Exit::Failed.because(error))?;
    server.start(listeners);

    let stop = CancellationToken::new();
    let controllers = controllers.map(|controllers| {
        let work = kubernetes::run(
            flags.kubernetes.settings(),
            controllers,
            images.clone(),
            metrics,
            readiness.clone(),
            stop.clone(),
        );
        // A thread of their own, so that reading ten thousand volumes delays no call and no probe.
        runtime(Builder::new_multi_thread().worker_threads(1)).map(|runtime| runtime.spawn(work))
    });
    let controllers = controllers.transpose()?;
    for pool in flags.safety.purge_pool {
        tokio::spawn(
            stop.clone().run_until_cancelled_owned(
                images.clone().purge_periodically(pool, flags.safety.purge_interval),
            ),
        );
    }
    tracing::info!(version = env!("CARGO_PKG_VERSION"), librbd, "started");
    tokio::select! {
        () = signals.next() => {}
        _ = async { tokio::join!(images.await_own_cluster(&readiness), images.keep_house()) } => {}
    }

    tracing::info!("stopping");
    readiness.wait_for("process", "stopping");
    stop.cancel();
    let drained = async {
        tokio::join!(server.drain(), futures::future::OptionFuture::from(controllers));
        images.drained().await;
    };
    Ok(finish(drained, flags.limits.grace_period, &mut signals).await)
}

/// Every call can be repeated, so one that is cut short loses nothing.
async fn finish(drained: impl Future<Output = ()>, grace_period: Duration, signals: &mut Signals) -> Exit {
    tokio::select! {
        () = drained => tracing::info!("stopped"),
        () = tokio::time::sleep(grace_period) => tracing::warn!("the grace period is over; leaving calls unfinished"),
        () = signals.next() => tracing::warn!("second signal; leaving calls unfinished"),
    }
    Exit::Success
}

fn image_settings(
    ServeFlags { ceph, safety, limits, .. }: &ServeFlags,
) -> Result<images::ImageSettings, Failure> {
    let own_cluster = ceph.own_cluster().map_err(|error| Exit::BadInput.because(error))?;
    let policy = Policy {
        read_only: safety.read_only,
        allowed_pools: safety.allow_pool.clone(),
        max_image_size: safety.max_image_size,
        allow_lock_break: safety.allow_lock_break,
        trash_period: safety.trash_period,
    };
    for pool in &safety.purge_pool {
        let possible =
            policy.check_writable().and(policy.check_pool(pool.name.as_str())).and(own_cluster.monitors());
        possible.map_err(|error| Exit::BadInput.because(error.about("--purge-pool")))?;
    }
    Ok(images::ImageSettings {
        own_cluster,
        policy,
        default_timeout: limits.default_timeout,
        ceph_timeout: ceph.ceph_timeout,
        lease_time: limits.lock_lease,
        idle_time: limits.idle_timeout,
        max_connections: limits.max_connections,
    })
}

fn controllers(flags: ControllerFlags, read_only: bool) -> Result<Option<Controllers>, Failure> {
    if !flags.watch_claims && flags.provisioner.is_none() {
        // Someone who passes --dry-run alone may believe that it covers gRPC.
        if flags.dry_run || flags.leader_elect || !flags.storage_class.is_empty() {
            let message = "--dry-run, --leader-elect and --storage-class need --watch-claims or --provisioner; \
                           to refuse changes over gRPC use --read-only";
            return Err(Exit::BadInput.because(message));
        }
        return Ok(None);
    }
    let dry_run = flags.dry_run || read_only;
    let election = Election {
        namespace: flags.leader_elect_namespace,
        name: flags.leader_elect_name,
        lease_time: flags.leader_elect_lease,
    };
    Ok(Some(Controllers {
        expand: flags.watch_claims,
        provisioner: flags.provisioner,
        classes: flags.storage_class,
        dry_run,
        // A dry run that held the Lease would keep a real watcher from working.
        election: (flags.leader_elect && !dry_run).then_some(election),
    }))
}

fn load_tls(flags: &ListenFlags) -> Result<Option<Tls>, Failure> {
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
    let tls = Tls::load(TlsFiles { certificate, key, client_ca }, flags.allow_client.clone());
    tls.map(Some).map_err(|error| Exit::BadInput.because(error))
}

async fn bind_grpc(flags: &ListenFlags) -> Result<Vec<Listener>, Failure> {
    let mut listeners = Vec::new();
    for address in &flags.listen {
        let failed = |error| Exit::Failed.because(format!("cannot listen on {address} (--listen): {error}"));
        let listener = Listener::bind(address, flags.socket_mode).await.map_err(failed)?;
        let bound = listener.address().map_err(failed)?;
        tracing::info!(address = %bound, "serving gRPC");
        listeners.push(listener);
    }
    Ok(listeners)
}

async fn bind_http(chosen: Option<Address>) -> Result<Option<TcpListener>, Failure> {
    let address = match &chosen {
        Some(Address::Tcp(address)) => address,
        Some(Address::Unix(_)) => return Err(Exit::BadInput.because("--http-listen takes HOST:PORT")),
        None => DEFAULT_HTTP_ADDRESS,
    };
    match TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener))) {
        Ok((address, listener)) => {
            tracing::info!(%address, "serving metrics and probes");
            Ok(Some(listener))
        }
        Err(error) if chosen.is_none() => {
            tracing::warn!(address, %error, "no metrics and probes; choose another address with --http-listen");
            Ok(None)
        }
        Err(error) => {
            Err(Exit::Failed.because(format!("cannot listen on {address} (--http-listen): {error}")))
        }
    }
}

struct Signals([Signal; 2]);

impl Signals {
    fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
