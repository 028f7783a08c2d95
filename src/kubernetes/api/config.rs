//! Finds the kubeconfig, and follows its changes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::time::sleep;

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

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("no kubeconfig, and this is no pod with a service account; set --kubeconfig")]
    Missing,
    #[error("cannot use the kubeconfig: {0}")]
    Unusable(String),
}

#[derive(Clone)]
pub struct ApiConnection {
    options: ClientOptions,
    current: Arc<Mutex<Loaded>>,
}

struct Loaded {
    config: Config,
    /// It owns a pool of TCP connections.
    client: Arc<Client>,
    /// The files that the configuration came from, and what they held.
    files: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl ApiConnection {
    pub async fn open(options: &ClientOptions) -> Result<Self, ConfigError> {
        Ok(Self { current: Arc::new(Mutex::new(load(options).await?)), options: options.clone() })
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
                match load(&self.options).await {
                    Ok(loaded) => {
                        *self.current.lock() = loaded;
                        tracing::info!("reloaded the kubeconfig");
                    }
                    Err(error) => tracing::warn!(%error, "keeping the previous kubeconfig"),
                }
            }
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
    let from_variable = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let named: Vec<PathBuf> = options
        .kubeconfig
        .as_ref()
        .map(|path| vec![path.clone()])
        .or(from_variable.map(|list| std::env::split_paths(&list).collect()))
        .unwrap_or_default();
    let home = std::env::home_dir()
        .map(|home| home.join(".kube/config"))
        .filter(|path| named.is_empty() && path.exists());
    let snapshot = |path: PathBuf| (path.clone(), std::fs::read(path).ok());
    let mut files: Vec<_> = named.into_iter().chain(home).map(snapshot).collect();

    // A kubeconfig that is named but broken must not fall back on the pod's service account.
    let mut config = if files.is_empty() && options.context.is_none() {
        Config::incluster().map_err(|_| ConfigError::Missing)?
    } else {
        // As for kubectl, some of the files in the list may be missing.
        let present = files.iter().filter(|(_, contents)| contents.is_some() || files.len() == 1);
        let merged = present
            .map(|(path, _)| Kubeconfig::read_from(path))
            .try_fold(Kubeconfig::default(), |all, next| all.merge(next?));
        let chosen = KubeConfigOptions { context: options.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(merged.map_err(unusable)?, &chosen).await.map_err(unusable)?
    };
    let certificate_files = [&config.auth_info.client_certificate, &config.auth_info.client_key];
    files.extend(certificate_files.into_iter().flatten().map(|path| snapshot(path.into())));
    // kube would also repeat a write that timed out, and so may have happened.
    config.default_retry = false;
    Ok(Loaded { client: Arc::new(config.clone().try_into().map_err(unusable)?), config, files })
}

/// The YAML parser goes on to quote the file, tokens and all.
fn unusable(error: impl ToString) -> ConfigError {
    ConfigError::Unusable(error.to_string().lines().next().unwrap_or_default().into())
}
