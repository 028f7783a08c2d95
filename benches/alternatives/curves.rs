//! The rule of `--autogrow` beside a plain threshold, on simulated volumes. docs/performance.md describes the curves.

#![allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]

use std::collections::VecDeque;

use fastrand::Rng;

use crate::report::Report;
use crate::report::Target::AtMost;
use crate::rule::{Supply, Trend, next_size};

const GIB: f64 = (1_u64 << 30) as f64;
const VOLUMES: usize = 1000;
const SEEDS: u64 = 10;
const SECONDS: i64 = 7200;
const AT_PERCENT: u8 = 80;

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Ours,
    Threshold,
}

struct Curve {
    size: u64,
    used: f64,
    kind: usize,
    rate: f64,
    start: i64,
    seed: u64,
}

impl Curve {
    fn new(random: &mut Rng, kind: usize) -> Self {
        let mut log_uniform = |low: f64, high: f64| low * (high / low).powf(random.f64());
        let (size, rate) = (log_uniform(5.0, 200.0) * GIB, log_uniform(1.0, 100.0) * GIB / 1024.0);
        let used = size * (0.1 + random.f64() / 2.0);
        Self { size: size as u64, used, kind, rate, start: random.i64(0..3600), seed: random.u64(..) }
    }

    fn written_in(&self, second: i64) -> f64 {
        let since = second - self.start;
        match self.kind {
            _ if since < 0 => 0.0,
            0 => self.rate / 10.0,
            1 if since % 1800 < 120 => self.rate,
            2 if since < 1800 => self.rate,
            3 => self.rate / 2.0 * since as f64 / (SECONDS - self.start) as f64,
            _ => 0.0,
        }
    }

    /// Whether it has ever been full, and its size at the end.
    fn run(&self, rule: Rule) -> (bool, u64) {
        let [mut kubelet, mut resizer] = [0, 1].map(|stream| Rng::with_seed(self.seed ^ stream));
        let (mut size, mut used, mut has_filled) = (self.size, self.used, false);
        let (mut next_measurement, mut on_the_way) = (0, VecDeque::new());
        let (mut seen, mut growth, mut trend) = (None, None, Trend::default());
        for second in 0..SECONDS {
            if let Some((_, to)) = growth.take_if(|(end, _)| *end <= second) {
                size = to;
            }
            used = (used + self.written_in(second)).min(size as f64);
            has_filled |= used >= size as f64;
            if second == next_measurement {
                on_the_way.push_back((second + 30, (size, used as u64)));
                next_measurement += kubelet.i64(60..=120);
            }
            if on_the_way.front().is_some_and(|(arrival, _)| *arrival <= second) {
                seen = on_the_way.pop_front().map(|(_, figures)| figures);
            }
            let Some((total, seen_used)) = seen.filter(|_| second % 30 == 0) else { continue };
            if rule == Rule::Ours {
                trend.observe(seen_used, second);
            }
            // Neither grows twice on the same figures. With no rate, the rule is a plain threshold.
            let supply = Supply { total, free: total - seen_used, per_minute: trend.per_minute() };
            if let Some(need) = supply.need(size, AT_PERCENT).filter(|_| growth.is_none() && total == size) {
                growth = Some((second + resizer.i64(10..=90), next_size(size, size / 5, need)));
            }
        }
        (has_filled, size)
    }
}

pub fn measure(report: &mut Report) {
    let [ours, theirs] =
        [(Rule::Ours, "--autogrow"), (Rule::Threshold, "a plain threshold")].map(|(rule, by)| {
            let (mut filled, mut provisioned) = (Vec::new(), Vec::new());
            for seed in 0..SEEDS {
                let mut random = Rng::with_seed(seed);
                let ends =
                    Vec::from_iter((0..VOLUMES).map(|number| Curve::new(&mut random, number % 4).run(rule)));
                filled.push(ends.iter().filter(|(has_filled, _)| *has_filled).count() as f64);
                provisioned.push(ends.iter().map(|(_, size)| *size as f64 / GIB / 1024.0).sum());
            }
            let totals = [&filled, &provisioned].map(|samples| samples.iter().sum::<f64>());
            report.measured("volumes of 1,000 that fill", by, "volumes", filled);
            report.measured("provisioned at the end", by, "TiB", provisioned);
            totals
        });
    report.judge("volumes that fill: ours ÷ a plain threshold", ours[0] / theirs[0], AtMost(0.4));
    report.judge("provisioned bytes: ours ÷ a plain threshold", ours[1] / theirs[1], AtMost(1.1));
}
