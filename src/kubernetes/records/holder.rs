//! The sign of life of a sidecar that holds deletes, from which the audit knows that the holds will end.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::handle::Saveable;
use crate::kubernetes::objects::ClassFilter;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Holder {
    /// Empty for all.
    pub classes: Vec<String>,
    /// By the API server's clock.
    pub seen: Timestamp,
}

impl Holder {
    pub const INTERVAL: Duration = Duration::from_secs(300);

    pub fn serves(&self, class: &str, now: Timestamp) -> bool {
        let is_alive = now.duration_since(self.seen).unsigned_abs() < Self::INTERVAL * 3;
        is_alive && ClassFilter(self.classes.clone()).serves(class)
    }
}

impl Saveable for Holder {
    const KIND: &str = "holder";

    fn is_finished(&self) -> bool {
        true
    }
}
