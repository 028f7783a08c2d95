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

use self::plan::{KeepReason, UnreachableImage};
use self::predecessor::Predecessor;
use super::Shared;
use crate::kubernetes::api::{ApiError, EventReason, Subject};
use crate::kubernetes::locate::VolumeError;
use crate::kubernetes::runtime::{Next, run_controller};
use crate::telemetry::Cause;

struct Provisioner {
    shared: Arc<Shared>,
    name: String,
    predecessor: Predecessor,
}

#[derive(Debug, thiserror::Error)]
enum ProvisionerError {
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error(transparent)]
    UnreachableImage(#[from] UnreachableImage),
    #[error("not deleting image {0}: {1}")]
    Kept(String, KeepReason),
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
            ProvisionerError::UnreachableImage(_) => Self::Class,
            ProvisionerError::Kept(..) => Self::ImageShared,
        }
    }
}

pub async fn run(shared: &Arc<Shared>) {
    let Shared { context, settings, metrics, .. } = &**shared;
    let Some(name) = settings.provisioner.clone() else { return };
    let store = &context.store;
    let predecessor = Predecessor::new(context.reader.clone(), &name);
    let provisioner = Arc::new(Provisioner { shared: shared.clone(), name, predecessor });

    let of_classes = store.classes.changes().flat_map(|class| {
        iter(store.claims.all().into_iter().filter(move |claim| claim.class == class.name))
    });
    let claims = select(store.claims.all_and_changes(), of_classes).map(|claim| claim.name.0.clone());
    let volumes = store.volumes.all_and_changes().map(|volume| volume.name.clone());
    tokio::join!(
        run_controller(Arc::new(create::Creator(provisioner.clone())), claims, metrics.clone()),
        run_controller(Arc::new(delete::Deleter(provisioner)), volumes, metrics.clone())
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
        let writer = &self.shared.context.writer;
        let outcome = match self.predecessor.live_endpoints().await {
            Ok(None) => work.await,
            Ok(Some(endpoints)) => {
                let message = format!(
                    "waiting while the old provisioner renews its Endpoints {endpoints}; scale it down to hand over"
                );
                self.shared.causes.note(uid, Cause::OldProvisioner);
                writer.publish(subject, EventReason::WaitingForOldProvisioner, message).await;
                Ok(Next::After(predecessor::POLL_INTERVAL))
            }
            Err(error) => Err(error.into()),
        };
        match outcome {
            Ok(next) => next,
            Err(ProvisionerError::Volume(VolumeError::DryRun)) => Next::Done,
            Err(ProvisionerError::Volume(error)) if error.is_conflict() => Next::Retry,
            Err(ProvisionerError::Kept(_, KeepReason::Changed)) => Next::Retry,
            Err(error) => {
                self.shared.causes.note(uid, &error);
                writer.publish(subject, on_failure, error.to_string()).await;
                Next::Retry
            }
        }
    }
}
