//! Keeps two runs apart, with a Lease in the state namespace.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;

use super::MigrateError;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiErrorKind, NamespacedName, Whole};
use crate::kubernetes::runtime::Election;
use crate::telemetry::Readiness;

const LEASE: &str = "rbd-sidecar-migrate";
/// A run that was killed holds up the next for this long. One that cannot renew stops within it.
const LEASE_TIME: Duration = Duration::from_secs(20);

/// If the Lease is lost and won again, `work` starts afresh, which resumes it.
pub async fn exclusively<T, F: Future<Output = T>>(
    context: &Context,
    namespace: &str,
    work: impl Fn() -> F,
) -> Result<T, MigrateError> {
    context.writer.ensure_namespace(namespace).await?;
    // The election would only keep trying.
    let key = NamespacedName::new(namespace, LEASE);
    context.reader.get::<Whole<Lease>>(&key.0).await?;
    match context.writer.rehearse_create::<Lease>(&key.0, &json!({"metadata": {"name": LEASE}})).await {
        Err(error) if error.kind == ApiErrorKind::Forbidden => return Err(error.into()),
        _ => {}
    }
    let election = Election { namespace: Some(namespace.into()), name: LEASE.into(), lease_time: LEASE_TIME };
    let (mut candidate, readiness) =
        (election.candidate(context.priority_client.clone()), Readiness::default());
    let (outcome, is_working) = (RefCell::new(None), Cell::new(false));
    let lead = || async {
        let _working = Raised::new(&is_working);
        let result = work().await;
        outcome.replace(Some(result));
    };
    let kept_out = async {
        let mut idle = Duration::ZERO;
        while idle <= LEASE_TIME {
            tokio::time::sleep(Duration::from_secs(1)).await;
            idle = if is_working.get() { Duration::ZERO } else { idle + Duration::from_secs(1) };
        }
    };
    tokio::select! {
        () = candidate.lead(lead, &readiness) => {}
        () = kept_out => {}
    }
    candidate.resign().await;
    outcome.into_inner().ok_or_else(|| match readiness.pending() {
        error if error.is_empty() => MigrateError::AnotherRun(format!("{namespace}/{LEASE}")),
        error => MigrateError::NoLease(error.trim().trim_start_matches("lease: ").into()),
    })
}

/// A flag that is set for as long as this lives.
struct Raised<'a>(&'a Cell<bool>);

impl<'a> Raised<'a> {
    fn new(flag: &'a Cell<bool>) -> Self {
        flag.set(true);
        Self(flag)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.set(false);
    }
}
