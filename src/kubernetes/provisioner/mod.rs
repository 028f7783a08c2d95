//! A replacement for the retired `ceph.com/rbd` provisioner.

mod create;
mod delete;
mod new_volume;
mod plan;
#[cfg(test)]
mod plan_tests;
mod predecessor;
mod removal;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{iter, select};
use uuid::Uuid;

use self::plan::{Obstacle, OutOfReach};
use self::predecessor::Predecessor;
use super::Context;
use super::api::{ApiError, EventReason, Subject};
use super::runtime::{Next, run_controller};
use super::volumes::{ClassFilter, VolumeError};
use crate::telemetry::{Cause, Metrics};

struct Provisioner {
    context: Arc<Context>,
    classes: ClassFilter,
    name: String,
    predecessor: Predecessor,
}

#[derive(Debug, thiserror::Error)]
enum ProvisionerError {
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error(transparent)]
    OutOfReach(#[from] OutOfReach),
    #[error("not deleting image {0}: {1}")]
    Kept(String, Obstacle),
}

impl From<ApiError> for ProvisionerError {
    fn from(error: ApiError) -> Self {
        Self::Volume(error.into())
    }
}

impl From<&ProvisionerError> for Cause {
    fn from(error: &ProvisionerError) -> Self {
        match error {
            ProvisionerError::Volume(error) => error.into(),
            ProvisionerError::OutOfReach(_) => Self::Class,
            ProvisionerError::Kept(..) => Self::ImageShared,
        }
    }
}

pub async fn run(context: Arc<Context>, classes: ClassFilter, name: String, metrics: Arc<Metrics>) {
    let store = &context.store;
    let predecessor = Predecessor::new(context.reader.clone(), &name);
    let provisioner = Arc::new(Provisioner { context: context.clone(), classes, name, predecessor });

    let of_classes = store.classes.changes().flat_map(|class| {
        iter(store.claims.all().into_iter().filter(move |claim| claim.class == class.name))
    });
    let claims = select(store.claims.all_and_changes(), of_classes).map(|claim| claim.name.0.clone());
    let volumes = store.volumes.all_and_changes().map(|volume| volume.name.clone());
    tokio::join!(
        run_controller(Arc::new(create::Creator(provisioner.clone())), claims, metrics.clone()),
        run_controller(Arc::new(delete::Deleter(provisioner)), volumes, metrics)
    );
}

impl Provisioner {
    /// Does `work` unless the old provisioner still runs, and reports a failure as an event.
    async fn attempt(
        &self,
        (subject, uid): (&Subject, Uuid),
        on_failure: EventReason,
        work: impl Future<Output = Result<Next, ProvisionerError>>,
    ) -> Next {
        let writer = &self.context.writer;
        let outcome = match self.predecessor.live_endpoints().await {
            Ok(None) => work.await,
            Ok(Some(endpoints)) => {
                let message = format!(
                    "waiting while the old provisioner renews its Endpoints {endpoints}; scale it down to hand over"
                );
                self.context.causes.note(uid, Cause::OldProvisioner);
                writer.publish(subject, EventReason::WaitingForOldProvisioner, message).await;
                Ok(Next::After(predecessor::POLL_INTERVAL))
            }
            Err(error) => Err(error.into()),
        };
        match outcome {
            Ok(next) => next,
            Err(ProvisionerError::Volume(VolumeError::DryRun)) => Next::Done,
            Err(ProvisionerError::Volume(error)) if error.is_conflict() => Next::Retry,
            Err(ProvisionerError::Kept(_, Obstacle::Changed)) => Next::Retry,
            Err(error) => {
                self.context.causes.note(uid, &error);
                writer.publish(subject, on_failure, error.to_string()).await;
                Next::Retry
            }
        }
    }
}
