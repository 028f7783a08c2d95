//! What the jobs on snapshots share.

use super::checks::{check_own_name, identify};
use crate::ceph::{Child, Image};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::model::{Error, ImageId, ImageInfo, Pool, Reason, Snapshot, SnapshotRef};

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
        let message = format!("it has no snapshot {:?}; see `rbd-sidecar snapshot list`", self.name());
        refuse(Reason::SnapshotNotFound, message)
    }
}

pub fn replaced(found: &Snapshot, expected_id: u64) -> Error {
    let message = format!(
        "the snapshot {:?} has id {}, not {expected_id}; it was replaced, so look at it again",
        found.name, found.id
    );
    Error::new(Reason::SnapshotIdMismatch, message).with("snapshot_id", found.id)
}

pub fn rollback_unfinished(snapshot: &Snapshot) -> Error {
    let message = format!(
        "a rollback to {:?} was interrupted, so the image is part old and part new; repeat the rollback or, if the \
         image has been mended otherwise, delete that snapshot with --force",
        snapshot.name
    );
    Error::new(Reason::RollbackUnfinished, message)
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
