//! The metrics of claims and volumes that wait for something, and why.

use prometheus::{IntGauge, IntGaugeVec, Registry};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use super::metrics::{add, gauge, opts};

/// So that a fault which hits every claim does not hit Prometheus too.
pub const MAX_NAMED_CLAIMS: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Work {
    Expand,
    Provision,
    Delete,
}

/// The label `reason`. docs/monitoring.md explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    SecretForbidden,
    BadSecret,
    Class,
    TooLarge,
    Unsupported,
    Configuration,
    OldProvisioner,
    ImageMissing,
    ImageShared,
    ImageInUse,
    PoolFull,
    Ceph,
    Kubernetes,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter {
    pub cause: Cause,
    pub work: Work,
    /// `NAMESPACE/NAME`, if it is stuck and not merely next in line.
    pub stuck_claim: Option<String>,
}

pub struct WaitingMetrics {
    by_work: [(Work, IntGaugeVec); 3],
    named: IntGaugeVec,
    in_tree: IntGauge,
}

impl WaitingMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let in_tree = add(
            registry,
            IntGauge::with_opts(opts("in_tree_volumes", "PVs that Kubernetes 1.31 cannot mount.")),
        )?;
        let add = |name, help, labels: &[&str]| add(registry, IntGaugeVec::new(opts(name, help), labels));
        let metrics = Self {
            by_work: [
                (
                    Work::Expand,
                    add("claims_waiting_by_reason", "Claims whose volume is yet to be grown.", &["reason"])?,
                ),
                (
                    Work::Provision,
                    add("claims_unprovisioned", "Claims that cannot be provisioned.", &["reason"])?,
                ),
                (
                    Work::Delete,
                    add("volumes_undeleted", "Released volumes that cannot be deleted.", &["reason"])?,
                ),
            ],
            named: add(
                "stuck_claim",
                "Always 1; the labels name a claim that is stuck.",
                &["claim", "work", "reason"],
            )?,
            in_tree,
        };
        metrics.set(Vec::new(), 0);
        Ok(metrics)
    }

    pub fn set(&self, mut waiters: Vec<Waiter>, in_tree_volumes: usize) {
        self.in_tree.set(gauge(in_tree_volumes));
        for (work, gauges) in &self.by_work {
            for cause in Cause::iter() {
                let count =
                    waiters.iter().filter(|waiter| (waiter.work, waiter.cause) == (*work, cause)).count();
                gauges.with_label_values(&[<&str>::from(cause)]).set(gauge(count));
            }
        }
        // In a fixed order, so that the same claims keep their series.
        waiters.sort();
        self.named.reset();
        let labels = waiters.iter().filter_map(|waiter| {
            Some([waiter.stuck_claim.as_deref()?, waiter.work.into(), waiter.cause.into()])
        });
        labels.take(MAX_NAMED_CLAIMS).for_each(|labels| self.named.with_label_values(&labels).set(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::Metrics;

    #[test]
    fn all_claims_are_counted_and_only_some_are_named() {
        let metrics = Metrics::new("", std::iter::empty()).unwrap();
        let waiter =
            |n| Waiter { cause: Cause::Ceph, work: Work::Expand, stuck_claim: Some(format!("a/{n}")) };
        metrics.set_waiting((0..500).map(waiter).collect(), 7);
        let rendered = String::from_iter(metrics.render());
        assert_eq!(rendered.matches("rbd_sidecar_stuck_claim{").count(), MAX_NAMED_CLAIMS);
        assert!(
            rendered.contains("by_reason{reason=\"ceph\"} 500\n") && rendered.contains("in_tree_volumes 7\n")
        );
        metrics.set_waiting(Vec::new(), 0);
        assert!(!String::from_iter(metrics.render()).contains("stuck_claim"));
    }
}
