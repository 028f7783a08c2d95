//! Runs a controller: one task for each object that needs work, and none for the rest.
//!
//! kube's own `Controller` has one limit for all objects, so a dead Ceph cluster's would starve the
//! others, and it wants whole objects in its store.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use crate::telemetry::Metrics;

pub const WORKERS_PER_LANE: usize = 16;
/// With jitter, up to twice these. Nothing tells us when a Secret has been mended.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .without_max_times()
    .with_jitter();

pub enum Next {
    Done,
    /// It failed; try again after this object's backoff.
    Retry,
    After(Duration),
}

pub trait Controller: Send + Sync + 'static {
    /// For the log and the metrics.
    const NAME: &str;

    /// `None` if the object needs nothing. Only objects in the same lane can delay each other.
    fn lane(&self, key: &str) -> Option<String>;

    /// Never runs twice at once for one key.
    fn reconcile(&self, key: &str) -> impl Future<Output = Next> + Send;
}

/// By name, and by whether the objects in them have failed before.
type Lanes = Mutex<HashMap<(String, bool), Arc<Semaphore>>>;

/// Works on each key as it arrives. Dropping the future stops all the work.
pub async fn run_controller<C: Controller>(
    controller: Arc<C>,
    keys: impl Stream<Item = Arc<str>>,
    metrics: Arc<Metrics>,
) {
    let mut keys = std::pin::pin!(keys);
    let lanes = Arc::new(Lanes::default());
    let mut active: HashMap<Arc<str>, Arc<Notify>> = HashMap::new();
    let mut tasks = JoinSet::new();
    loop {
        let key = tokio::select! {
            Some(key) = keys.next() => key,
            Some(ended) = tasks.join_next() => match ended {
                // A change may have come just as the task ended.
                Ok(key) => match active.remove(&key) {
                    Some(changed) if changed.notified().now_or_never().is_some() => key,
                    _ => continue,
                },
                // A reconcile that crashes is tried again. Any other crash is the supervisor's to handle.
                Err(error) => match error.try_into_panic() {
                    Ok(panic) => std::panic::resume_unwind(panic),
                    Err(_) => return,
                },
            },
            else => return,
        };
        if let Some(changed) = active.get(&key) {
            changed.notify_one();
        } else if controller.lane(&key).is_some() {
            let changed = Arc::new(Notify::new());
            tasks.spawn(work(
                controller.clone(),
                key.clone(),
                changed.clone(),
                lanes.clone(),
                metrics.clone(),
            ));
            active.insert(key, changed);
        }
    }
}

async fn work<C: Controller>(
    controller: Arc<C>,
    key: Arc<str>,
    changed: Arc<Notify>,
    lanes: Arc<Lanes>,
    metrics: Arc<Metrics>,
) -> Arc<str> {
    let mut retries = RETRIES.build();
    let mut has_failed = false;
    while let Some(lane) = controller.lane(&key) {
        let lane = {
            let mut lanes = lanes.lock();
            lanes.retain(|_, workers| Arc::strong_count(workers) > 1);
            lanes
                .entry((lane, has_failed))
                .or_insert_with(|| Arc::new(Semaphore::new(WORKERS_PER_LANE)))
                .clone()
        };
        let worker = lane.acquire().await;
        // Changes until now are about to be seen.
        changed.notified().now_or_never();
        // Boxed, so that the thousands of tasks that may be waiting stay small.
        let next = Box::pin(reconcile(&*controller, &key, &metrics)).await;
        drop(worker);
        has_failed = matches!(next, Next::Retry);
        let delay = match next {
            Next::Done => break,
            Next::Retry => retries.next().unwrap_or_default(),
            Next::After(delay) => delay,
        };
        let _ = timeout(delay, changed.notified()).await;
    }
    key
}

async fn reconcile<C: Controller>(controller: &C, key: &str, metrics: &Metrics) -> Next {
    let span = tracing::info_span!("reconcile", controller = C::NAME, key);
    let started = Instant::now();
    let outcome = AssertUnwindSafe(controller.reconcile(key)).catch_unwind().instrument(span).await;
    let next = outcome.unwrap_or_else(|_| {
        tracing::error!(controller = C::NAME, key, "a controller crashed, which is a bug to report");
        Next::Retry
    });
    metrics.reconciled(C::NAME, started.elapsed(), matches!(next, Next::Retry));
    next
}

#[cfg(test)]
mod tests {
    use futures::channel::mpsc::{UnboundedSender, unbounded};
    use tokio::time::sleep;

    use super::*;

    /// Keys are "LANE NUMBER", and the lane says how a reconcile goes.
    #[derive(Default)]
    struct Recorder(Mutex<Vec<(String, Instant)>>);

    impl Controller for Recorder {
        const NAME: &str = "recorder";

        fn lane(&self, key: &str) -> Option<String> {
            key.split(' ').next().filter(|lane| *lane != "idle").map(String::from)
        }

        async fn reconcile(&self, key: &str) -> Next {
            self.0.lock().push((key.into(), Instant::now()));
            let lane = self.lane(key).unwrap();
            if ["dead", "slow"].contains(&&*lane) {
                sleep(Duration::from_secs(60)).await;
            }
            assert!(lane != "crashing" || self.0.lock().len() > 2, "a crash that the test asked for");
            if ["dead", "bad"].contains(&&*lane) { Next::Retry } else { Next::Done }
        }
    }

    struct Running {
        recorder: Arc<Recorder>,
        metrics: Arc<Metrics>,
        keys: UnboundedSender<Arc<str>>,
        started: Instant,
    }

    impl Running {
        fn start() -> Self {
            let recorder = Arc::new(Recorder::default());
            let (keys, arrivals) = unbounded();
            let metrics = Arc::new(Metrics::new("", std::iter::empty()).unwrap());
            tokio::spawn(run_controller(recorder.clone(), arrivals, metrics.clone()));
            Self { recorder, metrics, keys, started: Instant::now() }
        }

        fn change(&self, key: &str) {
            self.keys.unbounded_send(key.into()).unwrap();
        }

        /// The seconds at which the key's reconciles began.
        fn times(&self, key: &str) -> Vec<f64> {
            let runs = self.recorder.0.lock();
            runs.iter().filter(|run| run.0 == key).map(|run| (run.1 - self.started).as_secs_f64()).collect()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn failing_objects_back_off_and_delay_nobody_else() {
        let queue = Running::start();
        (0..100).for_each(|n| queue.change(&format!("dead {n}")));
        ["bad 1", "good 1", "idle 1"].iter().for_each(|key| queue.change(key));
        sleep(Duration::from_secs(300)).await;

        assert_eq!((queue.times("good 1"), queue.times("idle 1")), (vec![0.0], vec![]));
        let gaps: Vec<_> = queue.times("bad 1").windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(gaps[0] <= 0.51 && gaps[7..].iter().all(|gap| (14.9..=30.1).contains(gap)), "{gaps:?}");
        assert!(gaps[7..].iter().any(|&gap| (gap - gaps[7]).abs() > 0.01), "no jitter in {gaps:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn changes_during_a_reconcile_lead_to_one_more_after_it() {
        let queue = Running::start();
        for _ in 0..5 {
            queue.change("slow 1");
            sleep(Duration::from_secs(10)).await;
        }
        sleep(Duration::from_secs(300)).await;
        assert_eq!(queue.times("slow 1"), [0.0, 60.0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_crash_is_counted_and_tried_again() {
        let queue = Running::start();
        queue.change("crashing 1");
        sleep(Duration::from_secs(300)).await;
        assert_eq!(queue.times("crashing 1").len(), 3);
        for series in
            ["failures_total{controller=\"recorder\"} 2", "seconds_count{controller=\"recorder\"} 3"]
        {
            assert!(String::from_iter(queue.metrics.render()).contains(series), "{series}");
        }
    }
}
