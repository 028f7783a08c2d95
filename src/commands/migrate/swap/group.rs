//! What the swaps of one pod's claims know of each other.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;

use tokio::sync::{Mutex, MutexGuard};

#[derive(Default)]
pub struct Group {
    /// The volumes on which a new pod could still start.
    blocking_eviction: RefCell<BTreeSet<String>>,
    failed_volume: OnceCell<String>,
    has_evicted: Cell<bool>,
    turn: Mutex<()>,
}

impl Group {
    pub fn set_blocks_eviction(&self, volume: &str, blocks: bool) {
        let mut blocking = self.blocking_eviction.borrow_mut();
        if blocks {
            blocking.insert(volume.into());
        } else {
            blocking.remove(volume);
        }
    }

    /// One restart is enough only if none of the pod's claims still has its old PV.
    pub fn may_evict(&self) -> bool {
        self.blocking_eviction.borrow().is_empty() && self.failed_volume().is_none()
    }

    /// A pod cannot start again on some of its claims, so one that turns back takes the others with it.
    pub fn note_failure(&self, volume: &str) {
        self.failed_volume.get_or_init(|| volume.into());
    }

    pub fn failed_volume(&self) -> Option<&String> {
        self.failed_volume.get()
    }

    pub fn note_eviction(&self) {
        self.has_evicted.set(true);
    }

    pub fn has_evicted(&self) -> bool {
        self.has_evicted.get()
    }

    /// One step is taken at a time. Of two evictions of one pod at once, its disruption budget would refuse the second.
    pub async fn turn(&self) -> MutexGuard<'_, ()> {
        self.turn.lock().await
    }
}
