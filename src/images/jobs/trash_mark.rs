//! Tells our trash entries from everybody else's.
//!
//! The mark is an attribute of the image's header object, so it goes when the image goes. It is set
//! before the move, so a crash cannot leave an entry of ours unmarked. It names the time and the
//! period, so it does not match when someone restores the image by hand and later trashes it again.

use std::ffi::CStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::header_object;
use crate::ceph::{TrashSource, Trashed};
use crate::images::errors::JobResult;
use crate::images::job::JobContext;
use crate::model::TrashEntry;

const ATTRIBUTE: &CStr = c"rbd-sidecar.trashed";
/// How long the move may take to begin. Both times come from this host's clock.
const MOVE_WINDOW_SECONDS: i64 = 120;

/// A stored format: later releases must keep reading it.
#[derive(Serialize, Deserialize)]
struct Mark {
    /// Seconds since the epoch.
    at: i64,
    period: u64,
    /// librbd makes an entry restorable again when its removal fails, whatever data is gone by then.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    purging: bool,
}

impl Mark {
    fn matches(&self, entry: &Trashed) -> bool {
        let (deleted, expires) = (entry.deleted.as_second(), entry.expires.as_second());
        entry.source == TrashSource::User
            && u64::try_from(expires - deleted) == Ok(self.period)
            && (-1..=MOVE_WINDOW_SECONDS).contains(&deleted.saturating_sub(self.at))
    }
}

pub fn set(context: &JobContext, image_id: &str, period: u64) -> JobResult<()> {
    write(context, image_id, &Mark { at: Timestamp::now().as_second(), period, purging: false })
}

pub fn is_purging(context: &JobContext, image_id: &str) -> JobResult<bool> {
    Ok(read(context, image_id)?.is_some_and(|mark| mark.purging))
}

pub fn set_purging(context: &JobContext, image_id: &str, purging: bool) -> JobResult<()> {
    read(context, image_id)?.map_or(Ok(()), |mark| write(context, image_id, &Mark { purging, ..mark }))
}

/// Only tidiness: a mark that stays matches no later entry.
pub fn clear(context: &JobContext, image_id: &str) {
    let _ = context.io.set_attribute(&header_object(image_id), ATTRIBUTE, None);
}

pub fn describe(context: &JobContext, entry: Trashed) -> JobResult<TrashEntry> {
    let purgeable = read(context, &entry.id)?.is_some_and(|mark| mark.matches(&entry));
    Ok(TrashEntry {
        name: entry.name,
        id: entry.id,
        deleted: entry.deleted,
        expires: entry.expires,
        purgeable,
    })
}

fn read(context: &JobContext, image_id: &str) -> JobResult<Option<Mark>> {
    Ok(context
        .io
        .attribute(&header_object(image_id), ATTRIBUTE)?
        .and_then(|mark| serde_json::from_str(&mark).ok()))
}

fn write(context: &JobContext, image_id: &str, mark: &Mark) -> JobResult<()> {
    Ok(context.io.set_attribute(
        &header_object(image_id),
        ATTRIBUTE,
        Some(&serde_json::json!(mark).to_string()),
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_matches_only_the_move_that_it_was_set_for() {
        let mark: Mark = serde_json::from_str(r#"{"at":1000,"period":60}"#).unwrap();
        for (source, deleted, expires, ours) in [
            (TrashSource::User, 1000, 1060, true),
            (TrashSource::User, 1030, 1090, true),
            (TrashSource::User, 1030, 1030, false),
            (TrashSource::User, 5000, 5060, false),
            (TrashSource::Other, 1000, 1060, false),
        ] {
            let [deleted, expires] =
                [deleted, expires].map(|seconds| Timestamp::from_second(seconds).unwrap());
            let entry = Trashed { name: "a".into(), id: "1".into(), source, deleted, expires };
            assert_eq!(mark.matches(&entry), ours, "{entry:?}");
        }
    }
}
