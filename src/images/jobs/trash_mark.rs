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
use crate::images::errors::Outcome;
use crate::images::job::Site;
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
}

impl Mark {
    fn matches(&self, entry: &Trashed) -> bool {
        let (deleted, expires) = (entry.deleted.as_second(), entry.expires.as_second());
        entry.source == TrashSource::User
            && u64::try_from(expires - deleted) == Ok(self.period)
            && (-1..=MOVE_WINDOW_SECONDS).contains(&deleted.saturating_sub(self.at))
    }
}

pub fn set(site: &Site, image_id: &str, period: u64) -> Outcome<()> {
    let mark = serde_json::json!(Mark { at: Timestamp::now().as_second(), period }).to_string();
    Ok(site.io.set_attribute(&header_object(image_id), ATTRIBUTE, Some(&mark))?)
}

/// Only tidiness: a mark that stays matches no later entry.
pub fn clear(site: &Site, image_id: &str) {
    let _ = site.io.set_attribute(&header_object(image_id), ATTRIBUTE, None);
}

pub fn describe(site: &Site, entry: Trashed) -> Outcome<TrashEntry> {
    let mark = site.io.attribute(&header_object(&entry.id), ATTRIBUTE)?;
    let purgeable = is_ours(mark.as_deref(), &entry);
    Ok(TrashEntry {
        name: entry.name,
        id: entry.id,
        deleted: entry.deleted,
        expires: entry.expires,
        purgeable,
    })
}

fn is_ours(mark: Option<&str>, entry: &Trashed) -> bool {
    mark.and_then(|mark| serde_json::from_str::<Mark>(mark).ok()).is_some_and(|mark| mark.matches(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_matches_only_the_move_that_it_was_set_for() {
        let stored = Some(r#"{"at":1000,"period":60}"#);
        for (mark, source, deleted, expires, ours) in [
            (stored, TrashSource::User, 1000, 1060, true),
            (stored, TrashSource::User, 1030, 1090, true),
            (stored, TrashSource::User, 1030, 1030, false),
            (stored, TrashSource::User, 5000, 5060, false),
            (stored, TrashSource::Other, 1000, 1060, false),
            (Some("garbage"), TrashSource::User, 1000, 1060, false),
            (None, TrashSource::User, 1000, 1060, false),
        ] {
            let [deleted, expires] =
                [deleted, expires].map(|seconds| Timestamp::from_second(seconds).unwrap());
            let entry = Trashed { name: "a".into(), id: "1".into(), source, deleted, expires };
            assert_eq!(is_ours(mark, &entry), ours, "{mark:?} {entry:?}");
        }
    }
}
