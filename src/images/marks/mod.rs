//! What the jobs and ceph-csi note on an image for a later call, and what that says of its condition.

pub(super) mod condition;
mod csi_journal;
mod header;
pub(super) mod trash_mark;

pub use self::csi_journal::{
    JournalEntry, JournalState, JournalUser, image_of_snapshot, journal_user, uuid_in,
};
pub use self::header::{
    Flattening, Mark, Origin, OurProtection, SafetyMark, UnfinishedMove, UnfinishedRollback, WantedBy,
    removable_safety_snapshots,
};
