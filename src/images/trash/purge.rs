use jiff::Timestamp;

use crate::ceph::{Errno, Image, TrashSource, TrashState, Trashed};
use crate::images::checks::unfinished::is_in_pool;
use crate::images::checks::{
    check_discardable, check_lock_owner, check_removable, identify, name_obstacle, some_of, users,
};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, refuse};
use crate::images::job::{Job, JobKind, LongWork, Operation, Summary};
use crate::images::marks::trash_mark::{self, StoredMark};
use crate::images::marks::{journal_user, removable_safety_snapshots};
use crate::images::scheduling::{IfPoolIsFull, Lease, entry_lease_name, with_lease};
use crate::images::snapshot::to_change;
use crate::model::{Pool, Reason, TrashEntry};

pub struct Purge {
    pool: Pool,
    id: String,
    lease_name: String,
    reach: PurgeScope,
}

/// Which entry a purge may remove.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PurgeScope {
    ExpiredAndOurs,
    /// The caller has named it: one of ours at any time, and somebody else's once it has expired.
    Named,
}

pub fn has_expired(entry: &Trashed) -> bool {
    // We read whole seconds, but librbd compares finer ones.
    entry.expires.as_second() < Timestamp::now().as_second()
}

/// The mark is in the header, so it is lost if a purge is interrupted between the header and the entry.
pub fn is_last_trace(context: &JobContext, entry: &Trashed) -> JobResult<bool> {
    let is_removing = entry.source == TrashSource::User && entry.state == TrashState::Removing;
    Ok(is_removing && !context.io.has_header(&entry.id)?)
}

impl Job for Purge {
    /// The entry, if it was still due.
    type Output = Option<TrashEntry>;
    const OPERATION: Operation = Operation::Purge;
    const KIND: JobKind = JobKind::Long(LongWork::Removal);
    /// The entry may have been restored since, so the next scan or the caller decides afresh.
    const MAY_RETRY: bool = false;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.pool, Some(&self.lease_name))
    }

    fn run(&self, context: &JobContext) -> JobResult<Option<TrashEntry>> {
        context.check_pool_names_with_monitor()?;
        with_lease(context, &self.lease_name, IfPoolIsFull::GoAhead, |lease| self.purge(context, lease))
            .map_err(name_obstacle)
    }

    fn summary(purged: &Option<TrashEntry>) -> Summary {
        let outcome = if purged.is_some() { "purged" } else { "no_longer_due" };
        Summary {
            outcome,
            claim: purged.as_ref().and_then(|entry| entry.claim.clone()),
            ..Summary::default()
        }
    }
}

impl Purge {
    pub fn new(pool: Pool, entry: &Trashed, reach: PurgeScope) -> Self {
        Self { pool, lease_name: entry_lease_name(entry), id: entry.id.clone(), reach }
    }

    fn purge(&self, context: &JobContext, lease: &Lease) -> JobResult<Option<TrashEntry>> {
        // Since the scan it may have been restored, and even trashed again under another name.
        let entry =
            context.io.trash_get(&self.id)?.filter(|entry| entry_lease_name(entry) == self.lease_name);
        let is_named = self.reach == PurgeScope::Named;
        let Some(entry) = entry.filter(|entry| is_named || has_expired(entry)) else { return Ok(None) };
        context.pin(&self.id)?;
        let described = trash_mark::describe(context, entry.clone())?;
        if is_last_trace(context, &entry)? {
            lease.confirm()?;
            context.io.trash_remove(&self.id, is_named, context.progress)?;
            return Ok(Some(described));
        }
        let mark = trash_mark::of(context, &entry)?;
        let is_stale = is_in_pool(context, &entry)?;
        if is_named {
            check_may_be_named(&entry, mark.is_some(), is_stale)?;
        } else if mark.is_none() || is_stale {
            return Ok(None);
        }
        // One of ours that the caller has named may go at any time.
        if !(is_named && mark.is_some()) && entry.expires > lease.checked_time()? {
            return if is_named { not_over(&entry) } else { Ok(None) };
        }
        let image = Image::open_read_only_by_id(context.io, &self.id)?;
        let info = identify(context, &image, None)?;
        let orphan_of = mark.as_ref().and_then(StoredMark::orphan_of).map(String::from);
        let going_with_it = snapshots_going_with(context, &image, &entry, orphan_of.is_some())?;
        if is_named || !going_with_it.is_empty() {
            check_lock_owner(context, &image, &info)?;
        }
        drop(image);
        // Once a purge has begun, the image is of no use to anybody.
        match (mark.as_ref().is_some_and(StoredMark::is_purging), &orphan_of) {
            (true, _) => {}
            (false, Some(_)) => users::check_trashed_orphan(context, &entry)?,
            (false, None) => users::check_trashed(context, &entry)?,
        }
        lease.confirm()?;
        for snapshot_id in going_with_it {
            to_change::remove(context, &mut Image::open_by_id(context.io, &self.id)?, snapshot_id)?;
        }
        let is_ours = mark.is_some();
        let mark = mark.map_or_else(|| trash_mark::adopt(context, &entry), Ok)?;
        let removed = Self::remove(context, &entry, &mark, !has_expired(&entry));
        // A scan must not finish what the caller was told had been refused.
        if !is_ours && trash_mark::of(context, &entry)?.is_some_and(|mark| !mark.is_purging()) {
            trash_mark::clear(context, &entry.id);
        }
        if !removed? {
            return Ok(None);
        }
        if let Some(instance) = orphan_of
            && let Some(user) =
                journal_user(context, &entry.name, &entry.id)?.filter(|user| user.has_id(&entry.id))
        {
            user.key(&instance).remove(context)?;
        }
        Ok(Some(described))
    }

    /// The `rbd` command takes no lease, so it may restore the image at any point of this.
    fn remove(context: &JobContext, entry: &Trashed, mark: &StoredMark, early: bool) -> JobResult<bool> {
        let purging = mark.with_purging(early);
        if !trash_mark::replace(context, &entry.id, mark, &purging)? {
            return Ok(false);
        }
        crate::fault::hold_at("purging");
        let untouched = if context.io.trash_get(&entry.id)?.as_ref() == Some(entry) {
            match context.revealing_timeouts(|| context.io.trash_remove(&entry.id, early, context.progress)) {
                // librbd checks these before it removes anything.
                Err(errno @ Errno(libc::EBUSY | libc::ENOTEMPTY | libc::EMLINK)) => {
                    Err(JobError::Ceph(errno))
                }
                removed => return Ok(removed.map(|()| true)?),
            }
        } else {
            Ok(false)
        };
        trash_mark::replace(context, &entry.id, &purging, mark)?;
        untouched
    }
}

/// Refuses an image that something keeps. Otherwise returns the ids of the snapshots that have to go first.
fn snapshots_going_with(
    context: &JobContext,
    image: &Image,
    entry: &Trashed,
    is_orphan: bool,
) -> JobResult<Vec<u64>> {
    if !is_orphan {
        check_removable(context, image)?;
        return Ok(removable_safety_snapshots(image)?.iter().map(|(snapshot, _)| snapshot.id).collect());
    }
    check_discardable(context, image, &entry.name)?;
    let clones = Vec::from_iter(image.children()?.into_iter().map(|clone| clone.path));
    if !clones.is_empty() {
        return refuse(Reason::ImageHasSnapshots, format!("its clones {} still need it", some_of(&clones)));
    }
    Ok(image.snapshots()?.iter().map(|snapshot| snapshot.id).collect())
}

fn check_may_be_named(entry: &Trashed, is_ours: bool, is_stale: bool) -> JobResult<()> {
    match (entry.source, entry.state) {
        (TrashSource::Other, _) => refuse(
            Reason::Unsupported,
            "Ceph keeps this entry for a mirror, a migration or a clone, and ends it itself",
        ),
        (TrashSource::Removal, _) => refuse(
            Reason::ImageIncomplete,
            "a removal of this image was interrupted; delete it again by its name",
        ),
        (_, state) if is_stale || matches!(state, TrashState::Moving | TrashState::Restoring) => refuse(
            Reason::ImageIncomplete,
            "a delete or a restore of this image was interrupted, and it may be in use; restore or delete it",
        ),
        _ if !is_ours && entry.expires > Timestamp::now() => not_over(entry),
        _ => Ok(()),
    }
}

fn not_over<T>(entry: &Trashed) -> JobResult<T> {
    let message = format!(
        "somebody else has trashed it, to be kept until {}; wait, or restore it and then delete it",
        entry.expires
    );
    refuse(Reason::TrashPeriodNotOver, message)
}
