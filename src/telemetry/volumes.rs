//! The metrics of `--hold-deletes` and `--autogrow`.

use std::sync::Arc;
use std::time::Duration;

use prometheus::{Gauge, IntCounter, IntGauge, IntGaugeVec, Registry};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use super::metrics::{add, gauge, opts};
use super::waiting::MAX_NAMED_CLAIMS;

#[derive(Default)]
pub struct HeldVolumes {
    pub bound: usize,
    pub waiting: usize,
    /// Released, and with no deadline or one that has passed.
    pub overdue: usize,
    /// The capacities of the released ones.
    pub bytes: u64,
}

/// The label `state`, with the refusals first. docs/autogrow.md explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum AutogrowState {
    Pool,
    Quota,
    AtLimit,
    Failed,
    BadSettings,
    BadFigures,
    LeftAlone,
    NoFigures,
    Growing,
    Watched,
}

pub struct VolumeMetrics {
    held: IntGaugeVec,
    held_bytes: IntGauge,
    autogrow_claims: IntGaugeVec,
    refused: IntGaugeVec,
    growths: IntCounter,
    silence: Gauge,
}

impl VolumeMetrics {
    pub(super) fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauges = |name, help, labels: &[&str]| add(registry, IntGaugeVec::new(opts(name, help), labels));
        let metrics = Self {
            held: gauges("held_volumes", "PVs whose deletes are held.", &["state"])?,
            held_bytes: add(
                registry,
                IntGauge::with_opts(opts("held_bytes", "The capacities of the released ones.")),
            )?,
            autogrow_claims: gauges("autogrow_claims", "Claims that are to grow by themselves.", &["state"])?,
            refused: gauges(
                "autogrow_refused_claim",
                "Always 1; the labels name a claim that may not grow.",
                &["claim", "state"],
            )?,
            growths: add(
                registry,
                IntCounter::with_opts(opts("autogrow_growths_total", "Requests that were raised.")),
            )?,
            silence: add(
                registry,
                Gauge::with_opts(opts(
                    "autogrow_source_silent_seconds",
                    "For how long Prometheus has given no figures.",
                )),
            )?,
        };
        metrics.set_held(&HeldVolumes::default());
        metrics.set_autogrow(Vec::new(), Duration::ZERO);
        Ok(metrics)
    }

    pub fn set_held(&self, held: &HeldVolumes) {
        for (state, count) in [("bound", held.bound), ("waiting", held.waiting), ("overdue", held.overdue)] {
            self.held.with_label_values(&[state]).set(gauge(count));
        }
        self.held_bytes.set(gauge(held.bytes));
    }

    pub fn set_autogrow(&self, mut claims: Vec<(Arc<str>, AutogrowState)>, silence: Duration) {
        for state in AutogrowState::iter() {
            let count = claims.iter().filter(|(_, other)| *other == state).count();
            self.autogrow_claims.with_label_values(&[<&str>::from(state)]).set(gauge(count));
        }
        claims.retain(|(_, state)| *state < AutogrowState::NoFigures);
        claims.sort_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)));
        self.refused.reset();
        for (claim, state) in claims.iter().take(MAX_NAMED_CLAIMS) {
            self.refused.with_label_values(&[&**claim, state.into()]).set(1);
        }
        self.silence.set(silence.as_secs_f64());
    }

    pub fn autogrew(&self) {
        self.growths.inc();
    }
}
