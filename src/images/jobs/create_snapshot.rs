use super::checks::{check_lock_owner, not_changeable};
use super::list_snapshots::{ListedSnapshot, describe};
use super::snapshot::{SnapshotToChange, rollback_unfinished};
use super::snapshot_marks::UnfinishedRollback;
use crate::ceph::{Errno, Image};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::lease::{IfPoolIsFull, Lease, with_lease};
use crate::model::{ImageInfo, Pool, Reason, SnapshotRef};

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
            let is_new = match self.0.find(&image)? {
                Some(_) => context.history.before_write.get().is_some(),
                None => {
                    check_whole(&image, rollback)?;
                    self.create(context, lease, &mut image, &info)?
                }
            };
            let snapshot = describe(context, &info.id, rollback, self.0.get(&image)?)?;
            Ok(CreatedSnapshot { image_id: info.id, snapshot, is_new })
        })
    }

    fn summary(created: &CreatedSnapshot) -> Summary {
        Summary { outcome: if created.is_new { "created" } else { "already_there" }, ..Summary::default() }
    }
}

impl CreateSnapshot {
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
