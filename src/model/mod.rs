//! Checked values. Nothing here does I/O, and a value that exists is valid.

mod address;
mod ceph_conf;
#[cfg(test)]
mod ceph_conf_fuzz;
mod condition;
mod credentials;
mod error;
mod features;
mod image;
mod image_defaults;
mod ini;
mod monitors;
mod names;
mod progress;
pub mod size;
mod stray_keys;
pub mod superblock;

pub use address::Address;
pub use ceph_conf::{CephConf, ConfReader};
pub use condition::{ImageCondition, UnfinishedWork};
pub use credentials::{Credentials, Key, User};
pub use error::{Error, Reason, Result};
pub use features::Features;
pub use image::{Details, ImageInfo, Layout, ObjectSize, Parent, Snapshot, TrashEntry, Watcher};
pub use image_defaults::ImageDefaults;
pub use monitors::{Host, Monitor, Monitors};
pub use names::{ImageId, ImageName, ImageRef, Namespace, Pool, PoolName, SnapshotName, SnapshotRef};
pub use progress::Progress;
pub use size::Size;
pub use stray_keys::hide_keys;
#[cfg(test)]
pub use {monitors::MAX_ADDRESSES, names::MAX_NAME_BYTES};
