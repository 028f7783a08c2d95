//! The operations themselves, one to a file.

mod create;
mod delete;
mod guards;
mod inspect;
mod list;
mod purge;
mod resize;
mod restore;
mod trash_mark;

pub use create::Create;
pub use delete::{Delete, Deleted};
pub use inspect::{Identify, Inspect};
pub use list::{List, ListTrash, Namespaces, Page};
pub use purge::{Purge, ScanTrash};
pub use resize::{Resize, ResizeMode};
pub use restore::Restore;

/// The object that holds a format 2 image's metadata, and that its clients watch.
fn header_object(image_id: &str) -> String {
    format!("rbd_header.{image_id}")
}
