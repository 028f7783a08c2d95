//! Deletes an image, but only while the API server confirms that no other volume has it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use uuid::Uuid;

use super::plan::{Obstacle, obstacle, should_delete};
use super::{Provisioner, ProvisionerError};
use crate::images::{Call, Delete, Deleted, Guard};
use crate::kubernetes::api::Subject;
use crate::kubernetes::volumes::{Location, Namesakes, Volume, sharers};
use crate::kubernetes::{Context, Intent, Verb};
use crate::model::{self, Error, ImageRef, Reason};

/// Removing a large image takes long, and giving up would not make it any faster.
const DELETE_TIMEOUT: Duration = Duration::from_secs(3600);

/// `owner` is the UID of the released volume whose image it is; `None` for an image that never got one.
pub async fn remove_image(
    provisioner: &Arc<Provisioner>,
    subject: &Subject,
    owner: Option<Uuid>,
    location: &Location,
) -> Result<Deleted, ProvisionerError> {
    let (context, Location { image, route }) = (&*provisioner.context, location);
    let kept = |obstacle| ProvisionerError::Kept(image.to_string(), obstacle);
    let mut changes = std::pin::pin!(context.store.volumes.changes());
    let check = Arc::new(Check { provisioner: provisioner.clone(), owner, found: Mutex::default() });

    // What the store already knows costs no request, however often it is asked.
    let (fsid, known) =
        (context.locator.fsid(route, &image.pool).await?, context.store.namesakes(image.name.as_str()));
    if let Some(obstacle) = check.obstacle(&fsid, image, &known).await {
        return Err(kept(obstacle));
    }

    let call = Call { guard: Some(check.clone()), ..route.call(subject, Some(DELETE_TIMEOUT)) };
    let job = Delete { image: image.clone(), expected_id: None, allow_missing: true, trash_period: None };
    let intent = Intent { subject, verb: Verb::Delete, bytes: None };
    let is_news = |changed: &Volume| {
        *changed.image == *image.name.as_str() && !known.volumes.iter().any(|old| old.record == *changed)
    };
    let news = async { while changes.next().await.is_some_and(|changed| !is_news(&changed)) {} };
    // Leaving the call stops it, up to the moment of its write.
    let deleted = tokio::select! {
        biased;
        () = news => return Err(kept(Obstacle::Changed)),
        deleted = context.change_image(location, intent, context.images.delete(call, job)) => deleted,
    };
    deleted.map_err(|error| check.found.lock().take().map_or_else(|| error.into(), kept))
}

/// Asks again just before the write, and this time the API server.
struct Check {
    provisioner: Arc<Provisioner>,
    owner: Option<Uuid>,
    found: Mutex<Option<Obstacle>>,
}

impl Check {
    async fn obstacle(&self, fsid: &str, image: &ImageRef, namesakes: &Namesakes) -> Option<Obstacle> {
        let Context { locator, store, .. } = &*self.provisioner.context;
        let (own, others): (Vec<_>, Vec<_>) =
            namesakes.volumes.iter().cloned().partition(|volume| self.owner == Some(volume.uid));
        let is_still_due =
            self.owner.is_none() || own.iter().any(|own| should_delete(&self.provisioner.name, own));
        let sharers = sharers(locator, store, (Some(fsid), &image.pool), &others).await;
        obstacle(is_still_due, &sharers, &namesakes.unreadable)
    }

    async fn confirm(&self, fsid: &str, image: &ImageRef) -> model::Result<()> {
        let namesakes =
            self.provisioner.context.fresh_namesakes(image.name.as_str()).await.map_err(|error| {
                Error::new(
                    Reason::KubernetesUnavailable,
                    format!("cannot prove that no other volume has it: {error}"),
                )
            })?;
        let Some(obstacle) = self.obstacle(fsid, image, &namesakes).await else { return Ok(()) };
        let error = Error::new(Reason::Cancelled, obstacle.to_string());
        *self.found.lock() = Some(obstacle);
        Err(error)
    }
}

impl Guard for Check {
    fn approve<'a>(&'a self, fsid: &'a str, image: &'a ImageRef) -> BoxFuture<'a, model::Result<()>> {
        self.confirm(fsid, image).boxed()
    }
}
