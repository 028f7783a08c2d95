//! ceph-csi's journal: the two records in a pool through which it finds an image. Nothing else marks an
//! image as its own, so writing them hands the image over without a copy.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ceph::{Errno, IfObjectExists};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, refuse};
use crate::model::Reason;

const VOLUME: &str = "csi.volname";
const SNAPSHOT: &str = "csi.snapname";
const IMAGE_NAME: &str = "csi.imagename";
const IMAGE_ID: &str = "csi.imageid";
const OWNER: &str = "csi.volume.owner";

/// ceph-csi takes the last 36 characters of an image's name for the UUID of its journal entry.
pub fn uuid_in(image_name: &str) -> Option<&str> {
    image_name.get(image_name.len().checked_sub(36)?..).filter(|end| uuid::Uuid::try_parse(end).is_ok())
}

/// The volume or the snapshot that the journal has an image for.
#[derive(Debug, Clone)]
pub struct JournalUser {
    pub is_snapshot: bool,
    /// The name of the PV, or ceph-csi's name for the snapshot.
    pub volume: String,
    /// The namespace of the claim.
    pub owner: Option<String>,
    /// If not, the entry has only the image's name.
    pub has_its_id: bool,
}

impl fmt::Display for JournalUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_snapshot { "snapshot" } else { "volume" };
        write!(f, "ceph-csi's journal has it as {kind} {}", self.volume)?;
        self.owner.iter().try_for_each(|owner| write!(f, " of namespace {owner}"))
    }
}

pub fn journal_user(context: &JobContext, name: &str, id: &str) -> JobResult<Option<JournalUser>> {
    let Some(uuid) = uuid_in(name) else { return Ok(None) };
    for (object, name_key) in [(format!("csi.volume.{uuid}"), VOLUME), (format!("csi.snap.{uuid}"), SNAPSHOT)]
    {
        let Some(mut record) = context.io.omap_get(&object, &[name_key, IMAGE_NAME, IMAGE_ID, OWNER])? else {
            continue;
        };
        let has_its_id = record.get(IMAGE_ID).is_some_and(|found| found == id);
        // Early ceph-csi recorded no name, and called each image after its UUID.
        let has_its_name = record.get(IMAGE_NAME).map_or(name.starts_with("csi-"), |found| found == name);
        if has_its_id || has_its_name {
            let volume = record.remove(name_key).unwrap_or_default();
            return Ok(Some(JournalUser {
                is_snapshot: name_key == SNAPSHOT,
                volume,
                owner: record.remove(OWNER),
                has_its_id,
            }));
        }
    }
    Ok(None)
}

/// The name of the image that holds the snapshot with this UUID. `None` if the journal has no such snapshot.
pub fn image_of_snapshot(context: &JobContext, uuid: &str) -> JobResult<Option<String>> {
    let record = context.io.omap_get(&format!("csi.snap.{uuid}"), &[IMAGE_NAME])?;
    Ok(record.map(|mut record| record.remove(IMAGE_NAME).unwrap_or_else(|| format!("csi-snap-{uuid}"))))
}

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

    pub fn check_is_for(&self, context: &JobContext, image_id: &str) -> JobResult<()> {
        if self.state(context, image_id)? == JournalState::Foreign {
            let message = format!(
                "ceph-csi's journal has {} or volume {} for another image",
                self.object(),
                self.volume
            );
            return refuse(Reason::ImageExists, message);
        }
        Ok(())
    }

    pub fn write(&self, context: &JobContext, image_id: &str) -> JobResult<()> {
        let mut record = vec![(VOLUME, &*self.volume), (IMAGE_NAME, &self.image_name), (IMAGE_ID, image_id)];
        record.extend(self.owner.as_deref().map(|owner| (OWNER, owner)));
        // Another image's name may end in the same UUID, so only the first to come gets the record.
        match context.io.omap_set(&self.object(), &record, IfObjectExists::Fail) {
            Err(Errno::EXISTS) => self.check_is_for(context, image_id)?,
            written => written?,
        }
        let (listing, key) = self.listing();
        Ok(context.io.omap_set(&listing, &[(&key, &self.uuid)], IfObjectExists::Add)?)
    }

    pub fn remove(&self, context: &JobContext) -> JobResult<()> {
        let (listing, key) = self.listing();
        context.io.omap_remove(&listing, &key)?;
        Ok(context.io.remove_object(&self.object())?)
    }

    pub fn state(&self, context: &JobContext, image_id: &str) -> JobResult<JournalState> {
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
