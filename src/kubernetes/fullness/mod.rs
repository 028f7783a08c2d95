//! How full the mounted file systems are. Only kubelet knows, and is asked directly or through Prometheus.

mod kubelet;
mod prometheus;
mod series;

use std::collections::HashMap;

pub use self::kubelet::from_kubelets;
pub use self::prometheus::{Prometheus, PrometheusOptions};
use super::api::NamespacedName;

/// Used and available need not add up to the capacity, since ext4 reserves blocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fullness {
    pub capacity: u64,
    pub used: u64,
    pub available: u64,
    /// All and free.
    pub inodes: Option<(u64, u64)>,
    /// When Prometheus scraped it, in seconds since the epoch. Kubelet may have measured two minutes earlier.
    pub time: i64,
}

pub type ByClaim = HashMap<NamespacedName, Fullness>;

impl Fullness {
    /// What Ceph has allocated and the file system no longer uses, if that is worth telling.
    pub fn trimmable(&self, allocated: u64) -> Option<u64> {
        // A file system's own tables are allocated, and do not count as used.
        allocated.checked_sub(self.used).filter(|spare| *spare > (self.capacity / 5).max(256 << 20))
    }

    fn is_sound(&self) -> bool {
        self.capacity > 0 && self.used.saturating_add(self.available) <= self.capacity + self.capacity / 100
    }
}
