//! When a volume grows, and by how much. It depends on nothing else, so that the benchmark can run it too.

const GIB: u64 = 1 << 30;
/// It grows when the recent rate would fill it within this time: kubelet's figures are up to two and a half minutes
/// old, a rate takes two of them, and a growth takes a minute or two.
const LEAD_SECONDS: u64 = 600;
const LASTING_SECONDS: u64 = 900;
/// A rate counts as recent for so long, so that a job which runs twice an hour is expected.
const RATE_KEPT_SECONDS: i64 = 3600;
/// Kubelet measures no more often, however soon after each other we see two figures.
const LEAST_SECONDS_BETWEEN: i64 = 60;
/// Nor less often, so a figure that has not changed for longer has been measured again.
const MOST_SECONDS_BETWEEN: i64 = 120;

/// How fast the use of bytes, or of inodes, has been rising.
#[derive(Debug, Clone, Copy, Default)]
pub struct Trend {
    /// The last figure, and when it was first seen.
    last: Option<(u64, i64)>,
    /// The highest recent rise in a minute, and its time.
    peak: (u64, i64),
}

impl Trend {
    pub fn observe(&mut self, used: u64, time: i64) {
        let Some((earlier, since)) = self.last else {
            self.last = Some((used, time));
            return;
        };
        let seconds = time.saturating_sub(since);
        if used == earlier && seconds < MOST_SECONDS_BETWEEN {
            return;
        }
        let rise = used.saturating_sub(earlier).saturating_mul(60)
            / seconds.max(LEAST_SECONDS_BETWEEN).unsigned_abs();
        if rise >= self.peak.0 || time.saturating_sub(self.peak.1) > RATE_KEPT_SECONDS {
            self.peak = (rise, time);
        }
        self.last = Some((used, time));
    }

    pub fn per_minute(&self) -> u64 {
        self.peak.0
    }
}

/// The bytes of a file system, or its inodes.
#[derive(Debug, Clone, Copy)]
pub struct Supply {
    pub total: u64,
    pub free: u64,
    pub per_minute: u64,
}

impl Supply {
    fn taken_in(self, seconds: u64) -> u64 {
        self.per_minute.saturating_mul(seconds / 60)
    }

    /// The bytes that a volume of `size` needs more, which may be none, if it is to grow at all.
    pub fn need(self, size: u64, at_percent: u8) -> Option<u64> {
        let is_past_threshold = u128::from(self.free) * 100
            < u128::from(self.total) * u128::from(100_u8.saturating_sub(at_percent));
        let lack = u128::from(self.taken_in(LASTING_SECONDS).saturating_sub(self.free));
        let bytes = (lack * u128::from(size) / u128::from(self.total.max(1))).try_into().unwrap_or(u64::MAX);
        (is_past_threshold || self.free < self.taken_in(LEAD_SECONDS)).then_some(bytes)
    }

    /// The most urgent sorts first: by the seconds that are left, and then by the thousandths that are free.
    pub fn urgency(self) -> (u64, u64) {
        let seconds = self.free.saturating_mul(60).checked_div(self.per_minute).unwrap_or(u64::MAX);
        (seconds, self.free.saturating_mul(1000) / self.total.max(1))
    }
}

/// In whole GiB, which ceph-csi would round up to anyway. A step at most doubles the size, or adds a GiB.
pub fn next_size(size: u64, step: u64, need: u64) -> u64 {
    let most = size.saturating_add(size.max(GIB)) / GIB * GIB;
    size.saturating_add(step.max(need)).min(most).next_multiple_of(GIB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_at_the_threshold_or_when_the_rate_would_fill_it_and_at_most_doubles() {
        let next = |size: u64, free: u64, per_minute: u64| {
            let supply = Supply { total: size * GIB, free: free * GIB, per_minute: per_minute * GIB };
            supply.need(size * GIB, 80).map(|need| next_size(size * GIB, size * GIB / 5, need) / GIB)
        };
        assert_eq!([next(100, 20, 0), next(100, 19, 0)], [None, Some(120)]);
        assert_eq!([next(100, 60, 6), next(100, 60, 7), next(100, 60, 50)], [None, Some(145), Some(200)]);
        assert_eq!([next_size(100 << 20, GIB, 0), next_size(GIB + 1, u64::MAX, 0)], [GIB, 2 * GIB]);
    }

    #[test]
    fn a_rate_is_taken_between_two_measurements_and_forgotten_after_an_hour() {
        let mut trend = Trend::default();
        for (used, time, expected) in
            [(0, 0, 0), (0, 30, 0), (0, 60, 0), (90, 90, 60), (120, 100, 60), (0, 200, 60), (0, 3700, 0)]
        {
            trend.observe(used, time);
            assert_eq!(trend.per_minute(), expected, "at {time}");
        }
    }
}
