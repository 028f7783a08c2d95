//! Follows the objects of one kind, through every failure of the API server.

use std::convert::Infallible;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::TryStreamExt;
use kube::Resource;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::kubernetes::api::{ApiError, ApiErrorKind, Reader, Record, Selection, Update, WATCH_TIME};
use crate::telemetry::Readiness;

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(3))
    .without_max_times()
    .with_jitter();

/// Never ends. `recovered` is told whenever the API server is back after a failure.
pub async fn follow<T: Record>(
    reader: &Reader,
    readiness: &Readiness,
    recovered: &Notify,
    mut receive: impl FnMut(Update<T>),
) {
    let resource = T::Kind::plural(&());
    let report = |error: &ApiError| {
        tracing::warn!(%resource, %error, "waiting for the Kubernetes API");
        readiness.wait_for(&resource, error);
    };
    let mut delays = RETRIES.build();
    let mut position = None;
    loop {
        let started = Instant::now();
        let Err(failure) = keep_up(reader, &mut position, &mut receive, || readiness.done(&resource)).await;
        report(&failure);
        if started.elapsed() > WATCH_TIME {
            delays = RETRIES.build();
        }
        let latest = loop {
            sleep(delays.next().unwrap_or_default()).await;
            match reader.latest_version::<T>().await {
                Ok(latest) => break latest,
                Err(error) => report(&error),
            }
        };
        // After a restore of etcd, a watch from our position would wait in silence for it to come again.
        let is_restored = Some(latest) < position;
        if is_restored || matches!(failure.kind, ApiErrorKind::Expired | ApiErrorKind::Unreadable) {
            position = None;
        }
        recovered.notify_one();
    }
}

/// Watches from `position`, the last resourceVersion that was seen, until the next failure. With none, it lists first.
async fn keep_up<T: Record>(
    reader: &Reader,
    position: &mut Option<u64>,
    receive: &mut impl FnMut(Update<T>),
    works: impl Fn(),
) -> Result<Infallible, ApiError> {
    let position = match position {
        Some(position) => position,
        None => position.insert(reader.list(&Selection::default(), &mut *receive).await?),
    };
    loop {
        let mut events = std::pin::pin!(reader.watch(*position).await?);
        works();
        while let Some((version, update)) = events.try_next().await? {
            *position = version;
            update.into_iter().for_each(&mut *receive);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::Node;
    use parking_lot::Mutex;
    use serde::de::IgnoredAny;
    use serde_json::json;
    use tokio::time::timeout;

    use super::*;
    use crate::kubernetes::api::ObjectId;
    use crate::kubernetes::api::fake::{self, Reply};

    #[derive(Debug, Clone)]
    struct Anything;

    impl Record for Anything {
        type Kind = Node;
        type Fields = IgnoredAny;

        fn read(_: &ObjectId, _: IgnoredAny) -> Option<Self> {
            Some(Self)
        }
    }

    /// The first watch gets `failure`, and then the server is at `latest`. Returns the number of lists.
    async fn lists_after(failure: Reply, latest: u64) -> usize {
        let mut failure = Some(failure);
        let watched_from = Arc::new(Mutex::new(String::new()));
        let last_watch = watched_from.clone();
        let reader = Reader(fake::server(move |request| {
            let query = request.uri().query().unwrap();
            if query.contains("watch=true") {
                *last_watch.lock() = query.into();
                return failure.take().unwrap_or(Reply::Stalled(String::new()));
            }
            let version = if failure.is_some() { 50 } else { latest };
            Reply::list(version, &[fake::with_identity("a", version, json!({}))])
        }));
        let readiness = Readiness::default();
        let recovered = Notify::new();
        let mut lists = 0;
        let count = |update| lists += usize::from(matches!(update, Update::<Anything>::ListEnded));
        timeout(Duration::from_secs(10), follow(&reader, &readiness, &recovered, count)).await.unwrap_err();

        assert_eq!(readiness.pending(), "");
        timeout(Duration::ZERO, recovered.notified()).await.unwrap();
        let position = if lists == 1 { 50 } else { latest };
        assert!(watched_from.lock().ends_with(&format!("resourceVersion={position}")));
        lists
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_resumes_unless_it_would_miss_a_change() {
        let expired = json!({"type": "ERROR", "object": {"code": 410}}).to_string();
        assert_eq!(lists_after(Reply::Error(500), 60).await, 1);
        assert_eq!(lists_after(Reply::Error(500), 40).await, 2, "after a restore of etcd");
        assert_eq!(lists_after(Reply::Error(410), 60).await, 2);
        assert_eq!(lists_after(Reply::Text(expired), 60).await, 2);
        assert_eq!(lists_after(Reply::Text("garbled\n".into()), 60).await, 2);
    }
}
