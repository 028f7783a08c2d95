//! Keeps two runs apart, with a Lease in the state namespace.
//!
//! A run that cannot renew it only pauses, since it may hold the last copy of a PV. It ends once another run has it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::error::MigrateError;
use crate::fault::settable;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, ApiErrorKind};
use crate::kubernetes::runtime::{Contender, Election};
use crate::kubernetes::steps::Patience;

const LEASE: &str = "rbd-sidecar-migrate";
/// A run that was killed holds up the next for this long.
const LEASE_TIME: Duration = Duration::from_secs(20);
/// The part of that time for which a run is sure that no other has taken the Lease over.
const SURE_PART: f64 = 0.6;
const RENEWAL_PART: f64 = 0.15;
const POLL: Duration = Duration::from_secs(1);

pub struct RunLease<'a> {
    context: &'a Context,
    time: Duration,
    /// When it was last seen that no other run has it.
    checked: Mutex<Instant>,
    has_gone: AtomicBool,
}

impl<'a> RunLease<'a> {
    pub fn new(context: &'a Context) -> Self {
        let time = settable("lease", LEASE_TIME);
        Self { context, time, checked: Mutex::new(Instant::now()), has_gone: AtomicBool::new(false) }
    }

    pub async fn hold_during(
        &self,
        patience: &Patience,
        work: impl Future<Output = Result<(), MigrateError>>,
    ) -> Result<(), MigrateError> {
        let namespace = Some(self.context.state_namespace.clone());
        let election = Election { namespace, name: LEASE.into(), lease_time: self.time };
        let mut contender = election.contender(self.context.priority_client.clone());
        self.win(&mut contender, patience).await?;
        let ended = tokio::select! {
            biased;
            () = self.hold(&mut contender) => Err(self.another_run()),
            ended = Box::pin(work) => ended,
        };
        contender.resign().await;
        ended
    }

    /// Whether no other run can have the Lease now.
    pub fn is_held(&self) -> bool {
        self.checked.lock().elapsed() < self.time.mul_f64(SURE_PART)
    }

    /// Whether it has been seen to go, and so perhaps the records with their namespace.
    pub fn has_gone(&self) -> bool {
        self.has_gone.load(Relaxed)
    }

    async fn win(&self, contender: &mut Contender, patience: &Patience) -> Result<(), MigrateError> {
        let started = Instant::now();
        loop {
            let may_wait = started.elapsed() < self.time && !patience.interrupted.is_cancelled();
            match self.renew(contender).await {
                Ok(true) => return Ok(()),
                Ok(false) if !may_wait => return Err(self.another_run()),
                Err(error) if error.kind == ApiErrorKind::Unreachable && patience.lasts(started) => {
                    sleep(POLL).await
                }
                Err(error) if !may_wait || !error.is_passing() => return Err(error.into()),
                Ok(false) | Err(_) => sleep(POLL).await,
            }
        }
    }

    async fn hold(&self, contender: &mut Contender) {
        loop {
            sleep(self.time.mul_f64(RENEWAL_PART)).await;
            match self.renew(contender).await {
                Ok(true) => {}
                Ok(false) => return self.has_gone.store(true, Relaxed),
                Err(error) => {
                    self.has_gone.fetch_or(error.kind != ApiErrorKind::Unreachable, Relaxed);
                    tracing::warn!(%error, "cannot renew the Lease");
                }
            }
        }
    }

    async fn renew(&self, contender: &mut Contender) -> Result<bool, ApiError> {
        let asked = Instant::now();
        let answer = contender.take_or_renew().await;
        match answer.as_ref().map_err(|error| error.kind) {
            // A namespace that is being deleted takes no other run's Lease either.
            Ok(true) | Err(ApiErrorKind::Forbidden) => *self.checked.lock() = asked,
            Err(ApiErrorKind::NotFound) => {
                *self.checked.lock() = asked;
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
