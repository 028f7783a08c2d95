//! The progress of running calls, by the ids that their clients gave them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::model::{Error, Progress, Result};

const MAX_ID_BYTES: usize = 64;

#[derive(Default)]
pub struct ProgressById(Mutex<HashMap<Vec<u8>, Weak<Progress>>>);

impl ProgressById {
    pub fn insert(&self, id: &[u8], progress: &Arc<Progress>) -> Result<()> {
        if id.len() > MAX_ID_BYTES {
            return Err(Error::invalid(format!("the limit is {MAX_ID_BYTES} bytes")));
        }
        let mut calls = self.0.lock();
        // Sweeping only a full table keeps the cost per call constant.
        if calls.len() == calls.capacity() {
            calls.retain(|_, progress| progress.strong_count() > 0);
        }
        calls.insert(id.to_vec(), Arc::downgrade(progress));
        Ok(())
    }

    pub fn get(&self, id: &[u8]) -> Option<Arc<Progress>> {
        self.0.lock().get(id)?.upgrade()
    }
}
