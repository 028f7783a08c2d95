//! An API server made of a closure, for faults and timing that a real one does not give on demand.
#![allow(clippy::unwrap_used)]

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::object::{Content, Object, Record, Stored};

pub enum Reply {
    Text(String),
    /// This text, and then nothing.
    Stalled(String),
    /// This text, after a second.
    Late(String),
    Error(u16),
    /// With or without `Retry-After`.
    Throttled(Option<u32>),
}

impl Reply {
    pub fn list(version: u64, items: &[Value]) -> Self {
        Self::Text(list(version, items))
    }

    pub fn late_list(version: u64, items: &[Value]) -> Self {
        Self::Late(list(version, items))
    }
}

fn list(version: u64, items: &[Value]) -> String {
    json!({"metadata": {"resourceVersion": version.to_string()}, "items": items}).to_string()
}

pub fn server(answer: impl FnMut(Request<Bytes>) -> Reply + Send + 'static) -> Client {
    let answer = Arc::new(Mutex::new(answer));
    let serve = move |request: Request<Body>| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let request = Request::from_parts(head, body.collect_bytes().await.unwrap());
            let reply = answer.lock()(request);
            let mut response = Response::builder();
            let (code, text, stalls) = match reply {
                Reply::Text(text) => (200, text, false),
                Reply::Stalled(text) => (200, text, true),
                Reply::Late(text) => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    (200, text, false)
                }
                Reply::Error(code) => (code, "refused".into(), false),
                Reply::Throttled(seconds) => {
                    if let Some(seconds) = seconds {
                        response = response.header("retry-after", seconds);
                    }
                    (429, "too many".into(), false)
                }
            };
            let first = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(text)))]);
            response.status(code).body(StreamBody::new(first.chain(stream::pending().take(stalls.into()))))
        }
    };
    Client::new(tower::service_fn(serve), "default")
}

/// Gives the JSON the metadata that every object has.
pub fn with_identity(key: &str, version: u64, mut object: Value) -> Value {
    let (namespace, name) = super::name::split_key(key);
    let metadata = &mut object["metadata"];
    metadata["namespace"] = namespace.into();
    metadata["name"] = name.into();
    metadata["resourceVersion"] = version.to_string().into();
    if metadata["uid"].is_null() {
        metadata["uid"] = uuid::Uuid::nil().to_string().into();
    }
    object
}

pub fn object<T: Record>(key: &str, version: u64, json: Value) -> Object<T> {
    serde_json::from_str(&with_identity(key, version, json).to_string()).unwrap()
}

#[track_caller]
pub fn stored<T: Record>(key: &str, json: Value) -> Arc<Stored<T>> {
    match object(key, 1, json).content {
        Content::Read(stored) => stored,
        other => panic!("{key} was not read: {other:?}"),
    }
}
