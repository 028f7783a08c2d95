use super::rollback::{grow_to, mend_object_map};
use super::safety_snapshot;
use crate::ceph::{Errno, Image};
use crate::images::checks::{check_lock_owner, check_own_name, identify, not_changeable};
use crate::images::context::JobContext;
use crate::images::errors::JobResult;
use crate::images::job::{Job, JobKind, LongWork, Operation, Summary};
use crate::images::marks::{Mark, UnfinishedRollback};
use crate::images::scheduling::{IfPoolIsFull, with_lease};
use crate::model::{ImageId, ImageRef, Pool};

/// Accepts the data as an unfinished rollback has left it, and mends only the object map and the size.
pub struct AbandonRollback {
    pub image: ImageRef,
    pub expected_id: Option<ImageId>,
}

impl Job for AbandonRollback {
    /// Whether there was such a rollback.
    type Output = bool;
    const OPERATION: Operation = Operation::AbandonRollback;
    const KIND: JobKind = JobKind::Long(LongWork::Rollback);
    const MAY_RETRY: bool = false;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        let name = self.image.name.as_str();
        context.check_pool_names_with_monitor()?;
        with_lease(context, name, IfPoolIsFull::Fail, |lease| {
            let mut image = Image::open(context.io, name)?;
            let info = identify(context, &image, self.expected_id.as_ref())?;
            context.pin(&info.id)?;
            check_own_name(context, name, &info.id)?;
            let Some(mark) = UnfinishedRollback::of(&image.attributes) else { return Ok(false) };
            check_lock_owner(context, &image, &info)?;
            lease.confirm()?;
            mend_object_map(context, &mut image, &info)?;
            match context.revealing_timeouts(|| grow_to(&mut image, mark.size).map(drop)) {
                Err(Errno(libc::EROFS)) => return not_changeable(),
                grown => grown?,
            }
            safety_snapshot::renew(context, lease, &image, &info.id, &mark)?;
            UnfinishedRollback::store(None, context, &info.id).map(|()| true)
        })
    }

    fn summary(was_unfinished: &bool) -> Summary {
        Summary { outcome: if *was_unfinished { "abandoned" } else { "unchanged" }, ..Summary::default() }
    }
}
