//! A replacement for the retired `ceph.com/rbd` provisioner.

mod create;
mod delete;
mod plan;
mod predecessor;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{iter, select};

use super::events::{EventReason, Subject};
use super::queue::{self, Next};
use super::{Context, Problem};
use predecessor::Predecessor;

/// Removing a large image takes long, and giving up would not make it any faster.
const DELETE_TIMEOUT: Duration = Duration::from_secs(3600);

struct Provisioner {
    context: Arc<Context>,
    name: String,
    predecessor: Predecessor,
}

pub(super) async fn run(context: Arc<Context>, name: String) {
    let cache = &context.cache;
    let predecessor = Predecessor::new(context.client.clone(), &name);
    let provisioner = Arc::new(Provisioner { context: context.clone(), name, predecessor });

    let of_classes = cache.classes.changes().flat_map(|class| {
        iter(cache.claims.all().into_iter().filter(move |claim| claim.class == class.name))
    });
    let claims = select(cache.claims.all_and_changes(), of_classes).map(|claim| claim.key.clone());
    let volumes = cache.volumes.all_and_changes().map(|volume| volume.key.clone());
    tokio::join!(
        queue::run(Arc::new(create::Creator(provisioner.clone())), claims),
        queue::run(Arc::new(delete::Deleter(provisioner)), volumes)
    );
}

impl Provisioner {
    /// Does `work` unless the old provisioner still runs, and reports a failure as an event.
    async fn attempt(
        &self,
        subject: Subject<'_>,
        on_failure: EventReason,
        work: impl Future<Output = Result<Next, Problem>>,
    ) -> Next {
        let outcome = match self.predecessor.live_lock().await {
            Ok(None) => work.await,
            Ok(Some(lock)) => {
                let message = format!(
                    "waiting while the old provisioner holds its lock, Endpoints {lock}; scale it down to hand over"
                );
                self.context.events.publish(subject, EventReason::WaitingForOldProvisioner, message).await;
                Ok(Next::After(predecessor::POLL_INTERVAL))
            }
            Err(problem) => Err(problem),
        };
        match outcome {
            Ok(next) => next,
            Err(Problem::Conflict) => Next::Retry,
            Err(problem) => {
                self.context.events.publish(subject, on_failure, problem.to_string()).await;
                Next::Retry
            }
        }
    }
}
