//! Keeps a client for the kubeconfig, and follows its changes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::kubeconfig::{self, ConfigError, Sources, unusable};
use super::transport::{self, Connect};
use crate::telemetry::Readiness;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ClientOptions {
    pub kubeconfig: Option<PathBuf>,
    /// `None` for the kubeconfig's current one.
    pub context: Option<String>,
    /// Requests a second; 0 for no limit.
    pub qps: u32,
}

#[derive(Clone)]
pub struct ApiConnection {
    options: ClientOptions,
    current: Arc<Mutex<Loaded>>,
    /// When refused credentials were last fetched again. It is held while they are.
    renewed: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

struct Loaded {
    config: Config,
    /// It owns a pool of TCP connections.
    client: Arc<Client>,
    files: Sources,
}

impl ApiConnection {
    pub async fn open(options: &ClientOptions) -> Result<Self, ConfigError> {
        let current = Arc::new(Mutex::new(load(options).await?));
        Ok(Self { current, options: options.clone(), renewed: Arc::default() })
    }

    /// A static pod may start before its kubeconfig has been written.
    pub async fn await_config(options: &ClientOptions, readiness: &Readiness) -> Self {
        let mut logged = None;
        loop {
            match Self::open(options).await {
                Ok(connection) => return connection,
                Err(error) if logged.as_ref() != Some(&error) => {
                    tracing::warn!(%error, "waiting for a Kubernetes configuration");
                    readiness.wait_for("kubernetes", &error);
                    logged = Some(error);
                }
                Err(_) => {}
            }
            sleep(RELOAD_INTERVAL).await;
        }
    }

    pub async fn keep_reloading(&self) {
        loop {
            sleep(RELOAD_INTERVAL).await;
            let mut changed = false;
            for (path, contents) in &mut self.current.lock().files {
                let now = std::fs::read(path).ok();
                changed |= std::mem::replace(contents, now) != *contents;
            }
            if changed {
                self.reload().await;
            }
        }
    }

    async fn reload(&self) {
        match load(&self.options).await {
            Ok(loaded) => {
                *self.current.lock() = loaded;
                tracing::info!("reloaded the kubeconfig");
            }
            Err(error) => tracing::warn!(%error, "keeping the previous kubeconfig"),
        }
    }

    /// A client with a rate limit of its own, which always uses the latest configuration.
    pub fn client(&self) -> Client {
        self.client_at(self.options.qps)
    }

    /// For the few requests that must not queue behind others.
    pub fn priority_client(&self) -> Client {
        self.client_at(0)
    }

    fn client_at(&self, qps: u32) -> Client {
        let namespace = self.current.lock().config.default_namespace.clone();
        transport::client(self.clone(), qps, namespace)
    }
}

impl Connect for ApiConnection {
    fn current(&self) -> Arc<Client> {
        self.current.lock().client.clone()
    }

    async fn renew(&self, refused: &Arc<Client>) -> bool {
        let connection = self.clone();
        let refused = refused.clone();
        // A task of its own, so that a plugin which outlasts its caller is not started a second time.
        let renewal = tokio::spawn(async move {
            let mut renewed = connection.renewed.lock().await;
            let is_current = || Arc::ptr_eq(&connection.current(), &refused);
            if is_current() && renewed.is_none_or(|time| time.elapsed() >= RELOAD_INTERVAL) {
                connection.reload().await;
                *renewed = Some(Instant::now());
            }
            !is_current()
        });
        renewal.await.unwrap_or(false)
    }

    fn abandon(&self, silent: &Arc<Client>) {
        let mut current = self.current.lock();
        if Arc::ptr_eq(&current.client, silent) {
            match Client::try_from(current.config.clone()) {
                Ok(client) => current.client = Arc::new(client),
                Err(error) => tracing::warn!(error = %unusable(error), "cannot reconnect to the API server"),
            }
        }
    }
}

async fn load(options: &ClientOptions) -> Result<Loaded, ConfigError> {
    let (mut config, files) = kubeconfig::read(options.kubeconfig.clone(), options.context.clone()).await?;
    // kube would also repeat a write that timed out, and so may have happened.
    config.default_retry = false;
    // This runs the kubeconfig's credential plugin, if it has one.
    let build = move || {
        Client::try_from(config.clone()).map(|client| Loaded { config, client: Arc::new(client), files })
    };
    tokio::task::spawn_blocking(build).await.map_err(unusable)?.map_err(unusable)
}
