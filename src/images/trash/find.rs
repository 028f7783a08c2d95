//! For a volume whose image is missing: the trash entries that have its name.

use crate::ceph::{TrashSource, TrashState};
use crate::images::context::JobContext;
use crate::images::errors::JobResult;
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::marks::{WantedBy, trash_mark};
use crate::model::{ImageRef, Pool, TrashEntry};

/// The latest one that can be restored.
pub struct FindInTrash(pub ImageRef);

impl Job for FindInTrash {
    type Output = Option<TrashEntry>;
    const OPERATION: Operation = Operation::List;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, Some(self.0.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Option<TrashEntry>> {
        let entries = context.io.trash_find(|entry| {
            entry.name == self.0.name.as_str()
                && entry.source == TrashSource::User
                && entry.state != TrashState::Removing
        })?;
        let latest = entries.into_iter().max_by_key(|entry| entry.deleted);
        latest.map(|entry| trash_mark::describe(context, entry)).transpose()
    }
}

/// Marks an entry, so that the servers with no Kubernetes, or another, leave it too.
pub struct KeepInTrash {
    pub image: ImageRef,
    pub id: String,
    pub volume: String,
}

impl Job for KeepInTrash {
    /// Whether it wrote the mark.
    type Output = bool;
    const OPERATION: Operation = Operation::Mark;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        WantedBy::renew(context, &self.id, &self.volume)
    }

    fn summary(is_written: &bool) -> Summary {
        Summary { outcome: if *is_written { "written" } else { "unchanged" }, ..Summary::default() }
    }
}
