//! The jobs that delete an image, bring it back or purge it, and the purges that run by themselves.

mod delete;
mod expire_snapshots;
mod find;
mod purge;
mod purger;
mod restore;
mod scan;

pub use self::delete::{Delete, Deleted, Orphan};
pub use self::find::{FindInTrash, KeepInTrash};

pub use self::purger::{Purged, Purges};
pub use self::restore::Restore;
