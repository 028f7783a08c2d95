//! Jobs on the image of a volume whose delete is being held.

use crate::ceph::{Errno, Image, Trashed};
use crate::images::checks::{check_lock_owner, check_unused, identify, some_of};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, check_pool_exists, refuse};
use crate::images::job::{Job, JobKind, LongWork, Operation, Summary};
use crate::images::marks::{HoldStamp, Mark, removable_safety_snapshots};
use crate::images::scheduling::{IfPoolIsFull, with_lease};
use crate::images::snapshot::safety_snapshot;
use crate::model::{ImageRef, Pool, Reason};

/// Writes or removes the image's copy of the deadline. An image that is missing needs neither.
pub struct StampHold(pub ImageRef, pub Option<HoldStamp>);

impl Job for StampHold {
    type Output = bool;
    const OPERATION: Operation = Operation::Mark;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0.pool, Some(self.0.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        if let Some(id) = context.io.id_behind(self.0.name.as_str())?
            && HoldStamp::of(&context.io.image_attributes(&id)?) != self.1
        {
            HoldStamp::store(self.1.as_ref(), context, &id)?;
        }
        Ok(self.1.is_some())
    }

    fn summary(is_written: &bool) -> Summary {
        Summary { outcome: if *is_written { "written" } else { "removed" }, ..Summary::default() }
    }
}

/// Clears the way for ceph-csi's delete, or refuses if that would fail or do harm.
pub struct PrepareHandBack {
    pub image: ImageRef,
    /// The deadline that has passed. `None` if a user has asked for it.
    pub stamp: Option<HoldStamp>,
}

impl Job for PrepareHandBack {
    /// False if the image has been in use since the deadline was set.
    type Output = bool;
    const OPERATION: Operation = Operation::DeleteSnapshot;
    const KIND: JobKind = JobKind::Long(LongWork::Removal);
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        let name = self.image.name.as_str();
        context.check_pool_names_with_monitor()?;
        with_lease(context, name, IfPoolIsFull::GoAhead, |lease| {
            let image = match Image::open_read_only(context.io, name) {
                Err(Errno::NOT_FOUND) => return self.check_not_in_trash(context).map(|()| true),
                image => image?,
            };
            let info = identify(context, &image, None)?;
            let has_its_stamp = self.stamp.is_none() || HoldStamp::of(&image.attributes) == self.stamp;
            match check_unused(context, &image) {
                Err(JobError::Error(_in_use)) if self.stamp.is_some() => return Ok(false),
                unused => unused?,
            }
            if !has_its_stamp {
                return Ok(false);
            }
            let ours = removable_safety_snapshots(&image)?;
            let mut others = image.snapshots()?;
            others.retain(|snapshot| ours.iter().all(|(safety, _)| safety.id != snapshot.id));
            if !others.is_empty() {
                let names = some_of(&Vec::from_iter(others.into_iter().map(|snapshot| snapshot.name)));
                let message =
                    format!("it has snapshots {names}, with which ceph-csi's delete would fail for ever");
                return refuse(Reason::ImageHasSnapshots, message);
            }
            if !ours.is_empty() {
                check_lock_owner(context, &image, &info)?;
                lease.confirm()?;
                safety_snapshot::remove_all(context, &info.id)?;
            }
            Ok(true)
        })
    }

    fn summary(is_ready: &bool) -> Summary {
        Summary { outcome: if *is_ready { "ready_for_ceph_csi" } else { "used_since" }, ..Summary::default() }
    }
}

impl PrepareHandBack {
    /// If an image is missing, ceph-csi removes the first trash entry of its name, whoever has made it.
    fn check_not_in_trash(&self, context: &JobContext) -> JobResult<()> {
        check_pool_exists(context.rados, context.io, &self.image.pool)?;
        let is_kept =
            |entry: &Trashed| entry.name == self.image.name.as_str() && entry.expires > entry.deleted;
        if context.io.trash_find(is_kept)?.is_empty() {
            return Ok(());
        }
        refuse(
            Reason::TrashPeriodNotOver,
            "somebody keeps it in the trash, from which ceph-csi would remove it",
        )
    }
}
