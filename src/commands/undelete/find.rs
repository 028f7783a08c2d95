//! Matches the records of deleted claims with what Ceph still has.

use std::collections::HashMap;

use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, record_of};
use crate::kubernetes::locate::{Location, VolumeError};
use crate::kubernetes::objects::Volume;
use crate::kubernetes::records::{DeletedClaim, TrashedVolume, UndeleteStage};
use crate::kubernetes::trashed::{ImageFate, find_image};

pub struct Restorable {
    pub claim: NamespacedName,
    pub volume: Volume,
    pub(super) record: DeletedClaim,
    pub(super) trashed: TrashedVolume,
    pub image: Result<(Location, ImageFate), VolumeError>,
}

/// What `undelete` can do with a record. Of several for one name, it takes the first kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    Begun,
    Restorable,
    Back,
    PurgedAfterBegun,
    Purged,
}

impl Restorable {
    pub fn id(&self) -> &str {
        &self.trashed.image_id
    }

    pub fn is_unfinished(&self) -> bool {
        self.record.lifetime.stage == UndeleteStage::Restoring
    }

    pub(super) fn prospect(&self) -> Prospect {
        let is_purged = matches!(self.image, Ok((_, ImageFate::Purged)));
        match self.record.lifetime.stage {
            UndeleteStage::Restoring if is_purged => Prospect::PurgedAfterBegun,
            _ if is_purged => Prospect::Purged,
            UndeleteStage::Restoring => Prospect::Begun,
            UndeleteStage::Deleted => Prospect::Restorable,
            UndeleteStage::Restored => Prospect::Back,
        }
    }
}

/// The latest record of each image whose claim is wanted, in order of claim.
pub async fn candidates(
    context: &Context,
    is_wanted: impl Fn(&NamespacedName) -> bool,
) -> Result<Vec<Restorable>, ApiError> {
    let mut records = context.records().list_readable::<DeletedClaim>().await?;
    // Of two for one image, the later is of a claim that was brought back and deleted again.
    records.sort_by_key(|saved| {
        std::cmp::Reverse((saved.lifetime.stage != UndeleteStage::Restored, saved.lifetime.recorded))
    });
    let mut found = Vec::<Restorable>::new();
    let mut trashes = HashMap::new();
    for record in &records {
        let Some(trashed) = record.trashed.clone().filter(|trashed| is_wanted(&trashed.claim_name())) else {
            continue;
        };
        let Some(volume) = record_of::<Volume>(&trashed.volume)? else { continue };
        if found.iter().any(|later| (later.id(), &later.volume.pool) == (&trashed.image_id, &volume.pool)) {
            continue;
        }
        let image = find_image(context, &volume, &trashed, &mut trashes).await;
        found.push(Restorable {
            claim: trashed.claim_name(),
            volume: volume.record.clone(),
            record: record.clone(),
            trashed,
            image,
        });
    }
    found.sort_by(|a, b| a.claim.cmp(&b.claim));
    Ok(found)
}
