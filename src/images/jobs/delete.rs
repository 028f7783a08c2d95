use std::time::Duration;

use super::guards::{check_lock_owner, check_no_snapshots, check_unused, identify};
use super::trash_mark;
use crate::ceph::{Errno, Image, TrashSource};
use crate::images::errors::{Fault, Outcome, check_pool_exists, refuse};
use crate::images::job::{Job, Operation, Site, Summary};
use crate::images::lease::{IfPoolIsFull, Lease, with_lease};
use crate::model::{Error, ImageId, ImageInfo, ImageRef, Pool, Reason, TrashEntry};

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
            Err(Errno::NOT_FOUND) => return self.finish_interrupted(site, lease, seconds),
            image => self.examine(site, &image?)?,
        };
        if period.is_zero() {
            lease.confirm()?;
            site.io.remove_image(name)?;
        } else if info.layout.format == 1 {
            return refuse(
                Reason::Unsupported,
                "a format 1 image cannot go to the trash; delete it with a trash period of zero",
            );
        } else {
            trash_mark::set(site, &info.id, seconds)?;
            lease.confirm()?;
            site.io.trash_move(name, seconds)?;
        }

        // With rbd_move_to_trash_on_remove set on the pool, even a removal ends in the trash.
        let size = Some(info.layout.size);
        match if info.id.is_empty() { None } else { site.io.trash_get(&info.id)? } {
            Some(trashed) => Ok(Deleted::Trashed { size, entry: trash_mark::describe(site, trashed)? }),
            None if period.is_zero() => Ok(Deleted::Removed { size }),
            None => Err(Error::new(
                Reason::Internal,
                "somebody took the image out of the trash at once; look at it again",
            )
            .into()),
        }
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
        let mut entries = site.io.trash_list()?;
        entries.retain(|entry| {
            entry.name == name && self.expected_id.as_ref().is_none_or(|id| id.as_str() == entry.id)
        });
        let latest =
            |source| entries.iter().filter(|entry| entry.source == source).max_by_key(|entry| entry.deleted);
        lease.confirm()?;

        // A removal would destroy what was on its way to the trash.
        if let Some(entry) = latest(TrashSource::User).filter(|_| trash_seconds > 0) {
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
        match (latest(TrashSource::Removing), &self.expected_id) {
            (Some(entry), _) => site.io.trash_remove(&entry.id, true)?,
            (None, None) => site.io.remove_image(name)?,
            // Not by name: an image that has just been created under it is not the expected one.
            (None, Some(_)) => return Err(Errno::NOT_FOUND.into()),
        }
        Ok(Deleted::Removed { size: None })
    }
}
