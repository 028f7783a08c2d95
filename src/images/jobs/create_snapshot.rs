use super::checks::{OWNER_PATIENCE, check_lock_owner, not_changeable, some_of};
use super::list_snapshots::{ListedSnapshot, describe};
use super::snapshot::SnapshotToChange;
use super::snapshot_marks::UnfinishedRollback;
use crate::ceph::{Errno, Image, header_object};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::lease::{IfPoolIsFull, Lease, with_lease};
use crate::model::{Error, ImageInfo, Pool, Reason, SnapshotRef};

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
            let is_new = match self.0.find(&image)? {
                Some(_) => context.history.before_write.get().is_some(),
                None => self.create(context, lease, &mut image, &info)?,
            };
            let rollback = UnfinishedRollback::of(context, &info.id)?;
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
            Err(Errno::TIMED_OUT) => {
                check_watchers_answer(context, image, &info.id)?;
                Err(Errno::TIMED_OUT.into())
            }
            Err(errno) => Err(errno.into()),
        }
    }
}

/// librbd takes no snapshot unless every watcher hears of it, since one that did not would write into it.
fn check_watchers_answer(context: &JobContext, image: &Image, id: &str) -> JobResult<()> {
    if id.is_empty() {
        return Ok(());
    }
    let patience = OWNER_PATIENCE.min(context.settings.ceph_timeout / 2);
    let answered = context.io.ping_watchers(&header_object(id), patience)?;
    let silent = image
        .watchers()?
        .into_iter()
        .filter(|watcher| !answered.contains(&watcher.client_id.cast_unsigned()));
    let silent =
        Vec::from_iter(silent.map(|watcher| format!("{} (client.{})", watcher.address, watcher.client_id)));
    if silent.is_empty() {
        return Ok(());
    }
    let message = format!(
        "{} has it open and does not answer; bring that client back, or wait (a dead client counts for 30 s)",
        some_of(&silent)
    );
    Err(Error::new(Reason::ImageInUse, message).with("watchers", some_of(&silent)).into())
}
