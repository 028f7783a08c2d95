//! Orders this process's changes to one image. The lease does the same between processes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::model::Pool;

/// The cluster's fsid, the pool, and the image's name.
type Key = (String, Pool, String);

#[derive(Default)]
pub struct Turns(Mutex<HashMap<Key, Weak<AsyncMutex<()>>>>);

impl Turns {
    /// The turn lasts until the guard is dropped.
    pub async fn take(&self, fsid: &str, pool: &Pool, name: &str) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut mutexes = self.0.lock();
            // Sweeping only a full table keeps the cost per call constant.
            if mutexes.len() == mutexes.capacity() {
                mutexes.retain(|_, mutex| mutex.strong_count() > 0);
            }
            let entry = mutexes.entry((fsid.to_owned(), pool.clone(), name.to_owned())).or_default();
            let mutex = entry.upgrade().unwrap_or_default();
            *entry = Arc::downgrade(&mutex);
            mutex
        };
        mutex.lock_owned().await
    }
}
