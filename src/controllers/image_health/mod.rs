//! Tells a claim's owner what is wrong with its image: that it is too small, as after `rbd snap rollback`, has
//! unfinished work on it, or is in the trash. Nothing in Kubernetes changes then, so only looking finds it.

use super::Shared;
use crate::images::{Depth, FindInTrash, KeepInTrash, Survey};
use crate::kubernetes::Context;
use crate::kubernetes::api::EventReason;
use crate::kubernetes::locate::{Location, Locator, Login, VolumeError};
use crate::kubernetes::objects::Volume;
use crate::model::Reason;
use crate::model::size::human;

const CALLER: &str = "health check";

/// One image at a time, since nobody is waiting for it.
pub async fn run(Shared { context, settings, .. }: &Shared) {
    loop {
        tokio::time::sleep(settings.size_check_interval).await;
        let locator = context.locator.remembering();
        let mut volumes = context.store.volumes.all();
        volumes.retain(|volume| settings.classes.serves(&volume.class) && !volume.awaits_deletion());
        for volume in volumes {
            if let Err(error) = check(context, &locator, &volume).await {
                tracing::debug!(object = volume.subject().to_string(), %error, "cannot check the image");
            }
        }
    }
}

async fn check(context: &Context, locator: &Locator, volume: &Volume) -> Result<(), VolumeError> {
    let Context { store, writer, .. } = context;
    let location = locator.reach(volume, Login::choose(volume, store.class(&volume.class).as_ref())).await?;
    let Location { image, route } = &location;
    let survey = |depth| locator.ask(route, CALLER, Survey::new(image, depth));
    let found = match survey(Depth::Size).await {
        // The quick look takes too few requests to hear of a renamed pool.
        Ok(found) if found.size < volume.capacity => survey(Depth::Details).await,
        found => found,
    };
    if store.volumes.get(&volume.name).is_none_or(|now| now.record != *volume) {
        return Ok(());
    }
    let found = match found {
        Err(error) if error.ceph_reason() == Some(Reason::ImageNotFound) => {
            return keep_if_in_trash(context, locator, volume, &location).await;
        }
        found => found?,
    };
    let subject = store.subject_of(volume);
    if let Some(condition) = found.conditions().first() {
        writer
            .publish(
                &subject,
                EventReason::ImageUnfinished,
                format!("image {image}: {}", condition.explain(image)),
            )
            .await;
    } else if found.size < volume.capacity {
        let message = format!(
            "image {image} has {}, but volume {} says {}; grow it back with `rbd-sidecar resize {image} --size {}`",
            human(found.size),
            volume.name,
            human(volume.capacity),
            human(volume.capacity).replace(' ', "")
        );
        writer.publish(&subject, EventReason::ImageTooSmall, message).await;
    }
    Ok(())
}

async fn keep_if_in_trash(
    context: &Context,
    locator: &Locator,
    volume: &Volume,
    Location { image, route }: &Location,
) -> Result<(), VolumeError> {
    let Some(entry) = locator.ask(route, CALLER, FindInTrash(image.clone())).await? else { return Ok(()) };
    if !context.writer.is_dry_run() {
        let keep =
            KeepInTrash { image: image.clone(), id: entry.id.clone(), volume: volume.name.to_string() };
        // The change logs its own failure, and the event matters all the more then.
        let _ = context.images.run(route.call(CALLER, None), keep).await;
    }
    context.report_image_in_trash(volume, &image.to_string(), &entry.id).await;
    Ok(())
}
