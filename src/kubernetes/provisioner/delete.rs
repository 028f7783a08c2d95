//! Deletes the image of a released volume, and only then the PV.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};

use super::plan::should_delete;
use super::{DELETE_TIMEOUT, Provisioner};
use crate::fault::hold_at;
use crate::images::{Delete, Deleted};
use crate::kubernetes::events::{EventReason, Subject};
use crate::kubernetes::problem::Problem;
use crate::kubernetes::queue::{Controller, Next};
use crate::kubernetes::records::Volume;

pub struct Deleter(pub Arc<Provisioner>);

impl Controller for Deleter {
    fn lane(&self, key: &str) -> Option<String> {
        let Provisioner { context, name, .. } = &*self.0;
        let volume = context.cache.volumes.get(key)?;
        (should_delete(name, &volume) && context.serves_class(&volume.class)).then(|| volume.class.clone())
    }

    async fn reconcile(&self, key: &str) -> Next {
        let Some(volume) = self.0.context.cache.volumes.get(key) else { return Next::Done };
        self.0.attempt(Subject::Volume(&volume), EventReason::VolumeFailedDelete, self.delete(&volume)).await
    }
}

impl Deleter {
    async fn delete(&self, volume: &Volume) -> Result<Next, Problem> {
        let Provisioner { context, name, .. } = &*self.0;
        let mut changes = context.cache.volumes.changes();
        let location = context.access.locate(volume, context.cache.class(&volume.class).as_ref()).await?;
        let (image, route) = (&location.image, &location.route);
        // Connects, so that little time passes between the checks below and the delete.
        context.access.fsid(route, &image.pool).await?;
        if !context.cache.volumes.is_current() {
            return Ok(Next::Retry);
        }
        if let Some(other) = context.sharer(&volume.name, &location, |_| true).await {
            return Err(Problem::Other(format!(
                "not deleting image {image}: volume {other} points at it too; set this volume to Retain and delete it by hand"
            )));
        }
        // Someone may have just set it to Retain.
        let api = Api::<PersistentVolume>::all(context.client.clone());
        let fresh = api
            .get_opt(&volume.name)
            .await
            .map_err(Problem::trying_to("read the volume"))?
            .and_then(Volume::read);
        if !fresh.is_some_and(|fresh| fresh.uid == volume.uid && should_delete(name, &fresh)) {
            return Ok(Next::Done);
        }
        if context.options.dry_run {
            tracing::info!(volume = volume.name, %image, "dry run: would delete");
            return Ok(Next::Done);
        }

        let subject = Subject::Volume(volume);
        let job = Delete { image: image.clone(), expected_id: None, allow_missing: true, trash_period: None };
        // The delete may wait long for a thread. Leaving it meanwhile stops it before it writes.
        let is_news = |changed: &Volume| changed.image_key() == volume.image_key() && changed != volume;
        let deleted = tokio::select! {
            biased;
            () = async { while changes.next().await.is_some_and(|changed| !is_news(&changed)) {} } => return Ok(Next::Retry),
            deleted = context.images.delete(route.call(subject, Some(DELETE_TIMEOUT)), job) => deleted,
        };
        let message = match deleted.map_err(|error| route.blame(error))? {
            Deleted::Removed { .. } => format!("removed image {image}"),
            Deleted::Trashed { entry, .. } => {
                format!("moved image {image} to the trash as id {} until {}", entry.id, entry.expires)
            }
            Deleted::AlreadyMissing => format!("image {image} was already missing, which counts as deleted"),
        };
        hold_at("image-deleted");
        context.events.publish(subject, EventReason::VolumeDeleted, message).await;
        let this_one = DeleteParams::default()
            .preconditions(Preconditions { uid: Some(volume.uid.clone()), resource_version: None });
        api.delete(&volume.name, &this_one).await.map_err(Problem::trying_to("delete the volume"))?;
        Ok(Next::Done)
    }
}
