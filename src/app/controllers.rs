//! Joins the watches, the store, leader election and the controllers.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::images::Images;
use crate::kubernetes::api::ApiConnection;
use crate::kubernetes::expander::Burst;
use crate::kubernetes::protection::KubernetesGuard;
use crate::kubernetes::runtime::{Candidate, Election, follow};
use crate::kubernetes::undelete::Recorder;
use crate::kubernetes::volumes::ClassFilter;
use crate::kubernetes::{Context, ContextOptions, census, expander, health, provisioner, purge};
use crate::telemetry::{Metrics, Readiness};

/// How often the controllers look at every object, in case a change has slipped past them.
const RESYNC_INTERVAL: Duration = Duration::from_secs(300);
const VERSION_RETRY: Duration = Duration::from_secs(2);

pub struct ControllerConfig {
    pub context: ContextOptions,
    pub expand: bool,
    pub size_check_interval: Duration,
    pub purge_interval: Duration,
    pub provisioner: Option<String>,
    pub classes: ClassFilter,
    pub protect_bound: bool,
    pub election: Option<Election>,
}

pub struct Controllers {
    pub config: ControllerConfig,
    pub images: Arc<Images>,
    pub metrics: Arc<Metrics>,
    pub readiness: Arc<Readiness>,
}

impl Controllers {
    /// Runs until `stop`. A controller may be cut off between any two steps, so only events are waited for.
    pub async fn run(self, guard: Arc<KubernetesGuard>, stop: CancellationToken) {
        let Self { config, readiness, .. } = &self;
        let configured = ApiConnection::await_config(&config.context.client, readiness);
        let Some(connection) = stop.run_until_cancelled(configured).await else { return };
        let context = Arc::new(Context::unfilled(&connection, config.context.clone(), self.images.clone()));
        guard.connect(context.clone());
        let (burst, outbox) = Burst::new();
        tokio::join!(
            self.serve(&connection, &context, Arc::new(burst), stop),
            outbox.drain(|notice| context.writer.deliver(notice))
        );
    }

    async fn serve(
        &self,
        connection: &ApiConnection,
        context: &Arc<Context>,
        burst: Arc<Burst>,
        stop: CancellationToken,
    ) {
        let Self { config, readiness, .. } = self;
        // Every replica records, since the shim may call one that does not lead.
        let recorder = Arc::new(Recorder::new(context.clone(), config.classes.clone()));
        self.images.set_trash_observer(recorder.clone());
        // A burst of claims must not delay the Lease's renewal.
        let mut candidate =
            config.election.as_ref().map(|election| election.candidate(connection.priority_client()));

        let (Context { reader, store, .. }, recovered) = (&**context, &Notify::new());
        let control = || Box::pin(self.control(context, &burst));
        let lead = async {
            match &mut candidate {
                Some(candidate) => candidate.lead(control, readiness).await,
                None => control().await,
            }
        };
        let work = async {
            // Standby replicas keep a full store, so that they can take over at once.
            store.loaded().await;
            read_version(context).await;
            readiness.done("kubernetes");
            tokio::join!(lead, recorder.run(), resync(context, recovered))
        };
        let everything = async {
            tokio::join!(
                connection.keep_reloading(),
                follow(reader, readiness, recovered, |update| store.volumes.apply(update)),
                follow(reader, readiness, recovered, |update| store.claims.apply(update)),
                follow(reader, readiness, recovered, |update| store.classes.apply(update)),
                work
            )
        };
        stop.run_until_cancelled(Box::pin(everything)).await;
        OptionFuture::from(candidate.map(Candidate::resign)).await;
    }

    async fn control(&self, context: &Arc<Context>, burst: &Arc<Burst>) {
        let Self {
            config: ControllerConfig { expand, provisioner, classes, size_check_interval, purge_interval, .. },
            metrics,
            ..
        } = self;
        let _leading = metrics.count_as_leader();
        tracing::info!(dry_run = context.writer.is_dry_run(), "controllers started");
        let expander =
            expand.then(|| expander::run(context.clone(), classes.clone(), metrics.clone(), burst.clone()));
        let provisioner = provisioner
            .clone()
            .map(|name| provisioner::run(context.clone(), classes.clone(), name, metrics.clone()));
        tokio::join!(
            OptionFuture::from(expander),
            Box::pin(health::run(context, classes, *size_check_interval)),
            Box::pin(purge::run(context, classes, *purge_interval)),
            OptionFuture::from(provisioner),
            census::run(context, classes, metrics)
        );
    }
}

async fn resync(context: &Context, recovered: &Notify) {
    loop {
        let _ = timeout(RESYNC_INTERVAL, recovered.notified()).await;
        // An upgrade restarts the API server, though behind a load balancer no watch need notice.
        read_version(context).await;
        context.store.volumes.announce_all();
        context.store.claims.announce_all();
    }
}

async fn read_version(context: &Context) {
    loop {
        match context.reader.minor_version().await {
            Ok(version) => return context.store.set_minor_version(version),
            Err(error) => tracing::warn!(%error, "waiting for the Kubernetes API"),
        }
        sleep(VERSION_RETRY).await;
    }
}
