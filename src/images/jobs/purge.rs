use jiff::Timestamp;

use super::trash_mark;
use crate::ceph::{Errno, Trashed};
use crate::images::errors::{JobResult, refuse};
use crate::images::job::{Job, JobContext, Operation, Summary};
use crate::images::lease::{IfPoolIsFull, with_lease};
use crate::model::{Pool, Reason};

/// The trash entries that are ours and expired.
pub struct ScanTrash(pub Pool);

impl Job for ScanTrash {
    type Output = Vec<Trashed>;
    const OPERATION: Operation = Operation::ScanTrash;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Vec<Trashed>> {
        context.io.trash_list()?.into_iter().filter_map(|entry| if_due(context, entry).transpose()).collect()
    }
}

pub struct Purge {
    pool: Pool,
    id: String,
    /// `NAME@ID`, which no image can be called: a new image of the same name need not wait for us.
    label: String,
}

impl Purge {
    pub fn new(pool: Pool, entry: Trashed) -> Self {
        Self { pool, label: format!("{}@{}", entry.name, entry.id), id: entry.id }
    }
}

impl Job for Purge {
    /// Whether the entry was still due.
    type Output = bool;
    const OPERATION: Operation = Operation::Purge;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.pool, Some(&self.label))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        with_lease(context, &self.label, IfPoolIsFull::GoAhead, |lease| {
            // Since the scan it may have been restored, and even trashed again.
            if context
                .io
                .trash_get(&self.id)?
                .map(|entry| if_due(context, entry))
                .transpose()?
                .flatten()
                .is_none()
            {
                return Ok(false);
            }
            lease.confirm()?;
            let had_begun = trash_mark::is_purging(context, &self.id)?;
            trash_mark::set_purging(context, &self.id, true)?;
            crate::fault::hold_at("purging");
            let (reason, obstacle) = match context.io.trash_remove(&self.id, false) {
                Err(Errno::BUSY) => (Reason::ImageInUse, "a client has it open"),
                Err(Errno(libc::ENOTEMPTY)) => (Reason::ImageHasSnapshots, "it has snapshots"),
                removed => return Ok(removed.map(|()| true)?),
            };
            // librbd checks those two before it removes anything.
            trash_mark::set_purging(context, &self.id, had_begun)?;
            refuse(reason, format!("{obstacle}, so it stays in the trash"))
        })
    }

    fn summary(purged: &bool) -> Summary {
        Summary { outcome: if *purged { "purged" } else { "no_longer_due" }, ..Summary::default() }
    }
}

fn if_due(context: &JobContext, entry: Trashed) -> JobResult<Option<Trashed>> {
    // Ceph reports whole seconds but compares finer ones.
    let expired = entry.expires.as_second() < Timestamp::now().as_second();
    Ok((expired && trash_mark::describe(context, entry.clone())?.purgeable).then_some(entry))
}
