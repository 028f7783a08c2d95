//! Remembers which PVs we have seen to tell the truth, since anyone can edit a PV's capacity.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::kubernetes::objects::Volume;

/// By claim, until it is settled. A restart loses it, at the cost of reading those images again.
#[derive(Default)]
pub struct VerifiedSizes(Mutex<HashMap<Arc<str>, Reading>>);

struct Reading {
    volume_uid: Uuid,
    capacity: u64,
    at: Instant,
}

impl VerifiedSizes {
    /// The volume's image has just been seen to have the volume's capacity.
    pub fn record(&self, claim: &Arc<str>, volume: &Volume) {
        let reading = Reading { volume_uid: volume.uid, capacity: volume.capacity, at: Instant::now() };
        self.0.lock().insert(claim.clone(), reading);
    }

    /// How long ago that was. `None` if the volume has since been resized or replaced.
    pub fn age(&self, claim: &str, volume: &Volume) -> Option<Duration> {
        let readings = self.0.lock();
        let seen = readings.get(claim)?;
        (seen.volume_uid == volume.uid && seen.capacity == volume.capacity).then(|| seen.at.elapsed())
    }

    pub fn forget(&self, claim: &str) {
        self.0.lock().remove(claim);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reading_holds_only_for_that_volume_at_that_capacity() {
        let verified = VerifiedSizes::default();
        let volume = Volume { uid: Uuid::nil(), capacity: 1, ..Default::default() };
        verified.record(&"claim".into(), &volume);
        tokio::time::advance(Duration::from_secs(3)).await;

        assert_eq!(verified.age("claim", &volume), Some(Duration::from_secs(3)));
        assert_eq!(verified.age("claim", &Volume { capacity: 2, ..volume.clone() }), None);
        assert_eq!(verified.age("claim", &Volume { uid: Uuid::max(), ..volume.clone() }), None);
        verified.forget("claim");
        assert_eq!(verified.age("claim", &volume), None);
    }
}
