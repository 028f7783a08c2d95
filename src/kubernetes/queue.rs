//! Runs a controller: one task for each object that needs work, and none for the rest.
//!
//! kube's own `Controller` has one limit for all objects, so a dead Ceph cluster's would starve the
//! others, and it wants whole objects in its store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;

pub const WORKERS_PER_LANE: usize = 16;
/// With jitter, up to twice these. Nothing tells us when a Secret has been mended.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(15))
    .without_max_times()
    .with_jitter();

pub enum Next {
    Done,
    /// After this object's backoff.
    Retry,
    After(Duration),
}

pub trait Controller: Send + Sync + 'static {
    /// `None` if the object needs nothing. Only objects in the same lane can delay each other.
    fn lane(&self, key: &str) -> Option<String>;

    /// Never runs twice at once for one key.
    fn reconcile(&self, key: &str) -> impl Future<Output = Next> + Send;
}

/// By name, and by whether the objects in them have failed before.
type Lanes = Mutex<HashMap<(String, bool), Arc<Semaphore>>>;

/// Works on each key as it arrives. Dropping the future stops all the work.
pub async fn run<C: Controller>(controller: Arc<C>, keys: impl Stream<Item = Arc<str>>) {
    let (mut keys, lanes) = (std::pin::pin!(keys), Arc::new(Lanes::default()));
    let mut active: HashMap<Arc<str>, (tokio::task::Id, Arc<Notify>)> = HashMap::new();
    let mut tasks = JoinSet::new();
    loop {
        let key = tokio::select! {
            Some(key) = keys.next() => key,
            Some(ended) = tasks.join_next() => match ended {
                // A change may have come just as the task ended.
                Ok(key) => match active.remove(&key) {
                    Some((_, changed)) if changed.notified().now_or_never().is_some() => key,
                    _ => continue,
                },
                Err(error) => {
                    tracing::error!(%error, "a controller crashed on an object, which is a bug to report");
                    active.retain(|_, (task, _)| *task != error.id());
                    continue;
                }
            },
            else => return,
        };
        if let Some((_, changed)) = active.get(&key) {
            changed.notify_one();
        } else if controller.lane(&key).is_some() {
            let changed = Arc::new(Notify::new());
            let task = tasks.spawn(work(controller.clone(), key.clone(), changed.clone(), lanes.clone()));
            active.insert(key, (task.id(), changed));
        }
    }
}

async fn work<C: Controller>(
    controller: Arc<C>,
    key: Arc<str>,
    changed: Arc<Notify>,
    lanes: Arc<Lanes>,
) -> Arc<str> {
    let (mut retries, mut has_failed) = (RETRIES.build(), false);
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
        let next = Box::pin(controller.reconcile(&key)).await;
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

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    /// Keys are "LANE NUMBER". Those in lane "dead" take a minute and fail.
    #[derive(Default)]
    struct Recorder(Mutex<Vec<(String, Instant)>>);

    impl Controller for Recorder {
        fn lane(&self, key: &str) -> Option<String> {
            key.split(' ').next().map(String::from)
        }

        async fn reconcile(&self, key: &str) -> Next {
            self.0.lock().push((key.into(), Instant::now()));
            sleep(Duration::from_secs(if key.starts_with("dead") { 60 } else { 0 })).await;
            if key.starts_with("good") { Next::Done } else { Next::Retry }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn failing_objects_back_off_and_delay_nobody_else() {
        let (recorder, started) = (Arc::new(Recorder::default()), Instant::now());
        let keys =
            (0..100).map(|n| format!("dead {n}")).chain(["bad 1".into(), "good 1".into()]).map(Arc::from);
        timeout(Duration::from_secs(300), run(recorder.clone(), futures::stream::iter(keys)))
            .await
            .unwrap_err();

        let times = |key: &str| {
            recorder.0.lock().iter().filter(|run| run.0 == key).map(|run| run.1).collect::<Vec<_>>()
        };
        assert_eq!(times("good 1"), [started]);
        let gaps: Vec<_> = times("bad 1").windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect();
        assert!(gaps[0] <= 0.51 && gaps[7..].iter().all(|gap| (15.0..=30.1).contains(gap)), "{gaps:?}");
        assert!(gaps[7..].iter().any(|&gap| gap != gaps[7]), "no jitter in {gaps:?}");
    }
}
