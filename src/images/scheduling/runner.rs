//! Takes a job from the caller to a thread and back.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::blocking::{blocking, crashed};
use super::connections::{Admission, CephConnection, Handle};
use crate::ceph::Errno;
use crate::images::context::{History, JobContext};
use crate::images::errors::{JobError, check_pool_exists, explain, open_pool};
use crate::images::job::{Job, JobKind, LongWork, Summary};
use crate::images::{Call, Images, MAX_CALLS};
use crate::model::{Error, Reason, Result};

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_millis(500))
    .without_max_times()
    .with_jitter();
/// A transient error is final once both are used up: long enough for a monitor to restart, and soon
/// enough that the caller hears the cause and not just its deadline.
const ATTEMPTS: usize = 3;
const RETRY_TIME: Duration = Duration::from_secs(5);
/// Another sidecar's lease is waited for until the deadline.
const LEASE_POLLS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(3))
    .with_max_delay(Duration::from_millis(250))
    .without_max_times()
    .with_jitter();

/// A call in progress. The caller and the job's task share it, and either may end first.
struct Running<J> {
    images: Arc<Images>,
    call: Call,
    job: J,
    started: Instant,
    timeout: Duration,
    abandoned: CancellationToken,
    stage: Mutex<CallState>,
    last_failure: Mutex<Option<Error>>,
    history: History,
}

#[derive(Clone, Copy)]
enum CallState {
    Connecting,
    BehindAnotherChange,
    Queued,
    InCeph,
}

impl Images {
    /// Runs the job, and answers by the deadline whatever Ceph does.
    ///
    /// A C call cannot be cancelled. So the job has a task of its own, which keeps the image's turn
    /// and logs the true outcome even after the caller has gone.
    pub async fn run<J: Job>(self: &Arc<Self>, call: Call, job: J) -> Result<J::Output> {
        let timer = self.metrics.time_operation(J::OPERATION.into());
        let running = Arc::new(Running {
            images: self.clone(),
            timeout: call.timeout.unwrap_or(self.settings.default_timeout),
            call,
            job,
            started: Instant::now(),
            abandoned: CancellationToken::new(),
            stage: Mutex::new(CallState::Queued),
            last_failure: Mutex::default(),
            history: History::default(),
        });
        let _abandon_on_return = running.abandoned.clone().drop_guard();
        let task = self.tasks.spawn({
            let running = running.clone();
            async move {
                let result = running.admit_and_retry().await;
                running.log(&result);
                result
            }
        });
        let result = match timeout(running.timeout, task).await {
            Ok(joined) => joined.unwrap_or_else(|error| Err(crashed(error))),
            Err(_) => Err(running.gave_up()),
        };
        timer.finish(result.as_ref().err().map(|error| error.reason));
        result.map_err(|error| running.name_subject(error))
    }
}

impl<J: Job> Running<J> {
    const IS_CHANGE: bool = !matches!(J::KIND, JobKind::Read | JobKind::Long(LongWork::Usage));

    async fn admit_and_retry(self: &Arc<Self>) -> Result<J::Output> {
        let Images { settings, metrics, admission, .. } = &*self.images;
        if Self::IS_CHANGE {
            self.images.check_writable(&self.call)?;
        }
        settings.policy.check_pool(self.job.subject().0.name.as_str())?;
        self.job.check(&settings.policy)?;

        let _admitted = admission.try_acquire().map_err(|_| {
            let message = format!("{MAX_CALLS} calls are already waiting in this server; try again later");
            Error::new(Reason::Overloaded, message)
        })?;
        let mut slot = None;

        let mut retries = RETRIES.build().zip(1..);
        let mut lease_polls = LEASE_POLLS.build();
        loop {
            let error = match self.attempt(&mut slot).await {
                Err(error) if error.reason.is_transient() => error,
                result => return result,
            };
            let is_leased = error.reason == Reason::ImageLocked;
            let is_due =
                |&(_, attempts): &(_, usize)| attempts < ATTEMPTS || self.started.elapsed() < RETRY_TIME;
            let delay = if is_leased {
                lease_polls.next()
            } else {
                retries.next().filter(|retry| J::MAY_RETRY && is_due(retry)).map(|(delay, _)| delay)
            };
            let Some(delay) = delay else {
                return Err(error);
            };
            if self.started.elapsed() + delay >= self.timeout {
                return Err(error);
            }
            if is_leased {
                metrics.waited_for_lock("lease", delay);
            } else {
                tracing::debug!(%error, "retrying");
                metrics.retried(error.reason);
            }
            *self.last_failure.lock() = Some(error);
            self.wait(CallState::Queued, sleep(delay)).await?;
        }
    }

    /// Admits the call to its connection, where it then stays between attempts.
    async fn connect<'a>(&self, admission: &'a mut Option<Admission>) -> Result<(&'a Admission, Handle)> {
        let admit = || self.images.connections.admit(&self.call.target.credentials);
        let slot = admission.take().map_or_else(admit, Ok)?;
        let was_known = slot.knows_its_cluster();
        let connection = self.wait(CallState::Connecting, admission.insert(slot).connection()).await??;
        // These monitors may have turned out to be those of a cluster that has its share already.
        let slot = admission.take().filter(|_| was_known).map_or_else(admit, Ok)?;
        Ok((admission.insert(slot), connection))
    }

    async fn attempt(self: &Arc<Self>, admission: &mut Option<Admission>) -> Result<J::Output> {
        let metrics = &self.images.metrics;
        let (slot, connection) = self.connect(admission).await?;
        self.call.target.check_fsid(&connection.fsid)?;
        let _turn = match self.job.subject() {
            (pool, Some(name)) if Self::IS_CHANGE => {
                let since = Instant::now();
                let turn = self
                    .wait(
                        CallState::BehindAnotherChange,
                        self.images.turns.take(&connection.fsid, pool, name),
                    )
                    .await;
                metrics.waited_for_lock("process", since.elapsed());
                Some(turn?)
            }
            _ => None,
        };
        let _thread = self.wait(CallState::Queued, slot.threads.take(J::KIND, self.job.weight())).await?;

        *self.stage.lock() = CallState::InCeph;
        let _in_flight = metrics.count_in_flight();
        let running = self.clone();
        let handle = connection.clone();
        let result = blocking(move || running.work(&handle)).await;
        let reason = result.as_ref().err().map(|error| error.reason);
        if reason == Some(Reason::CephTimeout) {
            slot.threads.note_timeout();
        }
        // A new client cures blocklisting, and picks up a new key, new caps, new monitors and new pool names.
        if let Some(
            Reason::ClientBlocklisted
            | Reason::CephTimeout
            | Reason::CephPermissionDenied
            | Reason::PoolRenamed,
        ) = reason
        {
            slot.discard(&connection);
        }
        result
    }

    fn work(&self, connection: &CephConnection) -> Result<J::Output> {
        let CephConnection { rados, fsid, .. } = connection;
        let (pool, _) = self.job.subject();
        let io = &open_pool(rados, pool)?;
        let context = JobContext {
            rados,
            fsid,
            pool,
            io,
            settings: &self.images.settings,
            guard: self.call.guard.as_ref().or(self.images.guard.get()).map(|guard| &**guard),
            allow_bound: self.call.allow_bound,
            is_own_cluster: self.call.target.credentials.is_none(),
            trash_observer: self.images.trash_observer.get().map(|trash_observer| &**trash_observer),
            abandoned: &self.abandoned,
            history: &self.history,
            progress: &self.call.progress,
        };
        let word = |error| match error {
            JobError::Error(error) => error,
            JobError::Ceph(errno @ Errno::NOT_FOUND) => {
                check_pool_exists(rados, io, pool).err().unwrap_or_else(|| explain(errno))
            }
            JobError::Ceph(errno) => explain(errno),
        };
        let result = context.check_pinned_pool().and_then(|()| self.job.run(&context)).map_err(word);
        if self.history.has_chosen() {
            return result;
        }
        // The answer may be about a pool that has lost its name. A refusal can come from a single request.
        let is_brief = match &result {
            Ok(_) => J::IS_BRIEF,
            Err(error) => !error.reason.is_transient() && !self.abandoned.is_cancelled(),
        };
        let checked = if is_brief {
            context.check_pool_names_if_a_monitor_answers()
        } else {
            context.check_pool_name()
        };
        checked.map_err(word).and(result)
    }

    async fn wait<T>(&self, stage: CallState, future: impl Future<Output = T>) -> Result<T> {
        *self.stage.lock() = stage;
        let _queued = self.images.metrics.count_queued();
        self.abandoned.run_until_cancelled(future).await.ok_or_else(|| self.gave_up())
    }

    fn gave_up(&self) -> Error {
        if self.started.elapsed() < self.timeout {
            return Error::new(Reason::Cancelled, "the caller left");
        }
        let stage = match (*self.stage.lock(), &self.call.target.credentials) {
            (CallState::Connecting, Some(given)) => {
                &format!("connecting to monitors {}; check that they are reachable", given.monitors)
            }
            (CallState::Connecting, None) => {
                "connecting to the server's monitors; check that they are reachable"
            }
            (CallState::BehindAnotherChange, _) => {
                "waiting for an earlier change to this image; repeat the call"
            }
            (CallState::Queued, _) => "waiting for its turn; repeat the call",
            (CallState::InCeph, _) if Self::IS_CHANGE => {
                "waiting for Ceph, which may still make the change; see `ceph status`, and repeat the call to learn the outcome"
            }
            (CallState::InCeph, _) => "waiting for Ceph; see `ceph status`",
        };
        let earlier =
            self.last_failure.lock().as_ref().map(|error| format!(" (an earlier attempt: {error})"));
        Error::new(
            Reason::DeadlineExceeded,
            format!("the deadline passed while {stage}{}", earlier.unwrap_or_default()),
        )
    }

    fn subject(&self) -> String {
        match self.job.subject() {
            (pool, Some(name)) => format!("{pool}/{name}"),
            (pool, None) => pool.to_string(),
        }
    }

    fn name_subject(&self, error: Error) -> Error {
        let (pool, name) = self.job.subject();
        let error =
            error.about(self.subject()).with("pool", &pool.name).with("namespace", pool.namespace_str());
        let snapshot = self.job.snapshot().map(|snapshot| snapshot.name.as_str());
        error.with("image", name.unwrap_or_default()).with("snapshot", snapshot.unwrap_or_default())
    }

    fn log(&self, result: &Result<J::Output>) {
        let (operation, caller): (&str, _) = (J::OPERATION.into(), &self.call.caller);
        let error = result.as_ref().err().map(|error| &error.message);
        if !Self::IS_CHANGE {
            return tracing::debug!(operation, caller, image = self.subject(), error, "read");
        }
        let Summary { outcome, size_before, size_after, claim } = match result {
            Ok(output) => J::summary(output),
            Err(error) => Summary { outcome: error.reason.into(), ..Summary::default() },
        };
        if let Some((before, after)) = size_before.zip(size_after) {
            self.images.metrics.grew(after.saturating_sub(before));
        }
        let image = self.subject();
        let requested_bytes = self.job.requested_size();
        tracing::info!(
            operation,
            caller,
            image,
            snapshot = self.job.snapshot().map(ToString::to_string),
            claim,
            requested_bytes,
            before_bytes = size_before,
            after_bytes = size_after,
            outcome,
            error,
            "change"
        );
    }
}
