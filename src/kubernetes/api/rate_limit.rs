use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// A token bucket that holds two seconds' worth.
pub struct RateLimit {
    interval: Duration,
    /// When the bucket will be full again.
    refilled: Mutex<Instant>,
}

impl RateLimit {
    const BURST: Duration = Duration::from_secs(2);

    /// Zero is no limit.
    pub fn new(qps: u32) -> Self {
        Self {
            interval: Duration::from_secs(1).checked_div(qps).unwrap_or_default(),
            refilled: Mutex::new(Instant::now()),
        }
    }

    pub async fn wait(&self) {
        let now = Instant::now();
        let debt = {
            let mut refilled = self.refilled.lock();
            *refilled = now.max(*refilled) + self.interval;
            *refilled - now
        };
        if debt > Self::BURST {
            sleep_until(now + (debt - Self::BURST)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        for (qps, requests, seconds) in [(100, 200, 0), (100, 1200, 10), (0, 5000, 0)] {
            let limit = RateLimit::new(qps);
            let started = Instant::now();
            futures::future::join_all((0..requests).map(|_| limit.wait())).await;
            assert_eq!(started.elapsed(), Duration::from_secs(seconds), "{requests} at {qps}");
        }
    }
}
