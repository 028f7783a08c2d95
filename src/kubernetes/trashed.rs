//! Finds the image of a deleted claim's record in Ceph.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::api::record_of;
use super::context::Context;
use super::locate::{Location, VolumeError};
use super::objects::Volume;
use super::records::TrashedVolume;
use crate::images::{Inspect, ListTrash, Page};
use crate::model::TrashEntry;

const CALLER: &str = "undelete";

/// By fsid and pool.
pub type Trashes = HashMap<(String, String), Result<Arc<[TrashEntry]>, VolumeError>>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ImageFate {
    InTrash {
        deleted: Timestamp,
        expires: Timestamp,
    },
    /// Someone has restored it, or the delete did not come about.
    InPool,
    Purged,
}

/// Also while Ceph cannot be asked for now. Without its Secret or its pool, the claim cannot come back anyway.
pub async fn is_still_in_trash(context: &Context, trashed: &TrashedVolume, trashes: &mut Trashes) -> bool {
    let Ok(Some(volume)) = record_of::<Volume>(&trashed.volume) else { return false };
    match find_image(context, &volume, trashed, trashes).await {
        Ok((_, whereabouts)) => matches!(whereabouts, ImageFate::InTrash { .. }),
        Err(error) => !error.is_bad_secret() && !error.is_missing_image(),
    }
}

pub async fn find_image(
    context: &Context,
    volume: &Volume,
    TrashedVolume { fsid, image_id, .. }: &TrashedVolume,
    trashes: &mut Trashes,
) -> Result<(Location, ImageFate), VolumeError> {
    let mut location = context.locate(volume).await?;
    location.route.target.fsid = Some(fsid.clone());
    let Location { image, route } = &location;
    let locator = &context.locator;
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
        Some(entry) => ImageFate::InTrash { deleted: entry.deleted, expires: entry.expires },
        None => match locator.ask(route, CALLER, Inspect(image.clone())).await {
            Ok(info) if info.id == *image_id => ImageFate::InPool,
            Err(error) if !error.is_missing_image() => return Err(error),
            _ => ImageFate::Purged,
        },
    };
    Ok((location, state))
}
