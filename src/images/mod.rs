//! The image operations and the rules that hold for them at every door.
//!
//! An operation is a [`Job`]: blocking code that sees one pool. [`Images::run`] gives it a
//! connection, a thread, its turn, retries, a deadline, metrics and a line in the log.

mod blocking;
mod connect;
mod connections;
mod context;
mod errors;
mod guard;
mod job;
mod jobs;
mod lease;
mod own_cluster;
mod policy;
mod probe;
mod purger;
mod runner;
mod shares;
mod threads;
mod turns;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub use connect::resolve;
use connections::Connections;
pub use guard::{Guard, ImageToTrash, TrashObserver};
pub use job::{Job, Operation};
pub use jobs::*;
pub use own_cluster::OwnCluster;
pub use policy::Policy;
pub use purger::Purged;
#[cfg(test)]
pub use threads::{
    AILING_SHARE, FLATTENS, OWN_LONG_THREADS, OWN_THREADS, REMOVAL_SHARE, ROLLBACK_SHARE, SPARE_THREADS,
    USAGE_SHARE,
};

use crate::model::{Credentials, Error, Monitors, Progress, Reason, Result};
use crate::telemetry::{Metrics, Readiness};

/// Calls in progress or waiting, in the whole process and for one cluster.
pub const MAX_CALLS: usize = 1536;
pub const MAX_CALLS_PER_CLUSTER: usize = 512;

pub struct ImageSettings {
    pub own_cluster: OwnCluster,
    pub policy: Policy,
    pub default_timeout: Duration,
    /// For one request to a monitor or an OSD.
    pub ceph_timeout: Duration,
    pub lease_time: Duration,
    pub idle_time: Duration,
    pub max_connections: usize,
}

impl ImageSettings {
    /// `ceph_timeout` as librados takes it, in whole seconds.
    fn request_timeout(&self) -> Duration {
        Duration::from_secs(self.ceph_timeout.as_secs().max(1))
    }
}

/// The cluster that a call is meant for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Target {
    /// `None` for the server's own.
    pub credentials: Option<Credentials>,
    /// If set, a cluster with another fsid is refused.
    pub fsid: Option<String>,
}

#[derive(Clone)]
pub struct Call {
    /// Who asked, for the log.
    pub caller: String,
    pub target: Target,
    /// `None` for the default.
    pub timeout: Option<Duration>,
    pub guard: Option<Arc<dyn Guard>>,
    pub is_read_only: bool,
    pub progress: Arc<Progress>,
}

impl Call {
    pub fn new(caller: impl ToString, target: Target, timeout: Option<Duration>) -> Self {
        let (caller, progress) = (caller.to_string(), Arc::default());
        Self { caller, target, timeout, guard: None, is_read_only: false, progress }
    }
}

pub struct Images {
    settings: Arc<ImageSettings>,
    metrics: Arc<Metrics>,
    connections: Connections,
    turns: turns::Turns,
    admission: Semaphore,
    purges: purger::Pending,
    trash_observer: OnceLock<Arc<dyn TrashObserver>>,
    /// Jobs, which outlive callers that give up.
    tasks: TaskTracker,
}

impl Images {
    pub fn new(settings: ImageSettings, metrics: Arc<Metrics>) -> Arc<Self> {
        let settings = Arc::new(settings);
        Arc::new(Self {
            connections: Connections::new(settings.clone(), metrics.clone()),
            settings,
            metrics,
            turns: Default::default(),
            admission: Semaphore::new(MAX_CALLS),
            purges: Default::default(),
            trash_observer: OnceLock::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// For the deletes of every door, from now on.
    pub fn set_trash_observer(&self, trash_observer: Arc<dyn TrashObserver>) {
        self.trash_observer.get_or_init(|| trash_observer);
    }

    pub fn policy(&self) -> &Policy {
        &self.settings.policy
    }

    /// Deletes, and then purges the pool's expired trash while we hold credentials for it.
    pub async fn delete(self: &Arc<Self>, call: Call, job: Delete) -> Result<Deleted> {
        let (target, pool) = (call.target.clone(), job.image.pool.clone());
        let deleted = self.run(call, job).await?;
        self.purge_soon(target, pool);
        Ok(deleted)
    }

    /// Two jobs, so that the long one holds neither the parent's lease nor a thread for short calls.
    pub async fn clone_and_flatten(self: &Arc<Self>, call: Call, job: CloneImage) -> Result<Cloned> {
        let (image, started) = (job.image.clone(), Instant::now());
        let cloned = self.run(call.clone(), job).await?;
        let flatten = jobs::Flatten { image, id: cloned.id.parse()? };
        self.run(self.rest_of(&call, started), flatten).await?;
        Ok(Cloned { has_parent: false, ..cloned })
    }

    /// For a later job of a call that began at `started`.
    fn rest_of(&self, call: &Call, started: Instant) -> Call {
        let whole = call.timeout.unwrap_or(self.settings.default_timeout);
        Call { timeout: Some(whole.saturating_sub(started.elapsed())), ..call.clone() }
    }

    fn check_writable(&self, call: &Call) -> Result<()> {
        if call.is_read_only {
            let message = "this client is among the server's --read-only-client, and may change nothing";
            return Err(Error::new(Reason::ReadOnly, message));
        }
        self.settings.policy.check_writable()
    }

    /// The cluster's `rbd_default_pool`. A connection keeps the value that it was first given, so this makes a new one.
    pub async fn default_pool(&self, call: Call) -> Result<String> {
        let admission = self.connections.admit(&call.target.credentials)?;
        let limit = call.timeout.unwrap_or(self.settings.default_timeout);
        let connection =
            tokio::time::timeout(limit, admission.separate_connection()).await.map_err(|_| {
                Error::new(Reason::DeadlineExceeded, "the deadline passed while connecting to Ceph")
            })??;
        connection.rados.config().get("rbd_default_pool").map_err(errors::explain)
    }

    /// The monitors in the server's own configuration, as it reads now.
    pub async fn own_monitors(&self) -> Result<Monitors> {
        let settings = self.settings.clone();
        blocking::blocking(move || settings.own_cluster.monitors()).await
    }

    /// Reports "not ready" until the server's own cluster, if it has one, has answered once.
    pub async fn await_own_cluster(&self, readiness: &Readiness) {
        let connect = || async { self.connections.admit(&None)?.connection().await.map(drop) };
        let outcome = connect
            .retry(ExponentialBuilder::new().with_max_delay(Duration::from_secs(10)).without_max_times())
            .when(|error| error.reason.is_transient())
            .notify(|error, _| {
                tracing::warn!(%error, "waiting for Ceph");
                readiness.wait_for("ceph", error);
            })
            .await;
        match outcome {
            Ok(()) => {}
            Err(error) if error.reason == Reason::ClusterNotConfigured => {
                tracing::info!(%error, "calls must bring their own cluster");
            }
            Err(error) => tracing::warn!(%error, "the server's own cluster is not usable"),
        }
        readiness.done("ceph");
    }

    /// Closes idle connections and returns unused memory, for as long as it is polled.
    pub async fn keep_house(&self) {
        let mut next_trim = Instant::now();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.connections.close_idle();
            if next_trim <= Instant::now() {
                tokio::task::spawn_blocking(crate::ceph::process::release_memory);
                next_trim = Instant::now() + Duration::from_secs(15);
            }
        }
    }

    /// Ends when no job is running.
    pub async fn drained(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}
