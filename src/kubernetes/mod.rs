//! The Kubernetes door: the claim watcher, the provisioner and the audit.
//!
//! Each has a pure `plan` that decides and a thin `apply` that reads and writes.

mod access;
pub mod audit;
mod cache;
mod client;
mod credentials;
mod events;
mod expander;
mod leader;
mod memo;
mod problem;
mod provisioner;
mod queue;
mod records;
mod table;

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use access::{Access, Location};
use cache::Cache;
use client::Connection;
pub use credentials::MonitorMapping;
use events::Events;
pub use leader::Election;
use problem::Problem;
pub use records::NamespacedName;
use records::Volume;
#[cfg(test)]
pub use {client::CONCURRENT_REQUESTS, events::EventReason, queue::WORKERS_PER_LANE};

use crate::images::Images;
use crate::telemetry::{Metrics, Readiness};

pub struct Settings {
    pub kubeconfig: Option<PathBuf>,
    /// 0 for no limit.
    pub qps: u32,
    pub csi_config_map: Option<NamespacedName>,
    pub monitor_map: Vec<MonitorMapping>,
}

/// Which controllers run, and how.
pub struct Controllers {
    pub expand: bool,
    pub provisioner: Option<String>,
    /// Empty for every class.
    pub classes: Vec<String>,
    pub dry_run: bool,
    pub election: Option<Election>,
}

/// What the controllers share.
struct Context {
    options: Controllers,
    client: kube::Client,
    cache: Cache,
    access: Access,
    events: Events,
    images: Arc<Images>,
    metrics: Arc<Metrics>,
}

impl Context {
    fn serves_class(&self, class: &str) -> bool {
        self.options.classes.is_empty() || self.options.classes.iter().any(|served| served == class)
    }

    /// The first of the other volumes that passes `counts` and may be the same image.
    async fn sharer(&self, name: &str, location: &Location, counts: fn(&Volume) -> bool) -> Option<String> {
        let namesakes =
            self.cache.volumes.indexed(&format!("{}/{}", location.image.pool.name, location.image.name));
        for other in namesakes.iter().filter(|other| other.name != name && counts(other)) {
            if self.access.is_same_image(location, other, self.cache.class(&other.class).as_ref()).await
                != Some(false)
            {
                return Some(other.name.clone());
            }
        }
        None
    }
}

/// Runs until `stop`. A controller may be cut off between any two steps, so stopping needs no drain.
pub async fn run(
    settings: Settings,
    options: Controllers,
    images: Arc<Images>,
    metrics: Arc<Metrics>,
    readiness: Arc<Readiness>,
    stop: CancellationToken,
) {
    let Some(connection) = stop.run_until_cancelled(Connection::await_config(&settings, &readiness)).await
    else {
        return;
    };
    let client = connection.client(settings.qps);
    let context = Arc::new(Context {
        cache: Cache::new(client.clone()),
        access: Access::new(client.clone(), images.clone(), settings, false),
        events: Events::new(client.clone(), options.dry_run),
        options,
        client,
        images,
        metrics,
    });
    // The Lease has a client of its own: a burst of claims must not delay its renewal.
    let mut candidate =
        context.options.election.as_ref().map(|election| election.candidate(connection.client(0)));
    let work = async {
        // Standby replicas keep a warm cache, so that they can take over at once.
        context.cache.loaded().await;
        readiness.done("kubernetes");
        match &mut candidate {
            Some(candidate) => candidate.lead(|| control(&context), &readiness).await,
            None => control(&context).await,
        }
    };
    stop.run_until_cancelled(async {
        tokio::join!(connection.keep_reloading(), context.cache.follow(&readiness), work)
    })
    .await;
    OptionFuture::from(candidate.map(leader::Candidate::resign)).await;
}

async fn control(context: &Arc<Context>) {
    let _leading = context.metrics.count_as_leader();
    tracing::info!(dry_run = context.options.dry_run, "controllers started");
    tokio::join!(
        OptionFuture::from(context.options.expand.then(|| expander::run(context.clone()))),
        OptionFuture::from(
            context.options.provisioner.clone().map(|name| provisioner::run(context.clone(), name))
        ),
    );
}
