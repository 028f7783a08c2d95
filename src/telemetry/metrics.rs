//! Every label value here is a `&'static str`, so nothing that a user types can become one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, TextEncoder,
};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use super::usage::UsageFigures;
use super::volumes::VolumeMetrics;
use super::waiting::{Waiter, WaitingMetrics};
use crate::model::Reason;

const SUCCESS: &str = "OK";
const SECONDS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0];

#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ConnectionState {
    Connecting,
    Connected,
    Failed,
}

pub struct Metrics {
    registry: Registry,
    operations: IntCounterVec,
    durations: HistogramVec,
    in_flight: IntGauge,
    queued: IntGauge,
    rejected: IntCounterVec,
    connections: IntGaugeVec,
    retries: IntCounterVec,
    lock_waits: prometheus::CounterVec,
    grown_bytes: IntCounter,
    claims_waiting: IntGauge,
    oldest_wait: Gauge,
    expansions: Histogram,
    leader: IntGauge,
    reconciles: HistogramVec,
    reconcile_failures: IntCounterVec,
    /// Locked, so that no scrape sees them half set.
    waiting: Mutex<WaitingMetrics>,
    /// When each claim began to wait, by namespace and name.
    waiting_since: Mutex<HashMap<String, Instant>>,
    pub volumes: VolumeMetrics,
    usage: Mutex<Arc<UsageFigures>>,
}

impl Metrics {
    pub fn new(
        librbd_version: &str,
        operations: impl Iterator<Item = &'static str>,
    ) -> prometheus::Result<Self> {
        let timing = |name, help| HistogramOpts::from(opts(name, help)).buckets(SECONDS.to_vec());
        let r = &Registry::new();
        r.register(Box::new(ProcessCollector::for_self()))?;
        let build = add(
            r,
            IntGaugeVec::new(
                opts("build_info", "Always 1; the labels give the versions."),
                &["version", "librbd"],
            ),
        )?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION"), librbd_version]).set(1);

        let by_outcome = &["operation", "outcome"];
        let metrics = Self {
            operations: add(
                r,
                IntCounterVec::new(opts("operations_total", "Image operations that have ended."), by_outcome),
            )?,
            durations: add(
                r,
                HistogramVec::new(
                    timing("operation_duration_seconds", "Time from a call to its answer."),
                    by_outcome,
                ),
            )?,
            in_flight: add(
                r,
                IntGauge::with_opts(opts("operations_in_flight", "Operations that are inside librbd.")),
            )?,
            queued: add(
                r,
                IntGauge::with_opts(opts(
                    "operations_queued",
                    "Operations waiting for a connection, a lock or a thread.",
                )),
            )?,
            rejected: add(
                r,
                IntCounterVec::new(
                    opts("rejected_requests_total", "gRPC requests refused before any operation."),
                    &["reason"],
                ),
            )?,
            connections: add(r, IntGaugeVec::new(opts("ceph_connections", "Ceph connections."), &["state"]))?,
            retries: add(
                r,
                IntCounterVec::new(
                    opts("retries_total", "Attempts repeated after a transient error."),
                    &["reason"],
                ),
            )?,
            lock_waits: add(
                r,
                prometheus::CounterVec::new(
                    opts("lock_wait_seconds_total", "Time spent waiting for image locks."),
                    &["lock"],
                ),
            )?,
            grown_bytes: add(r, IntCounter::with_opts(opts("grown_bytes_total", "Bytes added to images.")))?,
            claims_waiting: add(
                r,
                IntGauge::with_opts(opts("claims_waiting", "Claims whose volume is yet to be grown.")),
            )?,
            oldest_wait: add(
                r,
                Gauge::with_opts(opts(
                    "oldest_claim_wait_seconds",
                    "How long the oldest of those has waited.",
                )),
            )?,
            expansions: add(
                r,
                Histogram::with_opts(timing(
                    "claim_expansion_seconds",
                    "Time from a claim's edit to its grown volume.",
                )),
            )?,
            leader: add(
                r,
                IntGauge::with_opts(opts("leader", "1 while this process runs the controllers.")),
            )?,
            reconciles: add(
                r,
                HistogramVec::new(
                    timing("reconcile_duration_seconds", "Time of one attempt at one object."),
                    &["controller"],
                ),
            )?,
            reconcile_failures: add(
                r,
                IntCounterVec::new(
                    opts("reconcile_failures_total", "Attempts that have to be repeated."),
                    &["controller"],
                ),
            )?,
            waiting: Mutex::new(WaitingMetrics::new(r)?),
            registry: r.clone(),
            waiting_since: Mutex::default(),
            volumes: VolumeMetrics::new(r)?,
            usage: Mutex::default(),
        };

        // A series that starts at zero lets `rate` see its first event.
        for operation in operations {
            metrics.durations.with_label_values(&[operation, SUCCESS]);
            for outcome in Reason::iter().map(Into::into).chain([SUCCESS]) {
                metrics.operations.with_label_values(&[operation, outcome]);
            }
        }
        for reason in Reason::iter().filter(|reason| reason.is_transient() && *reason != Reason::ImageLocked)
        {
            metrics.retries.with_label_values(&[<&str>::from(reason)]);
        }
        for reason in
            [Reason::InvalidArgument, Reason::ClientNotAllowed, Reason::Overloaded, Reason::MessageTooLarge]
        {
            metrics.rejected.with_label_values(&[<&str>::from(reason)]);
        }
        for lock in ["process", "lease"] {
            metrics.waited_for_lock(lock, Duration::ZERO);
        }
        for controller in ["expand", "provision", "delete", "hold", "autogrow"] {
            metrics.reconciles.with_label_values(&[controller]);
            metrics.reconcile_failures.with_label_values(&[controller]);
        }
        metrics.set_connections(&[]);
        Ok(metrics)
    }

    /// The text of a scrape, in pieces.
    pub fn render(&self) -> impl Iterator<Item = String> + Send + use<> {
        {
            let waiting = self.waiting_since.lock();
            self.claims_waiting.set(gauge(waiting.len()));
            self.oldest_wait.set(waiting.values().min().map_or(0.0, |since| since.elapsed().as_secs_f64()));
        }
        let _unchanging = self.waiting.lock();
        let registered = TextEncoder.encode_to_string(&self.registry.gather()).unwrap_or_default();
        [registered].into_iter().chain(self.usage.lock().clone().pieces())
    }

    pub fn set_usage(&self, figures: UsageFigures) {
        *self.usage.lock() = Arc::new(figures);
    }

    pub fn time_operation(&self, operation: &'static str) -> OperationTimer<'_> {
        OperationTimer {
            metrics: self,
            operation,
            outcome: Reason::Cancelled.into(),
            started: Instant::now(),
        }
    }

    pub fn count_in_flight(&self) -> Counted<'_> {
        Counted::new(&self.in_flight)
    }

    pub fn count_queued(&self) -> Counted<'_> {
        Counted::new(&self.queued)
    }

    pub fn count_as_leader(&self) -> Counted<'_> {
        Counted::new(&self.leader)
    }

    pub fn rejected(&self, reason: Reason) {
        self.rejected.with_label_values(&[<&str>::from(reason)]).inc();
    }

    pub fn retried(&self, reason: Reason) {
        self.retries.with_label_values(&[<&str>::from(reason)]).inc();
    }

    pub fn waited_for_lock(&self, lock: &'static str, time: Duration) {
        self.lock_waits.with_label_values(&[lock]).inc_by(time.as_secs_f64());
    }

    pub fn grew(&self, bytes: u64) {
        self.grown_bytes.inc_by(bytes);
    }

    pub fn set_connections(&self, states: &[ConnectionState]) {
        for state in ConnectionState::iter() {
            let count = states.iter().filter(|&&other| other == state).count();
            self.connections.with_label_values(&[<&str>::from(state)]).set(gauge(count));
        }
    }

    pub fn reconciled(&self, controller: &'static str, time: Duration, has_failed: bool) {
        self.reconciles.with_label_values(&[controller]).observe(time.as_secs_f64());
        self.reconcile_failures.with_label_values(&[controller]).inc_by(has_failed.into());
    }

    /// Starts the claim's clock at `already` unless it is running.
    pub fn claim_waits(&self, claim: &str, already: Duration) {
        let now = Instant::now();
        self.waiting_since.lock().entry(claim.to_owned()).or_insert(now.checked_sub(already).unwrap_or(now));
    }

    pub fn claim_stops_waiting(&self, claim: &str) {
        self.waiting_since.lock().remove(claim);
    }

    pub fn claim_grown(&self, claim: &str) {
        if let Some(since) = self.waiting_since.lock().remove(claim) {
            self.expansions.observe(since.elapsed().as_secs_f64());
        }
    }

    pub fn is_waiting(&self, claim: &str) -> bool {
        self.waiting_since.lock().contains_key(claim)
    }

    pub fn set_waiting(&self, waiters: Vec<Waiter>, in_tree_volumes: usize) {
        self.waiting.lock().set(waiters, in_tree_volumes);
    }

    pub fn forget_claims(&self) {
        self.waiting_since.lock().clear();
    }
}

pub(super) fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("rbd_sidecar")
}

pub(super) fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

pub(super) fn gauge(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Records on drop, so that a call whose caller left counts as cancelled.
pub struct OperationTimer<'a> {
    metrics: &'a Metrics,
    operation: &'static str,
    outcome: &'static str,
    started: Instant,
}

impl OperationTimer<'_> {
    pub fn finish(mut self, failure: Option<Reason>) {
        self.outcome = failure.map_or(SUCCESS, Into::into);
    }
}

impl Drop for OperationTimer<'_> {
    fn drop(&mut self) {
        let labels = [self.operation, self.outcome];
        self.metrics.operations.with_label_values(&labels).inc();
        self.metrics.durations.with_label_values(&labels).observe(self.started.elapsed().as_secs_f64());
    }
}

/// Adds one to a gauge while it lives.
pub struct Counted<'a>(&'a IntGauge);

impl<'a> Counted<'a> {
    fn new(gauge: &'a IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
