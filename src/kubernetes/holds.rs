//! Gives a held volume back to its provisioner, for the controller and for the commands that end a hold.

use std::sync::Arc;
use std::time::Duration;

use super::api::{EventReason, Precondition, Stored};
use super::context::Context;
use super::locate::{Location, VolumeError};
use super::objects::Volume;
use crate::images::{HoldStamp, PrepareHandBack, StampHold};

/// For the removal of safety snapshots.
const TIMEOUT: Duration = Duration::from_secs(600);

/// ceph-csi then deletes a volume that is released and has the policy Delete, so its image is made ready first.
/// `due` is the deadline that has passed, unless a user asks. Returns false if the image has been in use since that.
///
/// The write names the version that was judged, so a volume that has come back meanwhile stays.
pub async fn hand_back(
    context: &Context,
    volume: &Arc<Stored<Volume>>,
    due: Option<&HoldStamp>,
) -> Result<bool, VolumeError> {
    let Context { images, writer, store, .. } = context;
    let Some(hold) = &volume.hold else { return Ok(true) };
    let is_final = volume.is_released() && volume.reclaims_by_deleting;
    if is_final && !writer.is_dry_run() {
        let Location { image, route } = context.locate(volume).await?;
        let job = PrepareHandBack { image, stamp: due.cloned() };
        let call = route.call(volume.subject(), Some(TIMEOUT));
        if !images.run(call, job).await.map_err(|error| route.explain(error))? {
            return Ok(false);
        }
        crate::fault::hold_at("handing-back");
    }
    store.volumes.learn(writer.patch(volume, Precondition::Unchanged, hold.hand_back_patch()).await?);
    if is_final {
        let message =
            format!("the hold has ended, and ceph-csi now deletes image {} for good", volume.image_path());
        writer.publish(&volume.subject(), EventReason::VolumeHandedBack, message).await;
    } else if hold.stamp.is_some() && !writer.is_dry_run() {
        // The job logs its own failure, and the hold has ended either way.
        let _ = stamp_image(context, volume, None).await;
    }
    Ok(true)
}

/// A deadline on a PV counts only while its image has it too.
pub async fn stamp_image(
    context: &Context,
    volume: &Volume,
    stamp: Option<HoldStamp>,
) -> Result<(), VolumeError> {
    let Location { image, route } = context.locate(volume).await?;
    let stamped = context.images.run(route.call(volume.subject(), None), StampHold(image, stamp)).await;
    stamped.map(drop).map_err(|error| route.explain(error))
}
