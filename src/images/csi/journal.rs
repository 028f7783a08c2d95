//! Jobs on the records of ceph-csi's journal, whose images may be gone.

use jiff::{SignedDuration, Timestamp};

use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::marks::{JournalKey, JournalUser};
use crate::images::scheduling::{IfPoolIsFull, with_lease};
use crate::model::{Pool, Reason};

pub struct ReadJournal {
    pub pool: Pool,
    pub uuid: String,
    pub is_snapshot: bool,
}

impl Job for ReadJournal {
    /// With the time of its last change.
    type Output = Option<(JournalUser, Timestamp)>;
    const OPERATION: Operation = Operation::Info;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.pool, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Self::Output> {
        read(context, &self.uuid, self.is_snapshot)
    }
}

fn read(context: &JobContext, uuid: &str, is_snapshot: bool) -> JobResult<Option<(JournalUser, Timestamp)>> {
    let Some(user) = JournalUser::read(context, uuid, is_snapshot)? else { return Ok(None) };
    let written = context.io.last_written(&user.key("").object())?;
    Ok(written.map(|written| (user, written)))
}

/// Removes an entry whose image is in neither the pool nor its trash.
pub struct ForgetJournalEntry {
    pub pool: Pool,
    pub key: JournalKey,
    /// ceph-csi writes the entry before it makes the image.
    pub min_age: SignedDuration,
}

impl Job for ForgetJournalEntry {
    type Output = ();
    const OPERATION: Operation = Operation::Journal;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.pool, Some(&self.key.uuid))
    }

    fn run(&self, context: &JobContext) -> JobResult<()> {
        context.check_pool_names_with_monitor()?;
        // ceph-csi writes the record before the key, and removes it first. So a key alone serves nobody.
        let Some((user, written)) = read(context, &self.key.uuid, self.key.is_snapshot)? else {
            return self.key.remove(context);
        };
        with_lease(context, &user.image_name, IfPoolIsFull::GoAhead, |lease| {
            if lease.checked_time()?.duration_since(written) < self.min_age && !self.min_age.is_zero() {
                return refuse(Reason::ImageInUse, "its entry in the journal has just been written");
            }
            // A restore may take it from the trash between the two looks.
            let is_in_trash =
                || context.io.trash_find(|entry| entry.name == user.image_name || user.has_id(&entry.id));
            if is_in_pool(context, &user)? || !is_in_trash()?.is_empty() || is_in_pool(context, &user)? {
                return refuse(Reason::ImageExists, format!("its image {} is there", user.image_name));
            }
            if user.volume != self.key.name && !user.volume.is_empty() {
                return refuse(Reason::ImageExists, format!("its record is now that of {}", user.volume));
            }
            lease.confirm()?;
            self.key.remove(context)
        })
    }

    fn summary((): &()) -> Summary {
        Summary { outcome: "removed", ..Summary::default() }
    }
}

fn is_in_pool(context: &JobContext, user: &JournalUser) -> JobResult<bool> {
    let has_header = user.image_id.as_ref().map(|id| context.io.has_header(id)).transpose()?;
    Ok(has_header == Some(true)
        || context.io.listed_id(&user.image_name)?.is_some()
        || context.io.id_behind(&user.image_name)?.is_some())
}
