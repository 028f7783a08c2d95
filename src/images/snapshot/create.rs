use super::list::{ListedSnapshot, describe};
use super::to_change::{self, MAX_REQUESTED_SNAPSHOTS, SnapshotToChange};
use crate::ceph::{Errno, Image};
use crate::images::checks::check_lock_owner;
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::marks::SetMark;
use crate::images::marks::condition::check_no_rollback;
use crate::images::scheduling::{IfPoolIsFull, Lease, with_lease};
use crate::model::{ImageInfo, Pool, SnapshotRef};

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
            let (snapshot, is_new) = match self.0.find(&image)? {
                Some(snapshot) => (snapshot, context.history.before_write.get().is_some()),
                None => {
                    // A job that rotates snapshots would otherwise replace the good ones with copies of a mixture.
                    check_no_rollback(&image, &self.0.snapshot.image)?;
                    to_change::check_room(&image, MAX_REQUESTED_SNAPSHOTS)?;
                    // A set that was never finished must not pass this one off as its own.
                    SetMark::clear(context, &image, &info.id, self.0.name())?;
                    let is_new = self.create(context, lease, &mut image, &info)?;
                    (to_change::just_taken(context, &image, &info.id, self.0.name())?, is_new)
                }
            };
            let snapshot = describe(context, &image, &info.id, snapshot)?;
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
        match to_change::take(context, image, self.0.name()) {
            Err(JobError::Ceph(Errno::EXISTS)) => Ok(false),
            taken => taken.map(|()| true),
        }
    }
}
