//! Safe, blocking handles on librados and librbd, and the only `unsafe` in the project.
//!
//! Each handle borrows its parent (`Rados`, then `IoCtx`, then `Image`), so closing them in the
//! wrong order does not compile. Errors are plain errnos: what one means depends on the operation,
//! which only the caller knows.
#![allow(unsafe_code)]

mod allocation;
mod directory;
mod ffi;
mod header;
mod image;
mod lease;
mod listing;
mod metadata;
mod methods;
mod objects;
mod omap;
mod pool;
pub mod process;
mod progress;
mod rados;
mod snapshots;
mod sys;
mod trash;
mod watchers;
mod wire;

pub use ffi::Errno;
pub use header::{Header, header_object};
pub use image::{Child, Image, LockOwner};
pub use lease::LeaseMode;
pub use listing::ObjectPages;
pub use methods::Attributes;
pub use omap::IfObjectExists;
pub use pool::IoCtx;
pub use rados::{Config, PoolSpace, Rados};
pub use trash::{TrashSource, TrashState, Trashed};

/// The version of librbd's interface, which is not the Ceph release.
pub fn librbd_version() -> String {
    let mut major = 0;
    let mut minor = 0;
    let mut extra = 0;
    // SAFETY: the three pointers are valid for writes.
    unsafe { sys::rbd_version(&mut major, &mut minor, &mut extra) };
    format!("{major}.{minor}.{extra}")
}
