//! Keeps two runs apart, with a Lease in the state namespace.
//!
//! A run that cannot renew it only pauses, since it may hold the last copy of a PV. It ends once another run has it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{MigrateError, Migration};
use crate::kubernetes::api::{ApiError, ApiErrorKind};
use crate::kubernetes::runtime::{Candidate, Election};

const LEASE: &str = "rbd-sidecar-migrate";
/// A run that was killed holds up the next for this long.
const LEASE_TIME: Duration = Duration::from_secs(20);
/// Less than the time after which another run takes the Lease over.
const SURE_TIME: Duration = Duration::from_secs(12);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_secs(1);

impl Migration<'_> {
    pub(super) async fn exclusively(
        &self,
        work: impl Future<Output = Result<(), MigrateError>>,
    ) -> Result<(), MigrateError> {
        let namespace = Some(self.context.state_namespace.clone());
        let election = Election { namespace, name: LEASE.into(), lease_time: LEASE_TIME };
        let mut candidate = election.candidate(self.context.priority_client.clone());
        self.win(&mut candidate).await?;
        let ended = tokio::select! {
            biased;
            () = self.hold(&mut candidate) => Err(self.another_run()),
            ended = Box::pin(work) => ended,
        };
        candidate.resign().await;
        ended
    }

    /// Whether no other run can have the Lease now.
    pub(super) fn is_alone(&self) -> bool {
        self.lease_checked.lock().elapsed() < SURE_TIME
    }

    async fn win(&self, candidate: &mut Candidate) -> Result<(), MigrateError> {
        let started = Instant::now();
        loop {
            let may_wait = started.elapsed() < LEASE_TIME && !self.interrupted.is_cancelled();
            match self.renew(candidate).await {
                Ok(true) => return Ok(()),
                Ok(false) if !may_wait => return Err(self.another_run()),
                Err(error) if error.kind == ApiErrorKind::Unreachable && self.is_patient(started) => {
                    sleep(POLL).await
                }
                Err(error) if !may_wait || !error.is_passing() => return Err(error.into()),
                Ok(false) | Err(_) => sleep(POLL).await,
            }
        }
    }

    async fn hold(&self, candidate: &mut Candidate) {
        loop {
            sleep(RENEW_EVERY).await;
            match self.renew(candidate).await {
                Ok(true) => {}
                Ok(false) => return self.may_have_lost_records.store(true, Relaxed),
                Err(error) => {
                    self.may_have_lost_records.fetch_or(error.kind != ApiErrorKind::Unreachable, Relaxed);
                    tracing::warn!(%error, "cannot renew the Lease");
                }
            }
        }
    }

    async fn renew(&self, candidate: &mut Candidate) -> Result<bool, ApiError> {
        let (asked, answer) = (Instant::now(), candidate.take_or_renew().await);
        match answer.as_ref().map_err(|error| error.kind) {
            // A namespace that is being deleted takes no other run's Lease either.
            Ok(true) | Err(ApiErrorKind::Forbidden) => *self.lease_checked.lock() = asked,
            Err(ApiErrorKind::NotFound) => {
                *self.lease_checked.lock() = asked;
                self.context.writer.ensure_namespace(&self.context.state_namespace).await?;
            }
            Ok(false) | Err(_) => {}
        }
        answer
    }

    fn another_run(&self) -> MigrateError {
        MigrateError::AnotherRun(format!("{}/{LEASE}", self.context.state_namespace))
    }
}
