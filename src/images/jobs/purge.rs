use jiff::Timestamp;

use super::checks::{check_removable, identify, name_obstacle};
use super::trash_mark::{self, StoredMark};
use super::unfinished::is_in_pool;
use crate::ceph::{Errno, Image, TrashSource, TrashState, Trashed};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::lease::{IfPoolIsFull, Lease, with_lease};
use crate::model::Pool;

pub struct Purge {
    pool: Pool,
    id: String,
    lease_name: String,
}

/// `NAME@ID`, which no image can be called: a new image of the same name need not wait for a purge.
pub fn entry_lease_name(entry: &Trashed) -> String {
    format!("{}@{}", entry.name, entry.id)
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
    /// Whether the entry was still due.
    type Output = bool;
    const OPERATION: Operation = Operation::Purge;
    const KIND: JobKind = JobKind::Removal;
    /// Nobody is waiting, and the next scan decides afresh.
    const MAY_RETRY: bool = false;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.pool, Some(&self.lease_name))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        context.check_pool_names_with_monitor()?;
        with_lease(context, &self.lease_name, IfPoolIsFull::GoAhead, |lease| self.purge(context, lease))
            .map_err(name_obstacle)
    }

    fn summary(purged: &bool) -> Summary {
        Summary { outcome: if *purged { "purged" } else { "no_longer_due" }, ..Summary::default() }
    }
}

impl Purge {
    pub fn new(pool: Pool, entry: Trashed) -> Self {
        Self { pool, lease_name: entry_lease_name(&entry), id: entry.id }
    }

    fn purge(&self, context: &JobContext, lease: &Lease) -> JobResult<bool> {
        // Since the scan it may have been restored, and even trashed again.
        let Some(entry) = context.io.trash_get(&self.id)?.filter(has_expired) else { return Ok(false) };
        context.pin(&self.id)?;
        if is_last_trace(context, &entry)? {
            lease.confirm()?;
            context.io.trash_remove(&self.id, false)?;
            return Ok(true);
        }
        let Some(mark) = trash_mark::of(context, &entry)? else { return Ok(false) };
        if is_in_pool(context, &entry)? {
            return Ok(false);
        }
        let image = Image::open_read_only_by_id(context.io, &self.id)?;
        identify(context, &image, None)?;
        check_removable(context, &image)?;
        drop(image);
        lease.confirm()?;
        Self::remove(context, &entry, &mark)
    }

    /// The `rbd` command takes no lease, so it may restore the image at any point of this.
    fn remove(context: &JobContext, entry: &Trashed, mark: &StoredMark) -> JobResult<bool> {
        let purging = mark.with_purging();
        if !trash_mark::replace(context, &entry.id, mark, &purging)? {
            return Ok(false);
        }
        crate::fault::hold_at("purging");
        let untouched = if context.io.trash_get(&entry.id)?.as_ref() == Some(entry) {
            match context.revealing_timeouts(|| context.io.trash_remove(&entry.id, false)) {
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
