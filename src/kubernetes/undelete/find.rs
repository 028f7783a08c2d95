//! Matches the records of deleted claims with what Ceph still has.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::CALLER;
use crate::images::{Inspect, ListTrash, Page};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, record_of};
use crate::kubernetes::volumes::saved_claims::{DeletedClaim, Stage, TrashedVolume};
use crate::kubernetes::volumes::{Location, Saved, Volume, VolumeError};
use crate::model::TrashEntry;

/// By fsid and pool.
pub type Trashes = HashMap<(String, String), Result<Arc<[TrashEntry]>, VolumeError>>;

pub struct Restorable {
    pub claim: NamespacedName,
    pub volume: Volume,
    pub(super) record: DeletedClaim,
    pub(super) trashed: TrashedVolume,
    pub image: Result<(Location, Whereabouts), VolumeError>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Whereabouts {
    InTrash {
        deleted: Timestamp,
        expires: Timestamp,
    },
    /// Someone has restored it, or the delete did not come about.
    InPool,
    Purged,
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
        self.record.lifetime.stage == Stage::Restoring
    }

    pub(super) fn prospect(&self) -> Prospect {
        let is_purged = matches!(self.image, Ok((_, Whereabouts::Purged)));
        match self.record.lifetime.stage {
            Stage::Restoring if is_purged => Prospect::PurgedAfterBegun,
            _ if is_purged => Prospect::Purged,
            Stage::Restoring => Prospect::Begun,
            Stage::Deleted => Prospect::Restorable,
            Stage::Restored => Prospect::Back,
        }
    }
}

/// The latest record of each image whose claim is wanted, in order of claim.
pub async fn candidates(
    context: &Context,
    is_wanted: impl Fn(&NamespacedName) -> bool,
) -> Result<Vec<Restorable>, ApiError> {
    let mut records = Saved::<DeletedClaim>::list_readable(&context.reader, &context.state_namespace).await?;
    // Of two for one image, the later is of a claim that was brought back and deleted again.
    records.sort_by_key(|saved| {
        std::cmp::Reverse((saved.0.lifetime.stage != Stage::Restored, saved.0.lifetime.recorded))
    });
    let (mut found, mut trashes) = (Vec::<Restorable>::new(), HashMap::new());
    for record in records.iter().map(|saved| &saved.0) {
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

/// Also while Ceph cannot be asked for now. Without its Secret or its pool, the claim cannot come back anyway.
pub async fn is_still_in_trash(context: &Context, trashed: &TrashedVolume, trashes: &mut Trashes) -> bool {
    let Ok(Some(volume)) = record_of::<Volume>(&trashed.volume) else { return false };
    match find_image(context, &volume, trashed, trashes).await {
        Ok((_, whereabouts)) => matches!(whereabouts, Whereabouts::InTrash { .. }),
        Err(error) => !error.is_bad_secret() && !error.is_missing_image(),
    }
}

async fn find_image(
    context: &Context,
    volume: &Volume,
    TrashedVolume { fsid, image_id, .. }: &TrashedVolume,
    trashes: &mut Trashes,
) -> Result<(Location, Whereabouts), VolumeError> {
    let mut location = context.locate(volume).await?;
    location.route.target.fsid = Some(fsid.clone());
    let (Location { image, route }, locator) = (&location, &context.locator);
    locator.fsid(route, &image.pool).await?;
    let place = (fsid.clone(), image.pool.to_string());
    let trash = match trashes.get(&place) {
        Some(trash) => trash.clone(),
        None => {
            let listing = locator
                .ask(
                    route,
                    CALLER,
                    ListTrash(Page { pool: image.pool.clone(), after: None, size: usize::MAX }),
                )
                .await;
            trashes.entry(place).or_insert(listing.map(|listing| listing.items.into())).clone()
        }
    };
    let state = match trash?.iter().find(|entry| entry.id == *image_id) {
        Some(entry) => Whereabouts::InTrash { deleted: entry.deleted, expires: entry.expires },
        None => match locator.ask(route, CALLER, Inspect(image.clone())).await {
            Ok(info) if info.id == *image_id => Whereabouts::InPool,
            Err(error) if !error.is_missing_image() => return Err(error),
            _ => Whereabouts::Purged,
        },
    };
    Ok((location, state))
}
