//! Notices an image that has become smaller than its PV, as after `rbd snap rollback`. Nothing in
//! Kubernetes changes then, so only looking finds it.

use std::time::Duration;

use crate::images::Depth;
use crate::kubernetes::Context;
use crate::kubernetes::api::EventReason;
use crate::kubernetes::volumes::ClassFilter;
use crate::model::size::human;

/// One image at a time, since nobody is waiting for it.
pub async fn check_sizes(context: &Context, classes: &ClassFilter, interval: Duration) {
    let Context { store, writer, .. } = context;
    loop {
        tokio::time::sleep(interval).await;
        let locator = context.locator.remembering();
        for volume in
            store.volumes.all().iter().filter(|volume| volume.is_ours() && classes.serves(&volume.class))
        {
            let class = store.class(&volume.class);
            let survey = |depth| locator.survey(volume, class.as_ref(), "size check", depth);
            let found = match survey(Depth::Size).await {
                // The quick look takes too few requests to hear of a renamed pool.
                Ok((_, image)) if image.size < volume.capacity => survey(Depth::Details).await,
                found => found,
            };
            let (image, size) = match found {
                Ok((location, image)) => (location.image, image.size),
                Err(error) => {
                    tracing::debug!(object = volume.subject().to_string(), %error, "cannot check the size");
                    continue;
                }
            };
            let is_current = store.volumes.get(&volume.name).is_some_and(|now| now.record == volume.record);
            if size < volume.capacity && is_current {
                let message = format!(
                    "image {image} has {}, but volume {} says {}; grow it back with `rbd-sidecar resize {image} --size {}`",
                    human(size),
                    volume.name,
                    human(volume.capacity),
                    human(volume.capacity).replace(' ', "")
                );
                let subject =
                    store.claim_of(volume).map_or_else(|| volume.subject(), |claim| claim.subject());
                writer.publish(&subject, EventReason::ImageTooSmall, message).await;
            }
        }
    }
}
