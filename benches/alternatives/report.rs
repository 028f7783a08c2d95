use std::fmt::Write;
use std::time::Duration;

use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Report {
    pub measurements: Vec<Measurement>,
    verdicts: Vec<Verdict>,
}

#[derive(Serialize)]
pub struct Measurement {
    pub what: String,
    pub by: &'static str,
    unit: &'static str,
    samples: usize,
    pub median: f64,
    /// Only from 100 samples up.
    p99: Option<f64>,
}

#[derive(Serialize)]
struct Verdict {
    what: String,
    /// `None`, like `met`, if ceph-csi was not run.
    value: Option<f64>,
    target: Target,
    met: Option<bool>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn mebibytes(kibibytes: u64) -> f64 {
    kibibytes as f64 / 1024.0
}

impl Report {
    /// Returns the median.
    pub fn measured(
        &mut self,
        what: &str,
        by: &'static str,
        unit: &'static str,
        mut samples: Vec<f64>,
    ) -> f64 {
        samples.sort_by(f64::total_cmp);
        let count = samples.len();
        let median = samples[count / 2];
        let p99 = (count >= 100).then(|| samples[(count * 99).div_ceil(100) - 1]);
        eprintln!("{what}, {by}: {median:.2} {unit}");
        self.measurements.push(Measurement { what: what.into(), by, unit, samples: count, median, p99 });
        median
    }

    pub fn judge(&mut self, what: impl Into<String>, value: impl Into<Option<f64>>, target: Target) {
        let value = value.into();
        let met = value.map(|value| match target {
            Target::AtMost(limit) => value <= limit,
            Target::AtLeast(limit) => value >= limit,
        });
        self.verdicts.push(Verdict { what: what.into(), value, target, met });
    }

    pub fn has_miss(&self) -> bool {
        self.verdicts.iter().any(|verdict| verdict.met == Some(false))
    }

    /// In Markdown.
    pub fn tables(&self) -> String {
        let mut text = "\n| Measure | By | Median | p99 | Samples |\n|---|---|--:|--:|--:|\n".to_owned();
        for Measurement { what, by, unit, samples, median, p99 } in &self.measurements {
            let p99 = p99.map_or(String::new(), |p99| format!("{p99:.1} {unit}"));
            writeln!(text, "| {what} | {by} | {median:.1} {unit} | {p99} | {samples} |").unwrap();
        }
        text += "\n| Target | Measured | Limit | Met |\n|---|--:|--:|---|\n";
        for Verdict { what, value, target, met } in &self.verdicts {
            let limit = match target {
                Target::AtMost(limit) => format!("≤ {limit}"),
                Target::AtLeast(limit) => format!("≥ {limit}"),
            };
            let value = value.map_or("not run: CSI_BIN is not set".into(), |value| format!("{value:.2}"));
            let met = met.map_or("", |met| if met { "yes" } else { "**no**" });
            writeln!(text, "| {what} | {value} | {limit} | {met} |").unwrap();
        }
        text
    }
}
