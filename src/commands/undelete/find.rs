//! Matches the records of deleted claims, and the PVs that have outlived theirs, with what Ceph still has.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::CALLER;
use crate::images::{Depth, FindInTrash};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, record_of};
use crate::kubernetes::locate::{Location, Login, VolumeError};
use crate::kubernetes::objects::{Source, Volume, VolumeManifest, split_ordinal};
use crate::kubernetes::pools::{Measured, measure};
use crate::kubernetes::records::{DeletedClaim, Lifetime, TrashedVolume, UndeleteStage};
use crate::kubernetes::trashed::{ImageFate, find_image};

const CONCURRENCY: usize = 16;

#[derive(Clone)]
pub struct Restorable {
    pub claim: NamespacedName,
    pub volume: Volume,
    /// Whether its PV was still there when it was found.
    pub has_volume: bool,
    pub(super) record: DeletedClaim,
    pub(super) trashed: TrashedVolume,
    pub image: Result<(Location, ImageFate), VolumeError>,
    /// Only once it has been measured.
    pub allocated: Option<u64>,
}

/// What `undelete` can do with a record. Of several for one name, it takes the first kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    Begun,
    Restorable,
    Back,
    /// It comes back only by its id, so that a repeat of `--replace` does not swap the two again.
    Replaced,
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

    pub(super) fn is_in_trash(&self) -> bool {
        matches!(self.image, Ok((_, ImageFate::InTrash { .. })))
    }

    /// When its claim was deleted, if that is known.
    pub fn deleted(&self) -> Option<Timestamp> {
        let stamp = self.volume.hold.as_ref().and_then(|hold| Some(hold.stamp.as_ref()?.released));
        match self.image {
            Ok((_, ImageFate::InTrash { deleted, .. })) => Some(deleted),
            _ => self.volume.released().or(stamp).or(self
                .record
                .claim
                .as_ref()
                .map(|_| self.record.lifetime.recorded)),
        }
    }

    /// Until when it can come back, if there is an end to that.
    pub fn expires(&self) -> Option<Timestamp> {
        match self.image {
            Ok((_, ImageFate::InTrash { expires, .. })) => Some(expires),
            _ => Some(self.volume.hold.as_ref()?.stamp.as_ref()?.until).filter(|_| self.has_volume),
        }
    }

    /// Whether a namespace that was made at this time may be another than the one that had the claim.
    pub fn is_older_than(&self, namespace_made: Timestamp) -> bool {
        self.trashed
            .volume
            .created()
            .into_iter()
            .chain(self.deleted())
            .min()
            .is_none_or(|time| time < namespace_made)
    }

    pub(super) fn prospect(&self) -> Prospect {
        let is_purged = matches!(self.image, Ok((_, ImageFate::Purged)));
        match self.record.lifetime.stage {
            UndeleteStage::Restoring if is_purged => Prospect::PurgedAfterBegun,
            _ if is_purged => Prospect::Purged,
            UndeleteStage::Restoring => Prospect::Begun,
            UndeleteStage::Deleted if self.volume.is_replaced => Prospect::Replaced,
            UndeleteStage::Deleted => Prospect::Restorable,
            UndeleteStage::Restored => Prospect::Back,
        }
    }

    /// Nothing else would ever drop an unfinished record.
    pub(super) async fn drop_record(&self, context: &Context) -> Result<(), ApiError> {
        context.records().open::<Lifetime>(&self.record.lifetime.claim_uid).await?.delete().await
    }
}

pub struct Candidates {
    /// One for each image, in order of claim.
    pub all: Vec<Restorable>,
    /// Of every deleted claim of those names, also if it has left nothing.
    pub lifetimes: Vec<Lifetime>,
}

pub async fn candidates(
    context: &Context,
    is_wanted: impl Fn(&NamespacedName) -> bool,
) -> Result<Candidates, ApiError> {
    let mut records = context.records().list_readable::<DeletedClaim>().await?;
    records.retain(|saved| is_wanted(&NamespacedName(saved.lifetime.claim_name.as_str().into())));
    // Of two for one image, the later is of a claim that was brought back and deleted again.
    records.sort_by_key(|saved| {
        std::cmp::Reverse((saved.lifetime.stage != UndeleteStage::Restored, saved.lifetime.recorded))
    });

    let mut survivors = context.store.volumes.all();
    survivors.retain(|volume| {
        let is_ours = |saved: &DeletedClaim| {
            *saved.lifetime.volume_name == *volume.name && saved.lifetime.stage == UndeleteStage::Restoring
        };
        (volume.is_released() || volume.is_reserved())
            && *volume.source != Source::Flex
            && volume.claim.as_ref().is_some_and(&is_wanted)
            && !records.iter().any(is_ours)
    });
    let found =
        stream::iter(&survivors).map(|volume| of_survivor(context, volume, &records)).buffered(CONCURRENCY);
    let mut all = Vec::from_iter(found.try_collect::<Vec<_>>().await?.into_iter().flatten());

    let mut trashes = HashMap::new();
    for record in &records {
        let Some(trashed) = record.trashed.clone() else { continue };
        let Some(volume) = record_of::<Volume>(&trashed.volume)? else { continue };
        let is_same = |later: &Restorable| {
            later.volume.name == volume.name && later.has_volume
                || (later.id(), &later.volume.pool) == (&trashed.image_id, &volume.pool)
        };
        if !all.iter().any(is_same) {
            let image = find_image(context, &volume, &trashed, &mut trashes).await;
            let has_volume = context.store.volumes.get(&volume.name).is_some_and(|now| now.uid == volume.uid);
            let (claim, volume, record) = (trashed.claim_name(), volume.record.clone(), record.clone());
            all.push(Restorable { claim, volume, has_volume, record, trashed, image, allocated: None });
        }
    }
    all.sort_by(|a, b| split_ordinal(&a.claim.0).cmp(&split_ordinal(&b.claim.0)));
    Ok(Candidates { all, lifetimes: records.into_iter().map(|record| record.lifetime).collect() })
}

async fn of_survivor(
    context: &Context,
    volume: &Volume,
    records: &[DeletedClaim],
) -> Result<Option<Restorable>, ApiError> {
    let Context { reader, store, locator, .. } = context;
    let Some(whole) =
        reader.get::<VolumeManifest>(&volume.name).await?.filter(|whole| whole.holder().is_none())
    else {
        return Ok(None);
    };
    let mut trashed =
        TrashedVolume { volume: whole.record.clone(), fsid: String::new(), image_id: String::new() };
    let find = async {
        let location =
            locator.reach(volume, Login::choose(volume, store.class(&volume.class).as_ref())).await?;
        trashed.fsid = locator.fsid(&location.route, &location.image.pool).await?;
        let (id, fate) = match locator.survey(volume, Ok(&location), CALLER, Depth::Size).await {
            Err(error) if error.is_missing_image() => {
                match locator.ask(&location.route, CALLER, FindInTrash(location.image.clone())).await? {
                    Some(entry) => {
                        (entry.id, ImageFate::InTrash { deleted: entry.deleted, expires: entry.expires })
                    }
                    None => (String::new(), ImageFate::Purged),
                }
            }
            image => (image?.id, ImageFate::InPool),
        };
        trashed.image_id = id;
        Ok((location, fate))
    };
    let image = find.await;
    let key = DeletedClaim::key_of(&whole);
    let earlier = records.iter().find(|saved| saved.lifetime.claim_uid == key);
    let record =
        DeletedClaim::of_survivor(trashed.clone(), earlier, volume.released().unwrap_or_else(Timestamp::now));
    Ok(Some(Restorable {
        claim: trashed.claim_name(),
        volume: volume.clone(),
        has_volume: true,
        record,
        trashed,
        image,
        allocated: None,
    }))
}

pub async fn measure_all(context: &Context, mut found: Vec<&mut Restorable>) {
    found.retain(|one| one.image.is_ok());
    let images = found.iter().filter_map(|one| Some(Measured::new(&one.image.as_ref().ok()?.0, one.id())));
    let outcomes = measure(context, images.collect()).await;
    for (one, usage) in found.into_iter().zip(outcomes) {
        one.allocated = usage.ok().map(|usage| usage.allocated_without_snapshots);
    }
}
