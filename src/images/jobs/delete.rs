use std::time::Duration;

use super::guards::{check_lock_owner, check_no_snapshots, check_unused, identify};
use super::{header_object, trash_mark};
use crate::ceph::{Errno, Image, TrashSource};
use crate::images::errors::{Fault, Outcome, check_pool_exists, refuse};
use crate::images::job::{Job, Operation, Site, Summary};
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

    fn run(&self, site: &Site) -> Outcome<Deleted> {
        match with_lease(site, self.image.name.as_str(), IfPoolIsFull::GoAhead, |lease| {
            self.delete(site, lease)
        }) {
            Err(Fault::Ceph(Errno::NOT_FOUND)) if self.allow_missing => {
                check_pool_exists(site.rados, site.io, &self.image.pool)?;
                Ok(Deleted::AlreadyMissing)
            }
            Err(Fault::Ceph(Errno::BUSY)) => refuse(
                Reason::ImageInUse,
                "it is open, locked or migrating; see `rbd status` (after an interrupted delete, try again in 30 s)",
            ),
            Err(Fault::Ceph(Errno(libc::ENOTEMPTY))) => {
                refuse(Reason::ImageHasSnapshots, "it has snapshots; remove them first (`rbd snap ls --all`)")
            }
            Err(Fault::Ceph(Errno(libc::EMLINK))) => {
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
    fn delete(&self, site: &Site, lease: &Lease) -> Outcome<Deleted> {
        let name = self.image.name.as_str();
        let period = self.trash_period.unwrap_or(site.settings.policy.trash_period);
        let seconds = period.as_secs().saturating_add((period.subsec_nanos() > 0).into());
        let info = match Image::open_read_only(site.io, name) {
            Err(Errno::NOT_FOUND) => {
                return match (self.finish_interrupted(site, lease, seconds), site.before_write.get()) {
                    (Err(Fault::Ceph(Errno::NOT_FOUND)), Some(info)) => {
                        check_pool_exists(site.rados, site.io, &self.image.pool)?;
                        report(site, info)
                    }
                    (finished, _) => finished,
                };
            }
            image => self.examine(site, &image?)?,
        };
        if seconds > 0 {
            if info.layout.format == 1 {
                return refuse(
                    Reason::Unsupported,
                    "a format 1 image cannot go to the trash; delete it with a trash period of zero",
                );
            }
            // After an interrupted move librbd keeps the first entry, which only the first mark matches.
            if site.io.trash_get(&info.id)?.is_none() {
                trash_mark::set(site, &info.id, seconds)?;
            }
        }
        if lease.is_waived() {
            // Even a removal passes through the trash, and on a full pool librbd cannot start one.
            site.io.force_create(TRASH_OBJECT)?;
        }
        lease.confirm()?;
        site.before_write.get_or_init(|| info.clone());
        match if seconds > 0 { site.io.trash_move(name, seconds) } else { site.io.remove_image(name) } {
            // librbd also says ENOENT when it could not write the trash entry.
            Err(Errno::NOT_FOUND)
                if Image::open_read_only(site.io, name).map(drop) != Err(Errno::NOT_FOUND) =>
            {
                return refuse(
                    Reason::Internal,
                    "librbd could not delete it and gave no cause; see `ceph df` for a full pool, and try again",
                );
            }
            deleted => deleted?,
        }
        report(site, &info)
    }

    /// Moving to the trash checks none of this, and a removal does not say who is in its way.
    fn examine(&self, site: &Site, image: &Image) -> Outcome<ImageInfo> {
        let info = identify(site, image, self.expected_id.as_ref())?;
        check_unused(site, image)?;
        check_no_snapshots(image)?;
        check_lock_owner(site, image, &info)?;
        Ok(info)
    }

    /// An image that does not open may be half trashed, half removed or half created. ENOENT: there
    /// was nothing.
    fn finish_interrupted(&self, site: &Site, lease: &Lease, trash_seconds: u64) -> Outcome<Deleted> {
        let name = self.image.name.as_str();
        let entry = match &self.expected_id {
            Some(id) => site.io.trash_get(id.as_str())?.filter(|entry| entry.name == name),
            None => site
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
            match site.io.trash_move(name, trash_seconds) {
                Err(Errno::NOT_FOUND) => {}
                moved => {
                    moved?;
                    return Ok(Deleted::Trashed {
                        size: None,
                        entry: trash_mark::describe(site, entry.clone())?,
                    });
                }
            }
        }
        match (&self.expected_id, entry) {
            (None, _) if trash_seconds > 0 && may_hold_data(site, name)? => {
                return refuse(
                    Reason::ImageIncomplete,
                    "it is damaged and does not open, so it cannot go to the trash; to remove it for good, delete it with a trash period of zero",
                );
            }
            (None, _) => site.io.remove_image(name)?,
            // Not by name: an image that has just been created under it is not the expected one.
            (Some(_), Some(entry)) if entry.source == TrashSource::Removing => {
                site.io.trash_remove(&entry.id, true)?
            }
            (Some(_), _) => return Err(Errno::NOT_FOUND.into()),
        }
        Ok(Deleted::Removed { size: None })
    }
}

/// Asks Ceph where the image went: with rbd_move_to_trash_on_remove, even a removal ends in the trash.
fn report(site: &Site, info: &ImageInfo) -> Outcome<Deleted> {
    let size = Some(info.layout.size);
    match if info.id.is_empty() { None } else { site.io.trash_get(&info.id)? } {
        Some(trashed) => Ok(Deleted::Trashed { size, entry: trash_mark::describe(site, trashed)? }),
        None => Ok(Deleted::Removed { size }),
    }
}

/// A half-created image has no header yet, and a half-removed one is in the trash.
fn may_hold_data(site: &Site, name: &str) -> Outcome<bool> {
    let Some(id) = site.io.listed_id(name)? else { return Ok(false) };
    Ok(site.io.trash_get(&id)?.is_none() && site.io.has_object(&header_object(&id))?)
}
