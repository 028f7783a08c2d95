//! Takes up the moves that an earlier run has left unfinished. Anything may have happened since.

use futures::{StreamExt, stream};

use super::Migration;
use super::forms::RETAIN;
use super::observe::{Known, Memory};
use super::obstacle::{Obstacle, ObstacleReason as Reason};
use super::plan::{Side, Slot};
use super::report::{State, VolumeEntry};
use super::schedule::IDLE_AT_ONCE;
use super::select::group_by_pods;
use super::swap::Swap;
use super::tally::Tally;
use crate::images::{ImageIdentity, PoolIdentity};
use crate::kubernetes::api::{ApiError, remove};
use crate::kubernetes::users::Evidence;
use crate::kubernetes::volumes::{Driver, SavedMove};

impl Migration<'_> {
    pub(super) async fn resume(&self, records: Vec<SavedMove>, tally: &mut Tally) -> Result<(), ApiError> {
        let refusal = self.check_destination().err();
        if !self.options.apply || refusal.is_some() {
            self.add(tally, records.iter().map(|record| entry(record, State::Unfinished, refusal.clone())));
            return Ok(());
        }
        records.iter().for_each(|record| self.open(record));
        let mut groups = Vec::new();
        for records in group_by_pods(records.into_iter().map(|record| (record.clone(), record.pods))) {
            groups.push(self.take_up(records).await?);
        }
        // Only one group can have had pods, so these need not wait for each other.
        let finish = |mut group: Vec<Swap>| async move {
            self.swap(&mut group).await;
            group
        };
        let mut finished = stream::iter(groups).map(finish).buffer_unordered(IDLE_AT_ONCE);
        while let Some(group) = finished.next().await {
            let (done, to_begin_anew): (Vec<_>, Vec<_>) =
                group.into_iter().partition(|swap| match swap.entry.verdict.state {
                    State::Moved => swap.record.to == self.options.to,
                    _ => !swap.entry.verdict.obstacles.is_empty(),
                });
            tally
                .earlier_notes
                .extend(to_begin_anew.into_iter().map(|swap| (swap.entry.volume, swap.entry.verdict.notes)));
            self.add_swapped(tally, done);
        }
        Ok(())
    }

    async fn take_up(&self, records: Vec<SavedMove>) -> Result<Vec<Swap>, ApiError> {
        let (mut memory, mut alive) = (Memory { is_saved: true, ..Memory::default() }, Vec::new());
        for mut record in records {
            let look = self.patiently(|| self.look(&record, memory, Known::default())).await?;
            // The run that began it may have had other flags, or been of a release that kept Delete.
            let has_its_policy =
                matches!(look.slot, Slot::Created { side: Side::New, is_retained: false, .. });
            if record.to == Driver::Csi && !self.options.keep_delete_policy && !has_its_policy {
                record.csi.reclaim_policy = RETAIN.into();
            }
            // That release also gave a static volume this Secret, with which ceph-csi never detaches it.
            if record.journal.is_none() {
                remove(&mut record.csi.source, &["controllerPublishSecretRef"]);
            }
            // A move that had not yet deleted its PV is taken back, and then passes the gates anew.
            let is_untouched = matches!(look.slot, Slot::Original { is_deleting: false, .. });
            memory.is_superseded |= is_untouched || record.to != self.options.to;
            alive.push(record);
        }
        let mut swaps = Vec::new();
        for record in alive {
            let mut swap =
                Swap::new(record.clone(), entry(&record, State::Unfinished, None), memory, Known::default());
            // Someone who has seen ClaimLost may have made a PV of their own for the image.
            if let Some(other) = self.other_user(&record).await {
                swap.keep_retained(&other);
                if !memory.is_superseded {
                    swap.fail(Reason::ImageShared.because(other));
                }
            }
            swaps.push(swap);
        }
        Ok(swaps)
    }

    async fn other_user(&self, record: &SavedMove) -> Option<String> {
        for driver in [Driver::InTree, Driver::Csi] {
            let Ok(image) = format!("{}/{}", record.image.pool, record.form(driver).image_name).parse()
            else {
                continue;
            };
            let pool = PoolIdentity { fsid: record.image.fsid.clone(), pool_id: record.image.pool_id };
            let image = ImageIdentity::new(&image, Some(&pool));
            let users = Evidence::stored(&self.context.store, image.name)
                .users(self.context, image, Some(&record.volume))
                .await;
            let other = users
                .volumes
                .iter()
                .find(|other| *other.volume.name != *record.volume)
                .map(ToString::to_string);
            let other = other
                .or(users.unknown.first().map(|unknown| format!("{unknown}, and may have the same image")));
            if other.is_some() {
                return other;
            }
        }
        None
    }
}

fn entry(record: &SavedMove, state: State, obstacle: Option<Obstacle>) -> VolumeEntry {
    let mut entry = VolumeEntry::of(record, state);
    entry.verdict.obstacles.extend(obstacle);
    entry
}
