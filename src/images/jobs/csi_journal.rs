//! ceph-csi's journal: the two records in a pool through which it finds an image. Nothing else marks an
//! image as its own, so writing them hands the image over without a copy.

use serde::{Deserialize, Serialize};

use super::known::KnownImage;
use crate::ceph::{Errno, IfObjectExists};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::images::job::{Job, JobKind, Operation, Summary};
use crate::model::{Pool, Reason};

const VOLUME: &str = "csi.volname";
const IMAGE_NAME: &str = "csi.imagename";
const IMAGE_ID: &str = "csi.imageid";
const OWNER: &str = "csi.volume.owner";

/// Part of a saved record, and so a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    /// The driver's `--instanceid`.
    pub instance: String,
    /// The end of the image's name and of the volume's handle.
    pub uuid: String,
    /// The name of the PV.
    pub volume: String,
    pub image_name: String,
    /// The namespace of the claim.
    pub owner: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JournalState {
    Absent,
    /// Only one of the two records is there.
    Partial,
    Whole,
    /// A record is there, but for another volume or image.
    Foreign,
}

impl JournalEntry {
    fn object(&self) -> String {
        format!("csi.volume.{}", self.uuid)
    }

    /// The object that lists the driver's volumes, and this one's key in it.
    fn listing(&self) -> (String, String) {
        (format!("csi.volumes.{}", self.instance), format!("csi.volume.{}", self.volume))
    }

    pub(super) fn state(&self, context: &JobContext, image_id: &str) -> JobResult<JournalState> {
        let ours = [(VOLUME, &*self.volume), (IMAGE_NAME, &self.image_name), (IMAGE_ID, image_id)];
        let record = context.io.omap_get(&self.object(), &ours.map(|(key, _)| key))?;
        let is_record_ours = record.map(|record| {
            ours.iter().all(|(key, value)| record.get(*key).is_some_and(|found| found == value))
        });
        let (listing, key) = self.listing();
        let listed = context.io.omap_get(&listing, &[&key])?.and_then(|mut found| found.remove(&key));
        Ok(match (is_record_ours, listed.map(|uuid| uuid == self.uuid)) {
            (Some(false), _) | (_, Some(false)) => JournalState::Foreign,
            (None, None) => JournalState::Absent,
            (Some(true), Some(true)) => JournalState::Whole,
            _ => JournalState::Partial,
        })
    }
}

/// Writes or removes an entry, and never touches another's.
pub struct SetJournal {
    pub image: KnownImage,
    pub entry: JournalEntry,
    pub is_wanted: bool,
}

impl Job for SetJournal {
    type Output = bool;
    const OPERATION: Operation = Operation::Journal;
    const KIND: JobKind = JobKind::Change;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(&self.entry.image_name))
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        let (Self { image, entry, .. }, io) = (self, context.io);
        let check_is_ours = || match entry.state(context, &image.id)? {
            JournalState::Foreign => refuse(
                Reason::ImageExists,
                format!(
                    "ceph-csi's journal has {} or volume {} for another image",
                    entry.object(),
                    entry.volume
                ),
            ),
            _ => Ok(()),
        };
        check_is_ours()?;
        image.check_pool(context)?;
        let (listing, key) = entry.listing();
        if self.is_wanted {
            let mut record =
                vec![(VOLUME, &*entry.volume), (IMAGE_NAME, &entry.image_name), (IMAGE_ID, &image.id)];
            record.extend(entry.owner.as_deref().map(|owner| (OWNER, owner)));
            // Another image's name may end in the same UUID, so only the first to come gets the record.
            match io.omap_set(&entry.object(), &record, IfObjectExists::Fail) {
                Err(Errno::EXISTS) => check_is_ours()?,
                written => written?,
            }
            io.omap_set(&listing, &[(&key, &entry.uuid)], IfObjectExists::Add)?;
        } else {
            io.omap_remove(&listing, &key)?;
            io.remove_object(&entry.object())?;
        }
        Ok(self.is_wanted)
    }

    fn summary(is_written: &bool) -> Summary {
        Summary { outcome: if *is_written { "written" } else { "removed" }, ..Summary::default() }
    }
}
