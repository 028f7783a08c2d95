//! Joins the watches, the store, leader election and the controllers.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::controllers::{Causes, ControllerSettings, Recorder, Shared, lead};
use crate::images::Images;
use crate::kubernetes::api::ApiConnection;
use crate::kubernetes::runtime::{Burst, Contender, Election, follow};
use crate::kubernetes::users::KubernetesGuard;
use crate::kubernetes::{Context, ContextOptions};
use crate::telemetry::{Metrics, Readiness};

/// How often the controllers look at every object, in case a change has slipped past them.
const RESYNC_INTERVAL: Duration = Duration::from_secs(300);
const VERSION_RETRY: Duration = Duration::from_secs(2);

pub struct ControllerConfig {
    pub context: ContextOptions,
    pub settings: ControllerSettings,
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
        let context =
            Arc::new(Context::for_controllers(&connection, config.context.clone(), self.images.clone()));
        guard.connect(context.clone());
        let (burst, outbox) = Burst::new();
        let shared = Shared {
            context: context.clone(),
            settings: config.settings.clone(),
            metrics: self.metrics.clone(),
            causes: Causes::default(),
            burst,
        };
        tokio::join!(
            self.serve(&connection, Arc::new(shared), stop),
            outbox.drain(|notice| context.writer.deliver(notice))
        );
    }

    async fn serve(&self, connection: &ApiConnection, shared: Arc<Shared>, stop: CancellationToken) {
        let context = &shared.context;
        let Self { config, readiness, .. } = self;
        // Every replica records, since the shim may call one that does not lead.
        let recorder = Arc::new(Recorder::new(context.clone(), config.settings.classes.clone()));
        self.images.set_trash_observer(recorder.clone());
        // A burst of claims must not delay the Lease's renewal.
        let mut contender =
            config.election.as_ref().map(|election| election.contender(connection.priority_client()));

        let Context { reader, store, .. } = &**context;
        let recovered = &Notify::new();
        let control = || lead(&shared);
        let leading = async {
            match &mut contender {
                Some(contender) => contender.lead(control, readiness).await,
                None => control().await,
            }
        };
        let work = async {
            // Standby replicas keep a full store, so that they can take over at once.
            store.loaded().await;
            read_version(context).await;
            readiness.done("kubernetes");
            tokio::join!(leading, recorder.run(), resync(context, recovered))
        };
        let everything =
            async {
                tokio::join!(
                    connection.keep_reloading(),
                    follow(reader, readiness, recovered, |update| store.volumes.apply(update)),
                    follow(reader, readiness, recovered, |update| store.claims.apply(update)),
                    follow(reader, readiness, recovered, |update| store.classes.apply(update)),
                    OptionFuture::from(config.settings.reads_namespaces().then(|| {
                        follow(reader, readiness, recovered, |update| store.namespaces.apply(update))
                    })),
                    OptionFuture::from(config.settings.autogrow.is_some().then(|| {
                        follow(reader, readiness, recovered, |update| store.sets.apply(update))
                    })),
                    work
                )
            };
        stop.run_until_cancelled(Box::pin(everything)).await;
        OptionFuture::from(contender.map(Contender::resign)).await;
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
