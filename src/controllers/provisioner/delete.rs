//! Deletes the image of a released volume, and only then the PV.

use std::sync::Arc;

use super::plan::should_delete;
use super::removal::remove_image;
use super::{Provisioner, ProvisionerError};
use crate::controllers::Shared;
use crate::fault::hold_at;
use crate::images::Deleted;
use crate::kubernetes::api::EventReason;
use crate::kubernetes::objects::Volume;
use crate::kubernetes::runtime::{Controller, Next};

pub struct Deleter(pub Arc<Provisioner>);

impl Controller for Deleter {
    const NAME: &str = "delete";

    fn lane(&self, key: &str) -> Option<String> {
        let Shared { context, settings, .. } = &*self.0.shared;
        let name = &self.0.name;
        let volume = context.store.volumes.get(key)?;
        (should_delete(name, &volume) && settings.classes.serves(&volume.class))
            .then(|| volume.class.to_string())
    }

    async fn reconcile(&self, key: &str) -> Next {
        let Some(volume) = self.0.shared.context.store.volumes.get(key) else { return Next::Done };
        let work = Box::pin(self.delete(&volume));
        self.0.attempt((&volume.subject(), volume.uid), EventReason::VolumeFailedDelete, work).await
    }
}

impl Deleter {
    async fn delete(&self, volume: &Volume) -> Result<Next, ProvisionerError> {
        let Shared { context, .. } = &*self.0.shared;
        let name = &self.0.name;
        let subject = volume.subject();
        let location = context.locate(volume).await?;
        let image = match &volume.claim {
            Some(claim) => format!("{} of claim {claim}", location.image),
            None => location.image.to_string(),
        };
        let message = match remove_image(&self.0, &subject, Some(volume), &location).await? {
            Deleted::Removed { .. } => format!("removed image {image}"),
            Deleted::Trashed { entry, .. } => {
                format!(
                    "moved image {image} to the trash as id {} until {}; that frees no space before then",
                    entry.id, entry.expires
                )
            }
            Deleted::AlreadyMissing => format!("image {image} was already missing, which counts as deleted"),
        };
        hold_at("image-deleted");
        context.writer.publish(&subject, EventReason::VolumeDeleted, message).await;
        // Someone who has set Retain meanwhile needs the PV to get the image back.
        let now = context.reader.get::<Volume>(&volume.name).await?;
        if let Some(now) = now.filter(|now| now.uid == volume.uid && should_delete(name, now)) {
            context.writer.delete(&now).await?;
        }
        Ok(Next::Done)
    }
}
