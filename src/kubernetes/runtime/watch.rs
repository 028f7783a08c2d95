//! Follows the objects of one kind, through every failure of the API server.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::kubernetes::api::{ApiError, Object, PAGE_SIZE, Reader, Record, Update, WATCH_TIME};
use crate::telemetry::Readiness;

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(3))
    .without_max_times()
    .with_jitter();
/// A watch that resumes says nothing, so one that has not failed for this long counts as working.
const SETTLING_TIME: Duration = Duration::from_secs(1);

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
    let (mut watch, mut delays) = (Watch::start(reader), RETRIES.build());
    loop {
        let started = Instant::now();
        report(&watch.run(&mut receive, || readiness.done(&resource)).await);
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
        if watch.has_gap || latest < watch.position {
            watch = Watch::start(reader);
        }
        recovered.notify_one();
    }
}

/// kube's watcher, which lists once and then resumes from the last version that it has seen.
struct Watch<T> {
    events: BoxStream<'static, watcher::Result<Event<Object<T>>>>,
    is_listed: bool,
    position: Option<u64>,
    /// Whether resuming would miss a change.
    has_gap: bool,
}

impl<T: Record> Watch<T> {
    fn start(reader: &Reader) -> Self {
        let seconds = WATCH_TIME.as_secs().try_into().unwrap_or(u32::MAX);
        let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(seconds);
        let events = watcher::watcher(Api::all(reader.0.clone()), config).boxed();
        Self { events, is_listed: false, position: None, has_gap: false }
    }

    /// Until the next failure.
    async fn run(&mut self, receive: &mut impl FnMut(Update<T>), works: impl Fn()) -> ApiError {
        let mut is_settled = false;
        loop {
            let event = if self.is_listed && !is_settled {
                let first = timeout(SETTLING_TIME, self.events.next()).await;
                is_settled = matches!(first, Err(_) | Ok(Some(Ok(Event::Apply(_) | Event::Delete(_)))));
                if is_settled {
                    works();
                }
                let Ok(event) = first else { continue };
                event
            } else {
                self.events.next().await
            };
            match event {
                Some(Ok(event)) => {
                    let ends_list = matches!(event, Event::InitDone);
                    receive(self.note(event));
                    if ends_list {
                        works();
                    }
                }
                Some(Err(error)) => return self.explain(error),
                None => return self.explain(watcher::Error::NoResourceVersion),
            }
        }
    }

    fn note(&mut self, event: Event<Object<T>>) -> Update<T> {
        if let Event::InitApply(object) | Event::Apply(object) | Event::Delete(object) = &event {
            let version = object.meta().resource_version.as_ref().and_then(|version| version.parse().ok());
            self.position = self.position.max(version);
        }
        match event {
            Event::Init => {
                (self.is_listed, self.position) = (false, None);
                Update::ListStarted
            }
            Event::InitApply(object) => Update::Listed(object),
            Event::InitDone => {
                self.is_listed = true;
                Update::ListEnded
            }
            Event::Apply(object) => Update::Changed(object),
            Event::Delete(object) => Update::Deleted(object.key),
        }
    }

    fn explain(&mut self, error: watcher::Error) -> ApiError {
        let action = format!("watch {}", T::Kind::plural(&()));
        let error = match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error,
            watcher::Error::WatchError(status) => kube::Error::Api(status),
            other @ watcher::Error::NoResourceVersion => {
                self.has_gap = true;
                return ApiError::unreadable(action, other);
            }
        };
        self.has_gap = match &error {
            kube::Error::Api(status) => status.code == 410,
            other => matches!(other, kube::Error::SerdeError(_)),
        };
        ApiError::new(action, &error)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::api::core::v1::Node;
    use parking_lot::Mutex;
    use serde::de::IgnoredAny;
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::Identity;
    use crate::kubernetes::api::fake::{self, Reply};

    #[derive(Debug, Clone)]
    struct Anything;

    impl Record for Anything {
        type Kind = Node;
        type Fields = IgnoredAny;

        fn read(_: &Identity, _: IgnoredAny) -> Option<Self> {
            Some(Self)
        }
    }

    /// The first watch gets `failure`, and then the server is at `latest`. Returns the number of lists.
    async fn lists_after(failure: Reply, latest: u64) -> usize {
        let (mut failure, watched_from) = (Some(failure), Arc::new(Mutex::new(String::new())));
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
        let (readiness, recovered, mut lists) = (Readiness::default(), Notify::new(), 0);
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
