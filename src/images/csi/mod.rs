//! The jobs that hand an image to ceph-csi, or take it back.

mod moves;

pub use self::moves::{Examine, Examined, KnownImage, MarkMove, Rename, SetJournal};
