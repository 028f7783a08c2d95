//! What the jobs on snapshots share.

use crate::ceph::{Child, Errno, Image, TrashSource, Trashed};
use crate::images::checks::{check_own_name, identify, not_changeable};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::model::{Error, ImageId, ImageInfo, Pool, Reason, Snapshot, SnapshotRef};

/// ceph-csi neither snapshots nor clones an image with more, and the kernel maps none with more than 510.
pub const MAX_SNAPSHOTS: usize = 450;
/// The rest is room for the safety snapshots of rollbacks.
pub const MAX_REQUESTED_SNAPSHOTS: usize = 440;

/// A snapshot by its name, and by the ids that the caller knows.
pub struct SnapshotToChange {
    pub snapshot: SnapshotRef,
    pub expected_image_id: Option<ImageId>,
    pub expected_id: Option<u64>,
}

impl SnapshotToChange {
    pub fn name(&self) -> &str {
        self.snapshot.name.as_str()
    }

    pub fn image_name(&self) -> &str {
        self.snapshot.image.name.as_str()
    }

    pub(super) fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.snapshot.image.pool, Some(self.image_name()))
    }

    /// Opens the image for writing, and ties the call to it.
    pub(super) fn open<'a>(&self, context: &JobContext<'a>) -> JobResult<(Image<'a>, ImageInfo)> {
        let image = Image::open(context.io, self.image_name())?;
        let info = identify(context, &image, self.expected_image_id.as_ref())?;
        context.pin(&info.id)?;
        check_own_name(context, self.image_name(), &info.id)?;
        Ok((image, info))
    }

    pub(super) fn find(&self, image: &Image) -> JobResult<Option<Snapshot>> {
        let found = image.snapshots()?.into_iter().find(|snapshot| snapshot.name == self.name());
        match (found, self.expected_id) {
            (Some(found), Some(expected)) if found.id != expected => Err(replaced(&found, expected).into()),
            (found, _) => Ok(found),
        }
    }

    pub(super) fn get(&self, image: &Image) -> JobResult<Snapshot> {
        self.find(image)?.map_or_else(|| self.missing(), Ok)
    }

    pub(super) fn missing<T>(&self) -> JobResult<T> {
        missing(self.name())
    }
}

pub fn find_trashed(context: &JobContext, name: &str, id: &ImageId) -> JobResult<Trashed> {
    match context.io.trash_get(id.as_str())? {
        Some(entry) if entry.name == name && entry.source == TrashSource::User => Ok(entry),
        _ => refuse(
            Reason::ImageNotFound,
            format!("the trash has no image of this name with id {id}; see `rbd-sidecar list --trash`"),
        ),
    }
}

pub fn replaced(found: &Snapshot, expected_id: u64) -> Error {
    let message = format!(
        "the snapshot {:?} has id {}, not {expected_id}; it was replaced, so look at it again",
        found.name, found.id
    );
    Error::new(Reason::SnapshotIdMismatch, message).with("snapshot_id", found.id)
}

/// Hidden snapshots count too.
pub fn check_room(image: &Image, limit: usize) -> JobResult<()> {
    let count = image.all_snapshot_names()?.len();
    if count < limit {
        return Ok(());
    }
    let message = format!(
        "it has {count} snapshots, with the hidden ones; ceph-csi stops at {MAX_SNAPSHOTS} and the kernel at 510, so \
         delete some first (`rbd snap ls --all`)"
    );
    refuse(Reason::TooManySnapshots, message)
}

/// EEXIST: the name is taken.
pub fn take(context: &JobContext, image: &mut Image, name: &str) -> JobResult<()> {
    match context.revealing_timeouts(|| image.create_snapshot(name)) {
        Err(Errno(libc::EROFS)) => not_changeable(),
        Err(Errno(libc::EDQUOT)) => refuse(
            Reason::PoolFull,
            "the pool is at its quota, or the image at its `rbd snap limit`; raise that, or delete a snapshot",
        ),
        taken => Ok(taken?),
    }
}

pub fn just_taken(context: &JobContext, image: &Image, image_id: &str, wanted: &str) -> JobResult<Snapshot> {
    match context.io.newest_snapshot(image_id)? {
        Some((id, name, size)) if name == wanted => Ok(Snapshot { id, name, size, is_protected: false }),
        // It has format 1, or another client has taken one since.
        _ => image
            .snapshots()?
            .into_iter()
            .find(|snapshot| snapshot.name == wanted)
            .map_or_else(|| missing(wanted), Ok),
    }
}

pub fn remove(context: &JobContext, image: &mut Image, snapshot_id: u64) -> JobResult<()> {
    explain_removal(context.revealing_timeouts(|| image.remove_snapshot(snapshot_id)))
}

pub fn explain_removal(written: Result<(), Errno>) -> JobResult<()> {
    match written {
        // The `rbd` command was quicker.
        Ok(()) | Err(Errno::NOT_FOUND) => Ok(()),
        Err(Errno::BUSY) => refuse(
            Reason::SnapshotHasClones,
            "another client has just cloned or protected the snapshot; see `rbd children`",
        ),
        Err(Errno(libc::EROFS)) => not_changeable(),
        Err(errno) => Err(errno.into()),
    }
}

fn missing<T>(name: &str) -> JobResult<T> {
    refuse(Reason::SnapshotNotFound, format!("it has no snapshot {name:?}; see `rbd-sidecar snapshot list`"))
}

/// In every pool, the trash included.
pub fn clones_of(context: &JobContext, image_id: &str, snapshot_id: u64) -> JobResult<Vec<Child>> {
    // Format 1 has neither ids nor clones.
    if image_id.is_empty() {
        return Ok(Vec::new());
    }
    let mut view = Image::open_read_only_by_id(context.io, image_id)?;
    view.go_to_snapshot(snapshot_id)?;
    Ok(view.children()?)
}
