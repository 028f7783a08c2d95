//! Builds the server from a plain configuration, runs it, and takes it down.

mod controllers;
mod install_shim;
mod supervisor;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use strum::IntoEnumIterator;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use self::controllers::ControllerConfig;
use self::controllers::Controllers;
use self::supervisor::Supervisor;
use crate::grpc::{Listener, Server, Tls};
use crate::images::{ImageSettings, Images, Operation};
use crate::kubernetes::users::KubernetesGuard;
use crate::model::{Address, Pool};
use crate::telemetry::{self, Metrics, Readiness};

const DEFAULT_HTTP_ADDRESS: &str = "127.0.0.1:9928";

pub struct ServerConfig {
    pub images: ImageSettings,
    pub listen: Vec<Address>,
    pub socket_mode: u32,
    pub tls: Option<Tls>,
    /// `HOST:PORT`. `None` is the default address if that is free.
    pub http_listen: Option<String>,
    pub install_shim: Option<PathBuf>,
    pub purge_pools: Vec<Pool>,
    pub purge_interval: Duration,
    pub controllers: Option<ControllerConfig>,
    pub grace_period: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("cannot listen on {address} ({flag}): {cause}")]
    Listen { address: String, flag: &'static str, cause: io::Error },
    #[error("cannot start: {0}")]
    Start(String),
    #[error("the task {0:?} has died, which is a bug to report")]
    TaskDied(&'static str),
}

/// Runs until a signal, or until a task dies and the process has to be restarted.
pub async fn run(config: ServerConfig) -> Result<(), ServerError> {
    let mut signals = Signals::listen().map_err(cannot_start)?;
    let librbd = crate::ceph::librbd_version();
    let metrics = Arc::new(Metrics::new(&librbd, Operation::iter().map(Into::into)).map_err(cannot_start)?);
    let readiness = Arc::new(Readiness::default());
    let images = Images::new(config.images, metrics.clone());
    let mut tasks = Supervisor::default();
    let stop = CancellationToken::new();
    readiness.wait_for("ceph", "connecting");
    if config.controllers.is_some() {
        readiness.wait_for("kubernetes", "connecting");
    }

    let listeners = bind_grpc(&config.listen, config.socket_mode).await?;
    if let Some(listener) = bind_http(config.http_listen).await? {
        tasks.spawn(
            "metrics and probes",
            telemetry::http::serve(listener, metrics.clone(), readiness.clone()),
        );
    }
    if let Some(folder) = &config.install_shim {
        install_shim::install(folder).map_err(cannot_start)?;
    }
    let server = Server::new(images.clone(), metrics.clone(), config.tls).await.map_err(cannot_start)?;
    if let Some(config) = config.controllers {
        // Before the first call or purge.
        let guard = Arc::new(KubernetesGuard::new(config.protect_bound));
        images.set_guard(guard.clone());
        let controllers =
            Controllers { config, images: images.clone(), metrics, readiness: readiness.clone() };
        // A thread of their own, so that reading ten thousand volumes delays no call and no probe.
        let thread = runtime(Builder::new_multi_thread().worker_threads(1)).map_err(cannot_start)?;
        tasks.watch("controllers", thread.spawn(controllers.run(guard, stop.clone())));
    }
    for listener in listeners {
        tasks.spawn("gRPC listener", server.accept(listener));
    }
    tasks.spawn("TLS reload", server.clone().keep_reloading_tls());
    let purge = images.clone().purge_own_cluster(config.purge_interval);
    tasks.spawn("trash purge", stop.clone().run_until_cancelled_owned(purge));
    for pool in config.purge_pools {
        let purge = images.clone().purge_periodically(pool, config.purge_interval);
        tasks.spawn("trash purge", stop.clone().run_until_cancelled_owned(purge));
    }
    tasks.spawn("Ceph connections", {
        let images = images.clone();
        let readiness = readiness.clone();
        async move { tokio::join!(images.await_own_cluster(&readiness), images.free_idle_resources()) }
    });
    tracing::info!(version = env!("CARGO_PKG_VERSION"), librbd, "started");
    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        name = tasks.next_end() => Err(ServerError::TaskDied(name)),
    };

    tracing::info!("stopping");
    readiness.wait_for("process", "stopping");
    stop.cancel();
    let drained = async {
        tokio::join!(server.drain(), tasks.ended("controllers"));
        images.drained().await;
    };
    // Every call can be repeated, so one that is cut short loses nothing.
    tokio::select! {
        () = drained => tracing::info!("stopped"),
        () = tokio::time::sleep(config.grace_period) => tracing::warn!("the grace period is over; leaving calls unfinished"),
        () = signals.next() => tracing::warn!("second signal; leaving calls unfinished"),
    }
    outcome
}

/// It is never dropped, since that would wait for calls that hang in librbd.
pub fn runtime(builder: &mut Builder) -> io::Result<&'static Runtime> {
    // Our own limits bound the blocking threads; tokio's would let one sick cluster take them all.
    Ok(Box::leak(Box::new(builder.max_blocking_threads(8192).enable_all().build()?)))
}

fn cannot_start(cause: impl ToString) -> ServerError {
    ServerError::Start(cause.to_string())
}

async fn bind_grpc(addresses: &[Address], socket_mode: u32) -> Result<Vec<Listener>, ServerError> {
    let mut listeners = Vec::new();
    for address in addresses {
        let failed = |cause| ServerError::Listen { address: address.to_string(), flag: "--listen", cause };
        let listener = Listener::bind(address, socket_mode).await.map_err(failed)?;
        let bound = listener.address().map_err(failed)?;
        tracing::info!(address = %bound, "serving gRPC");
        listeners.push(listener);
    }
    Ok(listeners)
}

async fn bind_http(chosen: Option<String>) -> Result<Option<TcpListener>, ServerError> {
    let address = chosen.as_deref().unwrap_or(DEFAULT_HTTP_ADDRESS);
    match TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener))) {
        Ok((address, listener)) => {
            tracing::info!(%address, "serving metrics and probes");
            Ok(Some(listener))
        }
        Err(error) if chosen.is_none() => {
            tracing::warn!(address, %error, "no metrics and probes; choose another address with --http-listen");
            Ok(None)
        }
        Err(cause) => Err(ServerError::Listen { address: address.into(), flag: "--http-listen", cause }),
    }
}

struct Signals([Signal; 2]);

impl Signals {
    fn listen() -> io::Result<Self> {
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
