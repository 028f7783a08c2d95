//! Remembers which PVs we have seen to tell the truth, since anyone can edit a PV's capacity.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::kubernetes::records::Volume;

/// By claim, until it is settled. A restart loses it, at the cost of reading those images again.
#[derive(Default)]
pub struct Witness(Mutex<HashMap<Arc<str>, Sighting>>);

struct Sighting {
    volume_uid: String,
    capacity: u64,
    at: Instant,
}

impl Witness {
    /// The volume's image has just been seen to have the volume's capacity.
    pub fn record(&self, claim: &Arc<str>, volume: &Volume) {
        let sighting =
            Sighting { volume_uid: volume.uid.clone(), capacity: volume.capacity, at: Instant::now() };
        self.0.lock().insert(claim.clone(), sighting);
    }

    /// How long ago that was. `None` if the volume has since been resized or replaced.
    pub fn age(&self, claim: &str, volume: &Volume) -> Option<Duration> {
        let sightings = self.0.lock();
        let seen = sightings.get(claim)?;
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
    async fn a_sighting_holds_only_for_that_volume_at_that_capacity() {
        let (witness, volume) =
            (Witness::default(), Volume { uid: "a".into(), capacity: 1, ..Default::default() });
        witness.record(&"claim".into(), &volume);
        tokio::time::advance(Duration::from_secs(3)).await;

        assert_eq!(witness.age("claim", &volume), Some(Duration::from_secs(3)));
        assert_eq!(witness.age("claim", &Volume { capacity: 2, ..volume.clone() }), None);
        assert_eq!(witness.age("claim", &Volume { uid: "b".into(), ..volume.clone() }), None);
        witness.forget("claim");
        assert_eq!(witness.age("claim", &volume), None);
    }
}
