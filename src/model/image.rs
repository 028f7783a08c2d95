use std::fmt;

use jiff::Timestamp;

use super::{Error, Features, ImageCondition, Result, size};

/// A power of two that librbd accepts as the size of an image's objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ObjectSize(u64);

impl ObjectSize {
    pub const DEFAULT: Self = Self(4 * size::MIB);

    pub fn new(bytes: impl TryInto<u64>) -> Result<Self> {
        let valid = |bytes: &u64| bytes.is_power_of_two() && (4096..=32 * size::MIB).contains(bytes);
        let bytes = bytes.try_into().ok().filter(valid);
        bytes
            .map(Self)
            .ok_or_else(|| Error::invalid("the object size must be a power of two from 4Ki to 32Mi"))
    }

    /// Ceph's order is the exponent.
    pub fn of_order(order: u32) -> Result<Self> {
        Self::new(1_u64.checked_shl(order).unwrap_or(0))
    }

    pub fn bytes(self) -> u64 {
        self.0
    }
}

/// What is fixed when an image is created, and its size.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    pub size: u64,
    pub format: u8,
    pub features: Features,
    pub object_size: u64,
    pub data_pool: Option<String>,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, objects) = (size::human(self.size), size::human(self.object_size));
        write!(f, "{size} in {objects} objects, format {}, {}", self.format, self.features)?;
        self.data_pool.iter().try_for_each(|pool| write!(f, ", data in pool {pool:?}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageInfo {
    /// Empty when unknown: after a create, and for format 1.
    pub id: String,
    pub layout: Layout,
    pub details: Details,
}

/// What only a full look at an image tells.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Details {
    pub parent: Option<Parent>,
    pub snapshots: Vec<String>,
    pub created: Option<Timestamp>,
    pub watchers: Vec<Watcher>,
    pub pool_id: Option<i64>,
    pub conditions: Vec<ImageCondition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parent {
    pub pool: String,
    pub namespace: String,
    pub image: String,
    pub snapshot: String,
    pub pool_id: i64,
    pub image_id: String,
    pub snapshot_id: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// A pool never uses one twice.
    pub id: u64,
    pub name: String,
    /// Of the image, when the snapshot was taken.
    pub size: u64,
    /// Whether `rbd snap protect`, or a clone that needed it, has protected it.
    pub is_protected: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Watcher {
    pub address: String,
    pub client_id: i64,
    pub cookie: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TrashEntry {
    pub name: String,
    pub id: String,
    pub deleted: Timestamp,
    pub expires: Timestamp,
    /// Whether we trashed it, and so may purge it.
    pub purgeable: bool,
    /// `NAMESPACE/NAME`.
    pub claim: Option<String>,
}
