use std::time::Duration;

use super::guards::{check_lock_owner, check_no_snapshots, check_unused, identify};
use super::{header_object, trash_mark};
use crate::ceph::{Errno, Image, TrashSource};
use crate::images::errors::{JobError, JobResult, check_pool_exists, refuse};
use crate::images::job::{Job, JobContext, Operation, Summary};
use crate::images::lease::{IfPoolIsFull, Lease, with_lease};
use crate::model::{ImageId, ImageInfo, ImageRef, Pool, Reason, TrashEntry};

const TRASH_OBJECT: &str = "rbd_trash";

pub struct Delete {
    pub image: ImageRef,
    pub expected_id: Option<ImageId>,
    pub allow_missing: bool,
    /// `None` for the server's default; zero to remove at once.
    pub trash_period: Option<Duration>,
}

/// The size is unknown when an interrupted delete was finished.
pub enum Deleted {
    Removed { size: Option<u64> },
    Trashed { size: Option<u64>, entry: TrashEntry },
    AlreadyMissing,
}

impl Job for Delete {
    type Output = Deleted;
    const OPERATION: Operation = Operation::Delete;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Deleted> {
        match with_lease(context, self.image.name.as_str(), IfPoolIsFull::GoAhead, |lease| {
            self.delete(context, lease)
        }) {
            Err(JobError::Ceph(Errno::NOT_FOUND)) if self.allow_missing => {
                check_pool_exists(context.rados, context.io, &self.image.pool)?;
                Ok(Deleted::AlreadyMissing)
            }
            Err(JobError::Ceph(Errno::BUSY)) => refuse(
                Reason::ImageInUse,
                "it is open, locked or migrating; see `rbd status` (after an interrupted delete, try again in 30 s)",
            ),
            Err(JobError::Ceph(Errno(libc::ENOTEMPTY))) => {
                refuse(Reason::ImageHasSnapshots, "it has snapshots; remove them first (`rbd snap ls --all`)")
            }
            Err(JobError::Ceph(Errno(libc::EMLINK))) => {
                refuse(Reason::ImageInUse, "it belongs to a group; take it out with `rbd group image rm`")
            }
            outcome => outcome,
        }
    }

    fn summary(deleted: &Deleted) -> Summary {
        let (outcome, size_before) = match deleted {
            Deleted::Removed { size } => ("removed", *size),
            Deleted::Trashed { size, .. } => ("trashed", *size),
            Deleted::AlreadyMissing => ("already_missing", None),
        };
        Summary { outcome, size_before, size_after: None }
    }
}

impl Delete {
    fn delete(&self, context: &JobContext, lease: &Lease) -> JobResult<Deleted> {
        let name = self.image.name.as_str();
        let period = self.trash_period.unwrap_or(context.settings.policy.trash_period);
        let seconds = period.as_secs().saturating_add((period.subsec_nanos() > 0).into());
        let info = match Image::open_read_only(context.io, name) {
            Err(Errno::NOT_FOUND) => {
                return match (self.finish_interrupted(context, lease, seconds), context.before_write.get()) {
                    (Err(JobError::Ceph(Errno::NOT_FOUND)), Some(info)) => {
                        check_pool_exists(context.rados, context.io, &self.image.pool)?;
                        report(context, info)
                    }
                    (finished, _) => finished,
                };
            }
            image => self.examine(context, &image?)?,
        };
        context.ask_guard(&self.image)?;
        if seconds > 0 {
            if info.layout.format == 1 {
                return refuse(
                    Reason::Unsupported,
                    "a format 1 image cannot go to the trash; delete it with a trash period of zero",
                );
            }
            // After an interrupted move librbd keeps the first entry, which only the first mark matches.
            if context.io.trash_get(&info.id)?.is_none() {
                trash_mark::set(context, &info.id, seconds)?;
            }
        }
        if lease.is_waived() {
            // Even a removal passes through the trash, and on a full pool librbd cannot start one.
            context.io.force_create(TRASH_OBJECT)?;
        }
        lease.confirm()?;
        context.before_write.get_or_init(|| info.clone());
        match if seconds > 0 { context.io.trash_move(name, seconds) } else { context.io.remove_image(name) } {
            // librbd also says ENOENT when it could not write the trash entry.
            Err(Errno::NOT_FOUND)
                if Image::open_read_only(context.io, name).map(drop) != Err(Errno::NOT_FOUND) =>
            {
                return refuse(
                    Reason::Internal,
                    "librbd could not delete it and gave no cause; see `ceph df` for a full pool, and try again",
                );
            }
            deleted => deleted?,
        }
        report(context, &info)
    }

    /// Moving to the trash checks none of this, and a removal does not say who is in its way.
    fn examine(&self, context: &JobContext, image: &Image) -> JobResult<ImageInfo> {
        let info = identify(context, image, self.expected_id.as_ref())?;
        check_unused(context, image)?;
        check_no_snapshots(image)?;
        check_lock_owner(context, image, &info)?;
        Ok(info)
    }

    /// An image that does not open may be half trashed, half removed or half created. ENOENT: there
    /// was nothing.
    fn finish_interrupted(
        &self,
        context: &JobContext,
        lease: &Lease,
        trash_seconds: u64,
    ) -> JobResult<Deleted> {
        let name = self.image.name.as_str();
        let entry = match &self.expected_id {
            Some(id) => context.io.trash_get(id.as_str())?.filter(|entry| entry.name == name),
            None => context
                .io
                .trash_list()?
                .into_iter()
                .filter(|entry| entry.name == name)
                .max_by_key(|entry| entry.deleted),
        };
        lease.confirm()?;

        // A removal would destroy what was on its way to the trash.
        if let Some(entry) =
            entry.as_ref().filter(|entry| entry.source == TrashSource::User && trash_seconds > 0)
        {
            match context.io.trash_move(name, trash_seconds) {
                Err(Errno::NOT_FOUND) => {}
                moved => {
                    moved?;
                    return Ok(Deleted::Trashed {
                        size: None,
                        entry: trash_mark::describe(context, entry.clone())?,
                    });
                }
            }
        }
        match (&self.expected_id, entry) {
            (None, _) if trash_seconds > 0 && may_hold_data(context, name)? => {
                return refuse(
                    Reason::ImageIncomplete,
                    "it is damaged and does not open, so it cannot go to the trash; to remove it for good, delete it with a trash period of zero",
                );
            }
            (None, _) => context.io.remove_image(name)?,
            // Not by name: an image that has just been created under it is not the expected one.
            (Some(_), Some(entry)) if entry.source == TrashSource::Removing => {
                context.io.trash_remove(&entry.id, true)?
            }
            (Some(_), _) => return Err(Errno::NOT_FOUND.into()),
        }
        Ok(Deleted::Removed { size: None })
    }
}

/// Asks Ceph where the image went: with rbd_move_to_trash_on_remove, even a removal ends in the trash.
fn report(context: &JobContext, info: &ImageInfo) -> JobResult<Deleted> {
    let size = Some(info.layout.size);
    match if info.id.is_empty() { None } else { context.io.trash_get(&info.id)? } {
        Some(trashed) => Ok(Deleted::Trashed { size, entry: trash_mark::describe(context, trashed)? }),
        None => Ok(Deleted::Removed { size }),
    }
}

/// A half-created image has no header yet, and a half-removed one is in the trash.
fn may_hold_data(context: &JobContext, name: &str) -> JobResult<bool> {
    let Some(id) = context.io.listed_id(name)? else { return Ok(false) };
    Ok(context.io.trash_get(&id)?.is_none() && context.io.has_object(&header_object(&id))?)
}
