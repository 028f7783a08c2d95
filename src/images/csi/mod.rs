//! The jobs that hand an image to ceph-csi, take it back, or clear up after it.

mod holds;
mod journal;
mod moves;

pub use self::holds::{PrepareHandBack, StampHold};
pub use self::journal::{ForgetJournalEntry, ReadJournal};
pub use self::moves::{Examine, Examined, KnownImage, MarkMove, Rename, SetJournal};
