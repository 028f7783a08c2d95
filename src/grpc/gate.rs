//! What every request passes before it is decoded.

use std::convert::Infallible;
use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;
use tokio::sync::Semaphore;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

use super::MAX_MESSAGE_BYTES;
use super::status::to_status;
use crate::images::MAX_CALLS;
use crate::model::{Error, Reason};
use crate::telemetry::Metrics;

/// The other end of a connection.
pub struct Caller {
    pub description: String,
    /// The answer to all its requests, if it is not to be served.
    pub refusal: Option<Error>,
}

pub struct Gate {
    routes: Routes,
    metrics: Arc<Metrics>,
    /// Also counts requests whose body has not arrived, which `Images` never sees.
    requests: Semaphore,
}

impl Gate {
    pub fn new(routes: Routes, metrics: Arc<Metrics>) -> Self {
        Self { routes, metrics, requests: Semaphore::new(MAX_CALLS) }
    }

    pub async fn handle(
        self: Arc<Self>,
        caller: Arc<Caller>,
        mut request: Request<Incoming>,
    ) -> Result<Response<Body>, Infallible> {
        if let Some(refusal) = &caller.refusal {
            return Ok(self.reject(refusal.clone()));
        }
        let Ok(_counted) = self.requests.try_acquire() else {
            return Ok(self.reject(Error::new(
                Reason::Overloaded,
                format!("{MAX_CALLS} calls are already in progress; try again later"),
            )));
        };
        let is_ours = request.uri().path().starts_with("/rbd.");
        request.extensions_mut().insert(caller);
        let response = self.routes.clone().oneshot(request).await?;

        // tonic's own errors, from decoding, carry no reason.
        let unexplained = Status::from_header_map(response.headers())
            .filter(|status| is_ours && status.details().is_empty());
        Ok(match unexplained {
            Some(status) if status.code() == Code::OutOfRange => self.reject(Error::new(
                Reason::MessageTooLarge,
                format!("the request is larger than {MAX_MESSAGE_BYTES} bytes"),
            )),
            Some(status) if status.code() == Code::Internal => self.reject(Error::invalid(status.message())),
            _ => response,
        })
    }

    fn reject(&self, error: Error) -> Response<Body> {
        self.metrics.rejected(error.reason);
        to_status(error).into_http()
    }
}
