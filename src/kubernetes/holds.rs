//! Gives a held volume back to its provisioner, for the controller and for the commands that end a hold.

use std::sync::Arc;
use std::time::Duration;

use super::api::{EventReason, Precondition, Stored};
use super::context::Context;
use super::locate::{Location, VolumeError};
use super::objects::Volume;
use super::users::Evidence;
use crate::images::{Harm, HoldStamp, PrepareHandBack, StampHold};
use crate::model::{Error, Reason};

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
        let location = context.locate(volume).await?;
        check_alone(context, volume, &location).await?;
        let Location { image, route } = location;
        let job = PrepareHandBack { image, stamp: due.cloned() };
        let call = route.call(volume.subject(), Some(TIMEOUT));
        if !images.run(call, job).await.map_err(|error| route.explain(error))? {
            return Ok(false);
        }
        crate::fault::hold_at("handing-back");
    } else if hold.stamp.is_some() && !writer.is_dry_run() {
        // Nothing would remove it later, and it would let a PV from a backup end the volume.
        stamp_image(context, volume, None).await?;
    }
    store.volumes.learn(writer.patch(volume, Precondition::Unchanged, hold.hand_back_patch()).await?);
    if is_final {
        let message =
            format!("the hold has ended, and ceph-csi now deletes image {} for good", volume.image_path());
        writer.publish(&volume.subject(), EventReason::VolumeHandedBack, message).await;
    }
    Ok(true)
}

/// Somebody may have rescued the data with a second PV, of which ceph-csi would know nothing.
async fn check_alone(context: &Context, volume: &Volume, location: &Location) -> Result<(), Error> {
    let evidence = Evidence::listed(context, location.image.name.as_str()).await;
    let mut users = evidence.users_of_volume(context, &volume.name, location).await;
    users.volumes.retain(|user| user.volume.name != volume.name);
    match users.keeper(Harm::Purge) {
        Some(other) => {
            Err(Error::new(Reason::ImageBound, format!("{other}; set this PV to Retain, and delete it")))
        }
        None => users.allow(Harm::Purge, false),
    }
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
