//! What every request to the API server passes: limits on rate, time and size.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, Limited, StreamBody};
use hyper::body::Frame;
use kube::Client;
use kube::client::Body;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;

use super::rate_limit::RateLimit;
use crate::fault::settable;

/// Each takes a TLS connection.
pub const CONCURRENT_REQUESTS: usize = 16;
/// For a whole answer, or for the start of a watch.
const REQUEST_TIME: Duration = Duration::from_secs(20);
/// The API server is asked to end each watch after this long, which shows that it is still there.
pub const WATCH_TIME: Duration = Duration::from_secs(30);
/// A watch that has not ended by then has lost its connection.
const WATCH_SILENCE: Duration = Duration::from_secs(34);
/// How long a request is repeated while the API server answers "too many requests".
const THROTTLED_TIME: Duration = Duration::from_secs(60);
/// A larger page is dropped, and the reader asks again for fewer objects.
pub(super) const MAX_PAGE_BYTES: usize = 4 << 20;
/// etcd takes objects of 1.5 MiB, and JSON's escapes can make one six times as long.
const MAX_OBJECT_BYTES: usize = 16 << 20;

type Answer = Response<UnsyncBoxBody<Bytes, BoxError>>;

/// Gives the client that carries the requests.
pub trait Connect: Clone + Send + Sync + 'static {
    fn current(&self) -> Arc<Client>;

    /// The API server has refused its credentials. Returns whether `current` may now have others.
    fn renew(&self, refused: &Arc<Client>) -> impl Future<Output = bool> + Send;

    /// One of its connections has gone silent. The idle ones in its pool are then as good as dead, and
    /// trying each would take minutes.
    fn abandon(&self, silent: &Arc<Client>);
}

pub fn client(connection: impl Connect, qps: u32, namespace: String) -> Client {
    let transport = Arc::new(Transport {
        connection,
        rate: RateLimit::new(qps),
        places: Semaphore::new(CONCURRENT_REQUESTS),
    });
    let send = move |request| {
        let transport = transport.clone();
        async move { transport.send(request).await }
    };
    Client::new(tower::service_fn(send), namespace)
}

struct Transport<C> {
    connection: C,
    rate: RateLimit,
    places: Semaphore,
}

impl<C: Connect> Transport<C> {
    async fn send(&self, request: Request<Body>) -> Result<Answer, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let give_up = Instant::now() + THROTTLED_TIME;
        let mut may_renew = true;
        loop {
            let client = self.connection.current();
            let answer = self.exchange(head.clone(), body.clone()).await?;
            // The API server has done nothing with such a request, so a write too can be sent again.
            if answer.status() == StatusCode::UNAUTHORIZED
                && std::mem::take(&mut may_renew)
                && timeout(REQUEST_TIME, self.connection.renew(&client)).await == Ok(true)
            {
                continue;
            }
            match retry_after(&head.method, &answer) {
                Some(delay) if Instant::now() + delay < give_up => sleep(delay).await,
                _ => return Ok(answer),
            }
        }
    }

    async fn exchange(&self, head: Parts, body: Bytes) -> Result<Answer, BoxError> {
        let has_many_objects = parameter(&head.uri, "limit").is_some_and(|limit| limit != "1");
        let max_bytes = if has_many_objects { MAX_PAGE_BYTES } else { MAX_OBJECT_BYTES };
        self.rate.wait().await;
        let _place = self.places.acquire().await?;
        let client = self.connection.current();
        let is_watch = parameter(&head.uri, "watch").is_some();
        let exchange = async {
            let (head, body) = client.send(Request::from_parts(head, body.into())).await?.into_parts();
            let body = if is_watch && head.status.is_success() {
                StreamBody::new(self.until_silent(body, client.clone())).boxed_unsync()
            } else {
                let whole = Limited::new(body, max_bytes).collect().await?.to_bytes();
                Full::new(whole).map_err(BoxError::from).boxed_unsync()
            };
            Ok(Response::from_parts(head, body))
        };
        let limit = settable("request", REQUEST_TIME);
        timeout(limit, exchange).await.unwrap_or_else(|_| {
            self.connection.abandon(&client);
            Err(format!("no complete answer within {limit:?}").into())
        })
    }

    fn until_silent(
        &self,
        body: Body,
        client: Arc<Client>,
    ) -> impl Stream<Item = Result<Frame<Bytes>, BoxError>> + use<C> {
        let watch = Some((BodyStream::new(body), self.connection.clone(), client));
        futures::stream::unfold(watch, |watch| async {
            let (mut frames, connection, client) = watch?;
            match timeout(WATCH_SILENCE, frames.next()).await {
                Ok(frame) => Some((frame?.map_err(BoxError::from), Some((frames, connection, client)))),
                Err(_) => {
                    connection.abandon(&client);
                    Some((Err(format!("the watch has been silent for {WATCH_SILENCE:?}").into()), None))
                }
            }
        })
    }
}

fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// The API server throttles a request before it acts on it, so a write too can be sent again. But a 429
/// that names no time is also how it refuses an eviction.
fn retry_after(method: &Method, answer: &Answer) -> Option<Duration> {
    if answer.status() != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let named = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let seconds = named.or((method == Method::GET).then_some(1))?;
    Some(Duration::from_secs(seconds.max(1).into()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use parking_lot::Mutex;
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::fake::{self, Reply};
    use crate::kubernetes::api::reader::{Reader, Selection};
    use crate::kubernetes::api::warning::Warning;

    #[derive(Clone)]
    struct Pool(Arc<Client>, Arc<AtomicUsize>);

    impl Connect for Pool {
        fn current(&self) -> Arc<Client> {
            self.0.clone()
        }

        async fn renew(&self, _: &Arc<Client>) -> bool {
            false
        }

        fn abandon(&self, _: &Arc<Client>) {
            self.1.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// The answer's length or the error's cause, the seconds that it took, and the pools abandoned.
    async fn send(method: &str, uri: &str, server: Client) -> (String, u64, usize) {
        let pool = Pool(Arc::new(server), Arc::default());
        let started = Instant::now();
        let request = Request::builder().method(method).uri(uri).body(Vec::new()).unwrap();
        let outcome = match client(pool.clone(), 0, "default".into()).request_text(request).await {
            Ok(text) => text.len().to_string(),
            Err(kube::Error::Api(status)) => format!("status {}", status.code),
            Err(error) => crate::client::root_cause(&error),
        };
        (outcome, started.elapsed().as_secs(), pool.1.load(Ordering::Relaxed))
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_that_stalls_ends_and_takes_its_pool_with_it() {
        for (uri, cause, seconds) in [
            ("/pods?limit=5", "no complete answer within 20s", 20),
            ("/pods/a", "no complete answer within 20s", 20),
            ("/pods?watch=true", "the watch has been silent for 34s", 34),
        ] {
            let server = fake::server(|_| Reply::Stalled("{".into()));
            assert_eq!(send("GET", uri, server).await, (cause.into(), seconds, 1));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn throttling_is_waited_out_but_not_for_ever() {
        for (method, retry_after, refusals, outcome, seconds) in [
            ("GET", Some(7), 3, "2", 21),
            ("GET", None, 3, "2", 3),
            ("POST", Some(2), 1, "2", 2),
            ("POST", None, 1, "status 429", 0),
            ("GET", Some(25), 100, "status 429", 50),
            ("GET", Some(u32::MAX), 1, "status 429", 0),
        ] {
            let mut replies = (0..refusals).map(move |_| Reply::Throttled(retry_after));
            let server = fake::server(move |_| replies.next().unwrap_or(Reply::Text("{}".into())));
            assert_eq!(send(method, "/pods", server).await, (outcome.into(), seconds, 0));
        }
    }

    #[tokio::test]
    async fn pages_shrink_for_large_objects_and_grow_again() {
        let asked = Arc::new(Mutex::new(Vec::new()));
        // The size of each object of a page, from the last page to the first.
        let mut pages = vec![1, 1, 1, 1, 1, 100_000, 100_000];
        let server = fake::server({
            let asked = asked.clone();
            move |request| {
                let limit: usize = parameter(request.uri(), "limit").unwrap().parse().unwrap();
                asked.lock().push(limit);
                let padding = " ".repeat(limit * pages.last().unwrap());
                pages.pop_if(|_| padding.len() < MAX_PAGE_BYTES);
                let metadata =
                    json!({"resourceVersion": "9", "continue": (!pages.is_empty()).then_some("more")});
                Reply::Text(json!({"metadata": metadata, "items": []}).to_string() + &padding)
            }
        });
        let reader = Reader(client(Pool(Arc::new(server), Arc::default()), 0, "default".into()));
        assert_eq!(reader.list::<Warning>(&Selection::default(), drop).await, Ok(9));
        assert_eq!(*asked.lock(), [250, 63, 16, 32, 32, 64, 128, 250, 250]);
    }
}
