//! Takes up the moves that an earlier run has left unfinished. Anything may have happened since.

use futures::{StreamExt, stream};

use super::IDLE_AT_ONCE;
use super::select::group_by_pods;
use super::tally::Tally;
use crate::commands::migrate::forms::Side;
use crate::commands::migrate::migration::Migration;
use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason as Reason};
use crate::commands::migrate::report::{State, VolumeEntry};
use crate::commands::migrate::swap::{FoundVolume, Swap, classify, swap_together};
use crate::images::{ImageIdentity, PoolIdentity};
use crate::kubernetes::api::ApiError;
use crate::kubernetes::objects::{Driver, DriverSource, ReclaimPolicy, VolumeManifest};
use crate::kubernetes::records::SavedMove;
use crate::kubernetes::users::Evidence;

pub async fn resume(
    migration: &Migration<'_>,
    records: Vec<SavedMove>,
    tally: &mut Tally<'_>,
) -> Result<(), ApiError> {
    let refusal = migration.check_destination().err();
    if !migration.options.apply || refusal.is_some() {
        tally.add(records.iter().map(|record| unfinished(record, refusal.clone())));
        return Ok(());
    }
    records.iter().for_each(|record| migration.open_move(record));
    let mut groups = Vec::new();
    for records in group_by_pods(records.into_iter().map(|record| (record.clone(), record.pods))) {
        groups.push(Box::pin(take_up(migration, records)).await?);
    }
    // Only one group can have had pods, so these need not wait for each other.
    let finish = async |mut group: Vec<_>| {
        swap_together(&mut group).await;
        group
    };
    let mut finished = stream::iter(groups).map(&finish).buffer_unordered(IDLE_AT_ONCE);
    while let Some(group) = finished.next().await {
        let (done, to_begin_anew): (Vec<_>, Vec<_>) =
            group.into_iter().partition(|swap| match swap.entry.verdict.state {
                State::Moved => swap.record.to == migration.options.to,
                _ => !swap.entry.verdict.obstacles.is_empty(),
            });
        tally
            .earlier_notes
            .extend(to_begin_anew.into_iter().map(|swap| (swap.entry.volume, swap.entry.verdict.notes)));
        tally.add_swapped(done);
    }
    Ok(())
}

async fn take_up<'a>(
    migration: &'a Migration<'a>,
    records: Vec<SavedMove>,
) -> Result<Vec<Swap<'a>>, ApiError> {
    let mut is_superseded = false;
    let mut alive = Vec::new();
    for mut record in records {
        let volume =
            migration.patiently(|| migration.context.reader.get::<VolumeManifest>(&record.volume)).await?;
        let found = volume.map(|volume| classify(&record, &volume));
        // The run that began it may have had other flags, or been of a release that kept Delete.
        let has_its_policy =
            matches!(found, Some(FoundVolume::Created { side: Side::New, is_retained: false, .. }));
        if record.to == Driver::Csi && !migration.options.keep_delete_policy && !has_its_policy {
            record.csi.reclaim_policy = ReclaimPolicy::Retain;
        }
        // That release also gave a static volume this Secret, with which ceph-csi never detaches it.
        if let (None, DriverSource::Csi(source)) = (&record.journal, &mut record.csi.source) {
            source.controller_publish_secret_ref = None;
        }
        // A move that had not yet deleted its PV is taken back, and then passes the gates anew.
        let is_untouched = matches!(found, Some(FoundVolume::Original { is_deleting: false, .. }));
        is_superseded |= is_untouched || record.to != migration.options.to;
        alive.push(record);
    }
    let mut swaps = Vec::new();
    for record in alive {
        let mut swap = Swap::resumed(migration, record.clone(), is_superseded);
        // Someone who has seen ClaimLost may have made a PV of their own for the image.
        if let Some(other) = other_user(migration, &record).await {
            swap.keep_retained(&other);
            if !is_superseded {
                swap.give_up(Reason::ImageShared.because(other));
            }
        }
        swaps.push(swap);
    }
    Ok(swaps)
}

async fn other_user(migration: &Migration<'_>, record: &SavedMove) -> Option<String> {
    for driver in [Driver::InTree, Driver::Csi] {
        let Ok(image) = format!("{}/{}", record.image.pool, record.form(driver).image_name).parse() else {
            continue;
        };
        let pool = PoolIdentity { fsid: record.image.fsid.clone(), pool_id: record.image.pool_id };
        let image = ImageIdentity::new(&image, Some(&pool));
        let users = Evidence::stored(&migration.context.store, image.name)
            .users(migration.context, image, Some(&record.volume))
            .await;
        let other =
            users.volumes.iter().find(|other| *other.volume.name != *record.volume).map(ToString::to_string);
        let other =
            other.or(users.unknown.first().map(|unknown| format!("{unknown}, and may have the same image")));
        if other.is_some() {
            return other;
        }
    }
    None
}

fn unfinished(record: &SavedMove, obstacle: Option<Obstacle>) -> VolumeEntry {
    let mut entry = VolumeEntry::of(record, State::Unfinished);
    entry.verdict.obstacles.extend(obstacle);
    entry
}
