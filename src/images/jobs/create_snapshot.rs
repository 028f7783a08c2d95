use super::checks::{check_lock_owner, not_changeable};
use super::list_snapshots::{ListedSnapshot, describe};
use super::snapshot::{SnapshotToChange, rollback_unfinished};
use super::snapshot_marks::UnfinishedRollback;
use crate::ceph::{Errno, Image};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::lease::{IfPoolIsFull, Lease, with_lease};
use crate::model::{ImageInfo, Pool, Reason, Snapshot, SnapshotRef};

pub struct CreateSnapshot(pub SnapshotToChange);

pub struct CreatedSnapshot {
    pub image_id: String,
    pub snapshot: ListedSnapshot,
    pub is_new: bool,
}

impl Job for CreateSnapshot {
    type Output = CreatedSnapshot;
    const OPERATION: Operation = Operation::CreateSnapshot;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        self.0.subject()
    }

    fn snapshot(&self) -> Option<&SnapshotRef> {
        Some(&self.0.snapshot)
    }

    fn run(&self, context: &JobContext) -> JobResult<CreatedSnapshot> {
        with_lease(context, self.0.image_name(), IfPoolIsFull::Fail, |lease| {
            let (mut image, info) = self.0.open(context)?;
            let rollback = UnfinishedRollback::of(context, &info.id)?;
            let (snapshot, is_new) = match self.0.find(&image)? {
                Some(snapshot) => (snapshot, context.history.before_write.get().is_some()),
                None => {
                    check_whole(&image, rollback)?;
                    let is_new = self.create(context, lease, &mut image, &info)?;
                    (self.just_taken(context, &image, &info.id)?, is_new)
                }
            };
            let snapshot = describe(context, &info.id, rollback, snapshot)?;
            Ok(CreatedSnapshot { image_id: info.id, snapshot, is_new })
        })
    }

    fn summary(created: &CreatedSnapshot) -> Summary {
        Summary { outcome: if created.is_new { "created" } else { "already_there" }, ..Summary::default() }
    }
}

impl CreateSnapshot {
    fn just_taken(&self, context: &JobContext, image: &Image, image_id: &str) -> JobResult<Snapshot> {
        match context.io.newest_snapshot(image_id)? {
            Some((id, name, size)) if name == self.0.name() => {
                Ok(Snapshot { id, name, size, is_protected: false })
            }
            // It has format 1, or another client has taken one since.
            _ => self.0.get(image),
        }
    }

    /// Says whether the snapshot is this call's.
    fn create(
        &self,
        context: &JobContext,
        lease: &Lease,
        image: &mut Image,
        info: &ImageInfo,
    ) -> JobResult<bool> {
        check_lock_owner(context, image, info)?;
        lease.confirm()?;
        context.history.before_write.get_or_init(|| info.clone());
        crate::fault::hold_at("snapshotting");
        match context.revealing_timeouts(|| image.create_snapshot(self.0.name())) {
            Ok(()) => Ok(true),
            Err(Errno::EXISTS) => Ok(false),
            Err(Errno(libc::EROFS)) => not_changeable(),
            Err(Errno(libc::EDQUOT)) => refuse(
                Reason::PoolFull,
                "the pool is at its quota, or the image at its `rbd snap limit`; raise that, or delete a snapshot",
            ),
            Err(errno) => Err(errno.into()),
        }
    }
}

/// A job that rotates snapshots would otherwise replace the good ones with copies of a mixture.
fn check_whole(image: &Image, rollback: Option<UnfinishedRollback>) -> JobResult<()> {
    let Some(rollback) = rollback else { return Ok(()) };
    match image.snapshots()?.iter().find(|snapshot| snapshot.id == rollback.snapshot_id) {
        Some(snapshot) => Err(rollback_unfinished(snapshot).into()),
        None => Ok(()),
    }
}
