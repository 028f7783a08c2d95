//! Ends the safety snapshots that have served.

use jiff::Timestamp;

use crate::ceph::{Errno, Image, TrashSource, TrashState, Trashed};
use crate::images::checks::{check_lock_owner, identify, users};
use crate::images::context::JobContext;
use crate::images::errors::JobResult;
use crate::images::job::{Job, JobKind, LongWork, Operation, Summary};
use crate::images::marks::{
    Mark, SafetyMark, UnfinishedRollback, journal_user, removable_safety_snapshots, trash_mark,
};
use crate::images::scheduling::{IfPoolIsFull, Lease, entry_lease_name, with_lease};
use crate::images::snapshot::to_change::{self, clones_of};
use crate::model::Pool;

pub struct ExpireSnapshots {
    pool: Pool,
    image_id: String,
    lease_name: String,
}

/// Where an image is, by its id.
enum ImagePlace {
    Pool { name: String },
    Trash(Trashed),
    Nowhere,
}

impl ImagePlace {
    fn of(context: &JobContext, id: &str) -> JobResult<Self> {
        Ok(match context.io.listed_name(id)? {
            Some(name) => Self::Pool { name: String::from_utf8_lossy(&name).into_owned() },
            None => context.io.trash_get(id)?.map_or(Self::Nowhere, Self::Trash),
        })
    }

    /// The lease that the other jobs on the image take.
    fn lease_name(&self, id: &str) -> String {
        match self {
            Self::Pool { name } => name.clone(),
            Self::Trash(entry) => entry_lease_name(entry),
            Self::Nowhere => format!("@{id}"),
        }
    }

    /// ceph-csi passes an image through the trash with no period.
    fn as_deleted_at_once(&self, context: &JobContext) -> JobResult<Option<&Trashed>> {
        let Self::Trash(entry) = self else { return Ok(None) };
        let is_at_once = entry.source == TrashSource::User
            && matches!(entry.state, TrashState::Normal | TrashState::Removing)
            && entry.expires == entry.deleted;
        Ok((is_at_once && trash_mark::of(context, entry)?.is_none()).then_some(entry))
    }
}

/// The images in the index that may need something done. The job checks again.
pub fn find_due(context: &JobContext) -> JobResult<Vec<ExpireSnapshots>> {
    let now = Timestamp::now().as_second();
    let mut due = Vec::new();
    for id in context.io.omap_keys(SafetyMark::INDEX)? {
        let attributes = context.io.image_attributes(&id)?;
        let marks = Vec::from_iter(SafetyMark::all(&attributes).map(|(_, mark)| mark));
        let has_expired =
            UnfinishedRollback::of(&attributes).is_none() && marks.iter().any(|mark| is_over(mark, now));
        let place = ImagePlace::of(context, &id)?;
        if marks.is_empty() || has_expired || place.as_deleted_at_once(context)?.is_some() {
            due.push(ExpireSnapshots {
                pool: context.pool.clone(),
                lease_name: place.lease_name(&id),
                image_id: id,
            });
        }
    }
    Ok(due)
}

fn is_over(mark: &SafetyMark, now: i64) -> bool {
    mark.expires.is_some_and(|expires| expires < now)
}

impl Job for ExpireSnapshots {
    /// Whether it removed any.
    type Output = bool;
    const OPERATION: Operation = Operation::DeleteSnapshot;
    const KIND: JobKind = JobKind::Long(LongWork::Removal);
    /// The next scan decides afresh.
    const MAY_RETRY: bool = false;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.pool, Some(&self.lease_name))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        context.check_pool_names_with_monitor()?;
        with_lease(context, &self.lease_name, IfPoolIsFull::GoAhead, |lease| self.expire(context, lease))
    }

    fn summary(has_removed: &bool) -> Summary {
        Summary {
            outcome: if *has_removed { "safety_snapshots_removed" } else { "no_longer_due" },
            ..Summary::default()
        }
    }
}

impl ExpireSnapshots {
    fn expire(&self, context: &JobContext, lease: &Lease) -> JobResult<bool> {
        let id = &self.image_id;
        let place = ImagePlace::of(context, id)?;
        if place.lease_name(id) != self.lease_name {
            return Ok(false);
        }
        let image = match Image::open_read_only_by_id(context.io, id) {
            Err(Errno::NOT_FOUND) => return self.forget(context).map(|()| false),
            image => image?,
        };
        let info = identify(context, &image, None)?;
        let mut due = self.due(context, lease, &image, &place)?;
        // A removal that was interrupted has only hidden its snapshot.
        let is_marked = |(id, name): &(u64, String)| SafetyMark::of(&image.attributes, name, *id).is_some();
        due.extend(image.hidden_snapshots()?.into_iter().filter(is_marked).map(|(id, _)| id));

        let mut has_removed = false;
        for snapshot_id in due {
            if clones_of(context, id, snapshot_id)?.is_empty() {
                check_lock_owner(context, &image, &info)?;
                lease.confirm()?;
                to_change::remove(context, &mut Image::open_by_id(context.io, id)?, snapshot_id)?;
                has_removed = true;
            }
        }
        self.drop_spent_marks(context)?;
        Ok(has_removed)
    }

    /// The ids of the snapshots whose time has come.
    fn due(
        &self,
        context: &JobContext,
        lease: &Lease,
        image: &Image,
        place: &ImagePlace,
    ) -> JobResult<Vec<u64>> {
        let mut ours = removable_safety_snapshots(image)?;
        // While a snapshot of the user's keeps the image too, ours are in nobody's way and may yet be needed.
        let blocks_csi = match place.as_deleted_at_once(context)? {
            Some(entry) if ours.len() == image.snapshots()?.len() => {
                let is_csi_volume = ours.iter().any(|(_, mark)| mark.is_csi_volume)
                    || journal_user(context, &entry.name, &entry.id)?.is_some();
                // `rbd trash mv` looks the same, but leaves the PV in use.
                if is_csi_volume {
                    users::check_no_volume_wants(context, entry)?;
                }
                is_csi_volume
            }
            _ => false,
        };
        if !blocks_csi {
            let now = lease.checked_time()?.min(Timestamp::now()).as_second();
            let is_whole = UnfinishedRollback::of(&image.attributes).is_none();
            ours.retain(|(_, mark)| is_whole && is_over(mark, now));
        }
        Ok(ours.into_iter().map(|(snapshot, _)| snapshot.id).collect())
    }

    fn drop_spent_marks(&self, context: &JobContext) -> JobResult<()> {
        let image = Image::open_read_only_by_id(context.io, &self.image_id)?;
        let mut present = image.hidden_snapshots()?;
        present.extend(image.snapshots()?.into_iter().map(|snapshot| (snapshot.id, snapshot.name)));
        present.retain(|(id, name)| SafetyMark::of(&image.attributes, name, *id).is_some());
        for (name, _) in SafetyMark::all(&image.attributes) {
            if present.iter().all(|(_, other)| other != name) {
                SafetyMark::store(None, context, &self.image_id, name)?;
            }
        }
        if present.is_empty() { self.forget(context) } else { Ok(()) }
    }

    fn forget(&self, context: &JobContext) -> JobResult<()> {
        Ok(context.io.omap_remove(SafetyMark::INDEX, &self.image_id)?)
    }
}
