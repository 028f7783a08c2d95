use super::inspect::describe;
use super::trash_mark;
use crate::ceph::{Errno, Image, TrashSource, Trashed};
use crate::images::errors::{JobResult, check_pool_exists, refuse};
use crate::images::job::{Job, JobContext, Operation, Summary};
use crate::images::lease::{IfPoolIsFull, with_lease};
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

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.image.name.as_str()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Restored> {
        let name = self.image.name.as_str();
        with_lease(context, name, IfPoolIsFull::Fail, |lease| {
            let Some(entry) = self.find_entry(context)? else { return self.already_restored(context) };
            lease.confirm()?;
            let is_purging = trash_mark::is_purging(context, &entry.id)?;
            match if is_purging { Err(Errno::BUSY) } else { context.io.trash_restore(&entry.id, name) } {
                Err(Errno::EXISTS) => {
                    let message =
                        format!("another image has this name now; restore id {} under a new name", entry.id);
                    return refuse(Reason::ImageExists, message);
                }
                Err(Errno::BUSY) => {
                    return refuse(
                        Reason::ImageNotFound,
                        "it is too late: the purge of this image has begun",
                    );
                }
                restored => restored?,
            }
            trash_mark::clear(context, &entry.id);
            Ok(Restored { info: describe(&Image::open_read_only(context.io, name)?)?, was_in_trash: true })
        })
    }

    fn summary(restored: &Restored) -> Summary {
        let outcome = if restored.was_in_trash { "restored" } else { "already_there" };
        Summary { outcome, size_before: None, size_after: Some(restored.info.layout.size) }
    }
}

impl Restore {
    fn find_entry(&self, context: &JobContext) -> JobResult<Option<Trashed>> {
        let mut entries = match &self.id {
            Some(id) => Vec::from_iter(context.io.trash_get(id.as_str())?),
            None => context
                .io
                .trash_list()?
                .into_iter()
                .filter(|entry| entry.name == self.image.name.as_str())
                .collect(),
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
    fn already_restored(&self, context: &JobContext) -> JobResult<Restored> {
        let info = match Image::open_read_only(context.io, self.image.name.as_str()) {
            Err(Errno::NOT_FOUND) => None,
            image => Some(describe(&image?)?),
        };
        match info.filter(|info| self.id.as_ref().is_none_or(|id| id.as_str() == info.id)) {
            Some(info) => Ok(Restored { info, was_in_trash: false }),
            None => {
                check_pool_exists(context.rados, context.io, &self.image.pool)?;
                refuse(Reason::ImageNotFound, "no such image is in the trash; see `rbd-sidecar list --trash`")
            }
        }
    }
}
