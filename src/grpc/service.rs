//! What is the same for every method: its caller, cluster and deadline on the way in, and its status on the way out.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response};

use super::gate::Caller;
use super::progress::ProgressById;
use super::requests;
use super::status::to_status;
use crate::client::{ANSWER_WITHIN, PROGRESS_ID};
use crate::images::{Call, Images};
use crate::model::Result;
use crate::telemetry::Metrics;
use crate::v1;

/// A larger reply counts against the limit on what a client has not read.
const SMALL_REPLY_BYTES: usize = 1024;

pub struct Service {
    pub images: Arc<Images>,
    pub metrics: Arc<Metrics>,
    pub progress: ProgressById,
}

impl Service {
    /// Drops the request once it is checked, so that a call that waits holds only bounded values.
    pub async fn serve<M, J, R: Message, F: Future<Output = Result<R>>>(
        &self,
        request: Request<M>,
        cluster: fn(&M) -> Option<&v1::Cluster>,
        check: fn(&M) -> Result<J>,
        answer: impl FnOnce(Call, J) -> F,
    ) -> tonic::Result<Response<R>> {
        let reject = |error: crate::model::Error| {
            self.metrics.rejected(error.reason);
            to_status(error)
        };
        let caller = request.extensions().get::<Arc<Caller>>().cloned();
        let job = check(request.get_ref()).map_err(reject)?;
        let call = self.call(&request, cluster(request.get_ref()), caller.as_deref()).map_err(reject)?;
        drop(request);

        let mut reply = Response::new(answer(call, job).await.map_err(to_status)?);
        let bytes = reply.get_ref().encoded_len();
        if let Some(caller) = caller.filter(|_| bytes > SMALL_REPLY_BYTES) {
            reply.extensions_mut().insert(caller.unread.reserve(bytes).map_err(reject)?);
        }
        Ok(reply)
    }

    fn call<M>(
        &self,
        request: &Request<M>,
        cluster: Option<&v1::Cluster>,
        caller: Option<&Caller>,
    ) -> Result<Call> {
        let timeout = time_to_answer(request.metadata());
        let call = Call {
            is_read_only: caller.is_none_or(|caller| caller.is_read_only),
            ..Call::new(caller.map_or("", |caller| &caller.description), requests::target(cluster)?, timeout)
        };
        if let Some(id) = request.metadata().get(PROGRESS_ID) {
            self.progress
                .insert(id.as_bytes(), &call.progress)
                .map_err(|error| error.in_field(PROGRESS_ID))?;
        }
        Ok(call)
    }
}

fn time_to_answer(metadata: &MetadataMap) -> Option<Duration> {
    let text = |name: &str| metadata.get(name)?.to_str().ok();
    let timeout = parse_timeout(text("grpc-timeout")?)?;
    // Answering a little early lets the caller read why, instead of its own bare time-out.
    let latest = timeout - (timeout / 10).min(Duration::from_millis(200));
    let asked = text(ANSWER_WITHIN).and_then(|milliseconds| milliseconds.parse().ok());
    Some(asked.map_or(latest, Duration::from_millis).min(latest))
}

/// The `grpc-timeout` header: up to eight digits and a unit.
fn parse_timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}
