use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::header::{CONTENT_LENGTH, HOST};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use super::{Kube, block_on};

/// Stands before an API server, for answers that a real one will not give on demand. It speaks plain HTTP.
pub struct Gateway {
    /// A kubeconfig that leads through it.
    pub config: String,
    server: JoinHandle<()>,
}

/// What the gateway does with one request.
pub enum Treatment {
    Pass,
    /// The real answer, with the first text replaced by the second.
    Replace(&'static str, &'static str),
    /// The first bytes of the real answer, and then silence.
    StallAfter(usize),
    /// The real answer, but nothing of it while the flag is set.
    MuteWhen(Arc<AtomicBool>),
    /// The API server is not asked.
    Answer(Response<String>),
}

type Chunks = BoxStream<'static, Bytes>;

impl Gateway {
    pub fn to(kube: &Kube, treat: impl Fn(&Uri) -> Treatment + Send + Sync + 'static) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let config = format!("{}-{}", kube.config, address.port());
        let contents = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": format!("http://{address}")}}],
            "users": [{"name": "a", "user": {}}],
        });
        std::fs::write(&config, contents.to_string()).unwrap();

        let client = kube.client.clone();
        let treat = Arc::new(treat);
        let service = service_fn(move |request: Request<Incoming>| {
            let answer = answer(client.clone(), treat(request.uri()), request);
            let frame = |chunk| Ok::<_, Infallible>(Frame::data(chunk));
            async move { answer.await.map(|answer| answer.map(|chunks| StreamBody::new(chunks.map(frame)))) }
        });
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
            }
        };
        Self { config, server: super::RUNTIME.spawn(serve) }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// One of a request's query parameters.
pub fn parameter<'a>(uri: &'a Uri, name: &str) -> Option<&'a str> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

async fn answer(
    client: kube::Client,
    treatment: Treatment,
    request: Request<Incoming>,
) -> Result<Response<Chunks>, tower::BoxError> {
    Ok(match treatment {
        Treatment::Pass => forward(client, request).await?,
        Treatment::Replace(old, new) => forward(client, request).await?.map(|chunks| {
            lines(chunks).map(move |line| String::from_utf8_lossy(&line).replace(old, new).into()).boxed()
        }),
        Treatment::StallAfter(bytes) => forward(client, request).await?.map(|chunks| {
            let start = chunks.flat_map(stream::iter).take(bytes).map(|byte| Bytes::from(vec![byte]));
            start.chain(stream::pending()).boxed()
        }),
        Treatment::MuteWhen(flag) => forward(client, request).await?.map(|chunks| {
            lines(chunks).filter(move |_| std::future::ready(!flag.load(Ordering::SeqCst))).boxed()
        }),
        Treatment::Answer(answer) => answer.map(|text| stream::iter([text.into()]).boxed()),
    })
}

async fn forward(
    client: kube::Client,
    request: Request<Incoming>,
) -> Result<Response<Chunks>, tower::BoxError> {
    let (mut head, body) = request.into_parts();
    head.headers.remove(HOST);
    let mut answer = client.send(Request::from_parts(head, body.collect().await?.to_bytes().into())).await?;
    answer.headers_mut().remove(CONTENT_LENGTH);
    Ok(answer
        .map(|body| body.into_data_stream().scan((), |(), chunk| std::future::ready(chunk.ok())).boxed()))
}

/// Whole lines, so that no event is split between two chunks.
fn lines(chunks: Chunks) -> Chunks {
    let complete = |pending: &mut Vec<u8>, chunk: Option<Bytes>| {
        pending.extend(chunk.iter().flatten());
        let after_last_line = pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let end = if chunk.is_some() { after_last_line } else { pending.len() };
        std::future::ready(Some(pending.drain(..end).collect()))
    };
    chunks.map(Some).chain(stream::iter([None])).scan(Vec::new(), complete).boxed()
}
