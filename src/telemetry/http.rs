//! `/metrics`, `/livez` and `/readyz`.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::{Metrics, Readiness};
use crate::waiting_room::WaitingRoom;

const MAX_CONNECTIONS: usize = 256;
const TIME_LIMIT: Duration = Duration::from_secs(5);

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>, readiness: Arc<Readiness>) {
    let connections = Arc::new(WaitingRoom::new(MAX_CONNECTIONS, TIME_LIMIT));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let metrics = metrics.clone();
        let readiness = readiness.clone();
        let connections = connections.clone();
        let service = service_fn(move |request: Request<_>| {
            ready(Ok::<_, Infallible>(answer(request.uri().path(), &metrics, &readiness)))
        });
        tokio::spawn(async move {
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(stream), service);
            let _ = connections.wait_for(connection).await;
        });
    }
}

fn answer(
    path: &str,
    metrics: &Metrics,
    readiness: &Readiness,
) -> Response<UnsyncBoxBody<Bytes, Infallible>> {
    let text = |text: &str| Full::from(text.to_owned()).boxed_unsync();
    let (status, body) = match path {
        "/metrics" => {
            let frames = metrics.render().map(|piece| Ok(Frame::data(piece.into())));
            (StatusCode::OK, StreamBody::new(futures::stream::iter(frames)).boxed_unsync())
        }
        "/livez" => (StatusCode::OK, text("ok\n")),
        "/readyz" => match readiness.pending() {
            pending if pending.is_empty() => (StatusCode::OK, text("ok\n")),
            pending => (StatusCode::SERVICE_UNAVAILABLE, text(&pending)),
        },
        _ => (StatusCode::NOT_FOUND, text("try /metrics, /livez or /readyz\n")),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    response
}
