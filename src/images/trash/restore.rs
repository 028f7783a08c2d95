use crate::ceph::{Errno, Image, TrashSource, TrashState, Trashed};
use crate::images::checks::unfinished::{put_back, too_late};
use crate::images::checks::{check_unused, identify};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, check_pool_exists, refuse};
use crate::images::image::describe;
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::images::marks::trash_mark;
use crate::images::scheduling::{IfPoolIsFull, Lease, entry_lease_name, with_lease};
use crate::model::{ImageId, ImageInfo, ImageRef, Pool, Reason};

pub struct Restore {
    pub image: ImageRef,
    pub id: Option<ImageId>,
}

pub struct Restored {
    pub info: ImageInfo,
    pub was_in_trash: bool,
}

impl Job for Restore {
    type Output = Restored;
    const OPERATION: Operation = Operation::Restore;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Restored> {
        let name = self.image.name.as_str();
        let id = self.id.as_ref().map(ImageId::as_str).or(context.pinned_id());
        context.check_pool_names_with_monitor()?;
        with_lease(context, name, IfPoolIsFull::Fail, |lease| {
            let Some(entry) = self.find_entry(context, id)? else {
                return self.already_restored(context, id);
            };
            context.pin(&entry.id)?;
            drop(reserve(context, lease, &entry)?);
            lease.confirm()?;
            put_back(context, &entry, name)?;
            let info = describe(context, &Image::open_read_only_by_id(context.io, &entry.id)?)?;
            Ok(Restored { info, was_in_trash: true })
        })
    }

    fn summary(restored: &Restored) -> Summary {
        let outcome = if restored.was_in_trash { "restored" } else { "already_there" };
        Summary { outcome, size_before: None, size_after: Some(restored.info.layout.size), claim: None }
    }
}

impl Restore {
    fn find_entry(&self, context: &JobContext, id: Option<&str>) -> JobResult<Option<Trashed>> {
        let mut entries = match id {
            Some(id) => Vec::from_iter(context.io.trash_get(id)?),
            None => context.io.trash_find(|entry| entry.name == self.image.name.as_str())?,
        };
        entries.retain(|entry| entry.source == TrashSource::User);
        if entries.len() > 1 {
            let message = format!(
                "{} trash entries have this name; choose an id from `rbd-sidecar list --trash`",
                entries.len()
            );
            return refuse(Reason::TrashEntryAmbiguous, message);
        }
        Ok(entries.pop())
    }

    /// A repeated restore finds the image back in its place.
    fn already_restored(&self, context: &JobContext, id: Option<&str>) -> JobResult<Restored> {
        let info = match Image::open_read_only(context.io, self.image.name.as_str()) {
            Err(Errno::NOT_FOUND) => None,
            image => Some(describe(context, &image?)?),
        };
        match info.filter(|info| id.is_none_or(|id| id == info.id)) {
            Some(info) => Ok(Restored { info, was_in_trash: false }),
            None => {
                check_pool_exists(context.rados, context.io, &self.image.pool)?;
                refuse(Reason::ImageNotFound, "no such image is in the trash; see `rbd-sidecar list --trash`")
            }
        }
    }
}

/// Restores an image that we trashed while a client was opening it.
pub struct Rescue {
    pub pool: Pool,
    pub entry: Trashed,
}

impl Job for Rescue {
    /// Whether it was still in the trash and in use.
    type Output = bool;
    const OPERATION: Operation = Operation::Restore;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.pool, Some(&self.entry.name))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        context.check_pool_names_with_monitor()?;
        with_lease(context, &self.entry.name, IfPoolIsFull::Fail, |lease| {
            if context.io.trash_get(&self.entry.id)?.as_ref() != Some(&self.entry) {
                return Ok(false);
            }
            context.pin(&self.entry.id)?;
            match check_unused(context, &reserve(context, lease, &self.entry)?) {
                Err(JobError::Error(_in_use)) => {}
                unused => return unused.map(|()| false),
            }
            lease.confirm()?;
            put_back(context, &self.entry, &self.entry.name).map(|()| true)
        })
    }

    fn summary(restored: &bool) -> Summary {
        Summary {
            outcome: if *restored { "restored_in_use" } else { "no_longer_in_use" },
            ..Summary::default()
        }
    }
}

/// Keeps deletes, purges and other restores off the entry, and opens its image if it may be restored.
fn reserve<'a>(context: &JobContext<'a>, lease: &Lease, entry: &Trashed) -> JobResult<Image<'a>> {
    let image = match Image::open_read_only_by_id(context.io, &entry.id) {
        Err(Errno::NOT_FOUND) => return too_late(),
        image => image?,
    };
    identify(context, &image, None)?;
    // Also before the lease, which a purge holds for as long as it takes.
    check_not_purged(context, entry, &image)?;
    lease.extend_to(&entry.name)?;
    lease.extend_to(&entry_lease_name(entry))?;
    if context.io.trash_get(&entry.id)?.as_ref() != Some(entry) {
        return refuse(Reason::ImageLocked, "another client has just changed the trash entry; try again");
    }
    check_not_purged(context, entry, &image)?;
    Ok(image)
}

fn check_not_purged(context: &JobContext, entry: &Trashed, image: &Image) -> JobResult<()> {
    let is_marked = trash_mark::of(context, entry)?.is_some_and(|mark| mark.is_purging());
    // librbd removes nothing of an image in a group, whatever an earlier release has marked.
    if entry.state == TrashState::Removing || is_marked && !image.is_in_group()? {
        too_late()
    } else {
        Ok(())
    }
}
