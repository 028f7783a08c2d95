//! The one loop of a command that can be resumed: observe, decide, take a step.
//!
//! Each decision rests on what has just been observed, and each write names the version that it was decided on. So
//! a step that fails is decided again, and a run that was killed is finished by the next.

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::fault::hold_at;

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub trait Steps {
    type Observation;
    /// A test can hold the loop after a step, by its name.
    type Step: Copy + PartialEq + Debug + Into<&'static str>;
    type Error;

    /// What the steps are about, for the log.
    fn subject(&self) -> String;

    async fn observe(&mut self) -> Result<Self::Observation, Self::Error>;

    fn decide(&self, observation: &Self::Observation) -> Self::Step;

    /// A step that only waits does nothing. The loop pauses whenever a step comes twice in a row.
    async fn take(&mut self, step: Self::Step, observation: Self::Observation) -> Result<Flow, Self::Error>;

    /// Whether the same step, decided again, may well succeed.
    fn is_passing(&self, error: &Self::Error) -> bool;

    /// Whether an interruption may end the loop now. It does not while that would leave an object missing.
    fn may_stop(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flow {
    Continue,
    Done,
}

/// Why the loop ended before its last step.
#[derive(Debug, PartialEq)]
pub enum Halt<Step, Error> {
    Failed(Error),
    /// `cause` is the error of the last attempt, if that failed.
    TimedOut {
        step: Option<Step>,
        cause: Option<Error>,
    },
    Interrupted,
}

/// What ends a command's waiting.
#[derive(Clone)]
pub struct Patience {
    /// For each step, so that a long wait before a delete does not cut off the create that follows it.
    pub timeout: Duration,
    /// Cancelled by the user's first signal.
    pub interrupted: CancellationToken,
}

impl Patience {
    pub async fn run<S: Steps>(&self, steps: &mut S) -> Result<(), Halt<S::Step, S::Error>> {
        let mut last_step = None;
        let mut last_taken = None;
        let mut since = Instant::now();
        loop {
            let observed = steps.observe().await;
            if self.interrupted.is_cancelled() && steps.may_stop() {
                return Err(Halt::Interrupted);
            }
            let mut is_new = false;
            let taken = match observed {
                Ok(observation) => {
                    let step = steps.decide(&observation);
                    is_new = last_step.replace(step) != Some(step);
                    if is_new {
                        tracing::info!(object = steps.subject(), ?step, "taking a step");
                    }
                    steps.take(step, observation).await.inspect(|_| hold_at(step.into()))
                }
                Err(error) => Err(error),
            };
            let cause = match taken {
                Ok(Flow::Done) => return Ok(()),
                Ok(Flow::Continue) => {
                    // A step that succeeds at last is progress, however late: a delete must be followed by its create.
                    is_new |= std::mem::replace(&mut last_taken, last_step) != last_step;
                    None
                }
                Err(error) if steps.is_passing(&error) => Some(error),
                Err(error) => return Err(Halt::Failed(error)),
            };
            if is_new {
                since = Instant::now();
            } else if since.elapsed() > self.timeout {
                return Err(Halt::TimedOut { step: last_step, cause });
            } else {
                pause(since).await;
            }
        }
    }

    /// For one request, or a few that only read.
    pub async fn retry<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        mut attempt: impl FnMut() -> F,
        is_passing: impl Fn(&E) -> bool,
    ) -> Result<T, E> {
        let since = Instant::now();
        loop {
            match attempt().await {
                Err(error) if is_passing(&error) && self.lasts(since) => pause(since).await,
                outcome => return outcome,
            }
        }
    }

    /// Whether a wait that began at `since` may go on.
    pub fn lasts(&self, since: Instant) -> bool {
        since.elapsed() < self.timeout && !self.interrupted.is_cancelled()
    }
}

/// The longer a wait has lasted, the less likely it is to end in the next moment.
pub async fn pause(since: Instant) {
    sleep((since.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step's name, and the second from which it succeeds. Until then it fails with its name.
    struct Script {
        steps: Vec<(&'static str, u64)>,
        started: Instant,
    }

    impl Steps for Script {
        type Observation = ();
        type Step = &'static str;
        type Error = &'static str;

        fn subject(&self) -> String {
            "a script".into()
        }

        async fn observe(&mut self) -> Result<(), &'static str> {
            if self.steps[0].0 == "unseen" { Err("silence") } else { Ok(()) }
        }

        fn decide(&self, (): &()) -> &'static str {
            self.steps[0].0
        }

        async fn take(&mut self, step: &'static str, (): ()) -> Result<Flow, &'static str> {
            if self.started.elapsed().as_secs() < self.steps[0].1 {
                return if step == "wait" { Ok(Flow::Continue) } else { Err(step) };
            }
            self.steps.remove(0);
            Ok(if self.steps.is_empty() { Flow::Done } else { Flow::Continue })
        }

        fn is_passing(&self, error: &&'static str) -> bool {
            *error != "forbidden"
        }

        fn may_stop(&self) -> bool {
            self.steps[0].0 != "create"
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_step_has_the_whole_time_and_an_interruption_waits_for_a_safe_moment() {
        const NEVER: u64 = 9999;
        let timed_out = |step, cause| Err(Halt::TimedOut { step, cause });
        // The steps, the second of the interruption, the outcome, and the second at which it is due.
        for (steps, interruption, expected, due) in [
            (vec![("save", 0), ("delete", 0), ("create", 0)], NEVER, Ok(()), 0),
            (vec![("wait", 50), ("create", 100)], NEVER, Ok(()), 100),
            (vec![("delete", 60), ("create", 0)], NEVER, Ok(()), 60),
            (vec![("wait", NEVER)], NEVER, timed_out(Some("wait"), None), 60),
            (vec![("save", NEVER)], NEVER, timed_out(Some("save"), Some("save")), 60),
            (vec![("unseen", 0)], NEVER, timed_out(None, Some("silence")), 60),
            (vec![("forbidden", NEVER)], NEVER, Err(Halt::Failed("forbidden")), 0),
            (vec![("wait", NEVER)], 10, Err(Halt::Interrupted), 10),
            (vec![("unseen", 0)], 10, Err(Halt::Interrupted), 10),
            (vec![("create", 30), ("wait", NEVER)], 10, Err(Halt::Interrupted), 30),
        ] {
            let patience =
                Patience { timeout: Duration::from_secs(60), interrupted: CancellationToken::new() };
            let token = patience.interrupted.clone();
            tokio::spawn(async move {
                sleep(Duration::from_secs(interruption)).await;
                token.cancel();
            });
            let mut script = Script { steps: steps.clone(), started: Instant::now() };
            assert_eq!(patience.run(&mut script).await, expected, "{steps:?}");
            let took = script.started.elapsed();
            assert!(
                took >= Duration::from_secs(due) && took <= Duration::from_secs(due) + 2 * LONGEST_PAUSE,
                "{steps:?}: {took:?}"
            );
        }
    }
}
