//! What every request passes before it is decoded.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::MAX_MESSAGE_BYTES;
use super::status::to_status;
use super::unread::{UnreadPages, hold_until_sent};
use crate::images::MAX_CALLS;
use crate::model::{Error, Reason, Result};
use crate::telemetry::Metrics;
use crate::waiting_room::{Dismissed, WaitingRoom};

const BODY_TIME: Duration = Duration::from_secs(10);
/// Before each gRPC message: a flag and its length.
const MESSAGE_PREFIX_BYTES: usize = 5;

/// The other end of a connection.
pub struct Caller {
    pub description: String,
    /// The answer to all its requests, if it is not to be served.
    pub refusal: Option<Error>,
    pub is_read_only: bool,
    pub unread: UnreadPages,
}

pub struct Gate {
    routes: Routes,
    metrics: Arc<Metrics>,
    /// Calls whose body has not arrived. They take none of the places that `Images` has for calls.
    unfinished_requests: WaitingRoom,
}

impl Gate {
    pub fn new(routes: Routes, metrics: Arc<Metrics>) -> Self {
        Self { routes, metrics, unfinished_requests: WaitingRoom::new(MAX_CALLS, BODY_TIME) }
    }

    pub async fn handle(
        self: Arc<Self>,
        caller: Arc<Caller>,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        Ok(self.route(caller, request).await.unwrap_or_else(|error| {
            self.metrics.rejected(error.reason);
            to_status(error).into_http()
        }))
    }

    async fn route(&self, caller: Arc<Caller>, request: Request<Incoming>) -> Result<Response<Body>> {
        if let Some(refusal) = &caller.refusal {
            return Err(refusal.clone());
        }
        let (mut head, body) = request.into_parts();
        let is_ours = head.uri.path().starts_with("/rbd.");
        // Reflection alone takes a stream of requests, which ends only when the client has its answers.
        let is_stream = head.uri.path().starts_with("/grpc.reflection.");
        let body = if is_stream { Body::new(body) } else { self.receive(body).await? };
        head.extensions.insert(caller);
        let Ok(response) = self.routes.clone().oneshot(Request::from_parts(head, body)).await;

        // tonic's own errors, from decoding, carry no reason.
        let unexplained = Status::from_header_map(response.headers())
            .filter(|status| is_ours && status.details().is_empty());
        match unexplained {
            Some(status) if status.code() == Code::OutOfRange => Err(too_large()),
            Some(status) if status.code() == Code::Internal => Err(Error::invalid(status.message())),
            _ => Ok(hold_until_sent(response)),
        }
    }

    async fn receive(&self, body: Incoming) -> Result<Body> {
        let whole = Limited::new(body, MESSAGE_PREFIX_BYTES + MAX_MESSAGE_BYTES).collect();
        match self.unfinished_requests.wait_for(whole).await {
            Ok(Ok(body)) => Ok(Body::new(Full::new(body.to_bytes()))),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            Ok(Err(error)) => Err(Error::new(Reason::Cancelled, format!("the request broke off: {error}"))),
            Err(Dismissed::Displaced) => {
                let message = format!("{MAX_CALLS} calls are still sending their requests; try again later");
                Err(Error::new(Reason::Overloaded, message))
            }
            Err(Dismissed::TimedOut) => {
                let message = format!("the request did not arrive within {BODY_TIME:?} of its headers");
                Err(Error::new(Reason::DeadlineExceeded, message))
            }
        }
    }
}

fn too_large() -> Error {
    Error::new(Reason::MessageTooLarge, format!("the request is larger than {MAX_MESSAGE_BYTES} bytes"))
}
