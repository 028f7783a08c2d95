use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How far a long operation has come, in units of its own. One thread may set it while others read it.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    pub fn set(&self, done: u64, total: u64) {
        self.total.store(total, Relaxed);
        self.done.store(done, Relaxed);
    }

    /// The units done and their total, which is zero until it is known.
    pub fn get(&self) -> (u64, u64) {
        let total = self.total.load(Relaxed);
        (self.done.load(Relaxed).min(total), total)
    }
}
