//! The operations themselves, one to a file, and the steps that they share.

mod checks;
mod create;
mod csi_journal;
mod delete;
mod inspect;
mod known;
mod list;
mod purge;
mod resize;
mod restore;
mod scan_trash;
mod trash_mark;
mod unfinished;

pub use create::Create;
pub use csi_journal::{JournalEntry, JournalState, SetJournal};
pub use delete::{Delete, Deleted};
pub use inspect::{Identify, Inspect};
pub use known::{Examine, Examined, KnownImage, Rename};
pub use list::{List, ListTrash, Namespaces, Page};
pub use purge::Purge;
pub use resize::{Resize, ResizeMode};
pub use restore::{Rescue, Restore};
pub use scan_trash::ScanTrash;
