//! Ends the holds of `--hold-deletes`, so that nobody needs the sidecar afterwards.

use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::kubernetes::Context;
use crate::kubernetes::api::Stored;
use crate::kubernetes::holds::hand_back;
use crate::kubernetes::locate::VolumeError;
use crate::kubernetes::objects::Volume;

const CONCURRENCY: usize = 8;

pub struct HeldVolume {
    pub volume: Volume,
    /// Whether ceph-csi deletes it once it is handed back.
    pub is_waiting: bool,
    /// `None` if it was not asked for.
    pub outcome: Option<Result<(), VolumeError>>,
}

/// Those that wait for their deletion are handed back only if `ends_waiting`.
pub async fn run(context: &Context, ends_waiting: bool) -> Vec<HeldVolume> {
    let mut held = context.store.volumes.all();
    held.retain(|volume| volume.hold.is_some());
    held.sort_by(|a, b| (&a.claim, &a.name).cmp(&(&b.claim, &b.name)));
    let end = async |volume: &Arc<Stored<Volume>>| {
        // Its claim may be gone before its phase says so.
        let has_claim = context
            .store
            .claim_of(volume)
            .is_some_and(|claim| volume.claim_uid == Some(claim.uid) && !claim.is_deleting);
        let is_waiting =
            volume.reclaims_by_deleting && (volume.is_released() || volume.claim_uid.is_some() && !has_claim);
        let outcome = if is_waiting && !ends_waiting {
            None
        } else {
            Some(hand_back(context, volume, None).await.map(drop))
        };
        HeldVolume { volume: volume.record.clone(), is_waiting, outcome }
    };
    stream::iter(&held).map(end).buffered(CONCURRENCY).collect().await
}
