//! The connection to the API server: its configuration, its reloading, and its limits.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::BoxError;

use super::Settings;
use crate::telemetry::Readiness;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
/// Until the answer begins; a watch may then go on for minutes.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Each takes a TLS connection.
pub const CONCURRENT_REQUESTS: usize = 16;

#[derive(Clone)]
pub struct Connection {
    kubeconfig: Option<PathBuf>,
    current: Arc<Mutex<Loaded>>,
}

struct Loaded {
    client: Client,
    /// The files that the client was made from, and what they held.
    files: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl Connection {
    pub fn open(settings: &Settings) -> impl Future<Output = Result<Self, String>> {
        let kubeconfig = settings.kubeconfig.clone();
        async move { Ok(Self { current: Arc::new(Mutex::new(load(kubeconfig.as_ref()).await?)), kubeconfig }) }
    }

    /// A static pod may start before its kubeconfig has been written.
    pub async fn await_config(settings: &Settings, readiness: &Readiness) -> Self {
        let mut said = None;
        loop {
            match Self::open(settings).await {
                Ok(connection) => return connection,
                Err(error) if said.as_ref() != Some(&error) => {
                    tracing::warn!(error, "waiting for a Kubernetes configuration");
                    readiness.wait_for("kubernetes", &error);
                    said = Some(error);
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
                match load(self.kubeconfig.as_ref()).await {
                    Ok(loaded) => {
                        *self.current.lock() = loaded;
                        tracing::info!("reloaded the kubeconfig");
                    }
                    Err(error) => tracing::warn!(error, "keeping the previous kubeconfig"),
                }
            }
        }
    }

    /// A client with limits of its own, which always uses the latest configuration.
    pub fn client(&self, qps: u32) -> Client {
        let current = self.current.clone();
        let namespace = current.lock().client.default_namespace().to_owned();
        let limits = Arc::new((RateLimit::new(qps), Semaphore::new(CONCURRENT_REQUESTS)));
        let send = move |request| {
            let (client, limits) = (current.lock().client.clone(), limits.clone());
            async move {
                limits.0.wait().await;
                let _place = limits.1.acquire().await?;
                let response =
                    timeout(REQUEST_TIMEOUT, client.send(request)).await.map_err(|_| "no answer in time")?;
                response.map_err(BoxError::from)
            }
        };
        Client::new(tower::service_fn(send), namespace)
    }
}

async fn load(flag: Option<&PathBuf>) -> Result<Loaded, String> {
    let from_variable = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let named: Vec<PathBuf> = flag
        .map(|path| vec![path.clone()])
        .or(from_variable.map(|list| std::env::split_paths(&list).collect()))
        .unwrap_or_default();
    let home = std::env::home_dir()
        .map(|home| home.join(".kube/config"))
        .filter(|path| named.is_empty() && path.exists());
    let snapshot = |path: PathBuf| (path.clone(), std::fs::read(path).ok());
    let mut files: Vec<_> = named.into_iter().chain(home).map(snapshot).collect();

    // A kubeconfig that is named but broken must not fall back on the pod's service account.
    let mut config = if files.is_empty() {
        Config::incluster()
            .map_err(|_| "no kubeconfig, and this is no pod with a service account; set --kubeconfig")?
    } else {
        // As for kubectl, some of the files in the list may be missing.
        let present = files.iter().filter(|(_, contents)| contents.is_some() || files.len() == 1);
        let merged = present
            .map(|(path, _)| Kubeconfig::read_from(path))
            .try_fold(Kubeconfig::default(), |all, next| all.merge(next?));
        Config::from_custom_kubeconfig(merged.map_err(first_line)?, &KubeConfigOptions::default())
            .await
            .map_err(first_line)?
    };
    let certificate_files = [&config.auth_info.client_certificate, &config.auth_info.client_key];
    files.extend(certificate_files.into_iter().flatten().map(|path| snapshot(path.into())));
    // The controllers retry, each object with its own backoff.
    config.default_retry = false;
    Ok(Loaded { client: config.try_into().map_err(first_line)?, files })
}

/// The YAML parser goes on to quote the file, tokens and all.
fn first_line(error: impl ToString) -> String {
    format!("cannot use the kubeconfig: {}", error.to_string().lines().next().unwrap_or_default())
}

/// A token bucket that holds two seconds' worth.
struct RateLimit {
    interval: Duration,
    /// When the bucket will be full again.
    refilled: Mutex<Instant>,
}

impl RateLimit {
    const BURST: Duration = Duration::from_secs(2);

    fn new(qps: u32) -> Self {
        Self {
            interval: Duration::from_secs(1).checked_div(qps).unwrap_or_default(),
            refilled: Mutex::new(Instant::now()),
        }
    }

    async fn wait(&self) {
        let now = Instant::now();
        let debt = {
            let mut refilled = self.refilled.lock();
            *refilled = now.max(*refilled) + self.interval;
            *refilled - now
        };
        if debt > Self::BURST {
            sleep_until(now + (debt - Self::BURST)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        for (qps, requests, seconds) in [(100, 200, 0), (100, 1200, 10), (0, 5000, 0)] {
            let (limit, started) = (RateLimit::new(qps), Instant::now());
            futures::future::join_all((0..requests).map(|_| limit.wait())).await;
            assert_eq!(started.elapsed(), Duration::from_secs(seconds), "{requests} at {qps}");
        }
    }
}
