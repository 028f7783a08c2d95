//! Orders this process's changes to one image. The lease does the same between processes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::model::Pool;

/// The cluster's fsid, the pool, and the image's name.
type Key = (String, Pool, String);

#[derive(Default)]
pub struct Locks(Mutex<HashMap<Key, Weak<AsyncMutex<()>>>>);

impl Locks {
    pub async fn lock(&self, fsid: &str, pool: &Pool, name: &str) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut locks = self.0.lock();
            // Sweeping only a full table keeps the cost per call constant.
            if locks.len() == locks.capacity() {
                locks.retain(|_, lock| lock.strong_count() > 0);
            }
            let entry = locks.entry((fsid.to_owned(), pool.clone(), name.to_owned())).or_default();
            let mutex = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&mutex);
            mutex
        };
        mutex.lock_owned().await
    }
}
