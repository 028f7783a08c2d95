//! The ways in which a user ends a command: Ctrl-C, `kill`, and a terminal or an ssh connection that goes.

use std::time::Duration;

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::error::{CommandError, Exit};
use super::output::tell;
use crate::kubernetes::steps::Patience;

/// From its creation on, those signals no longer end the process.
pub struct Interruptions {
    from_a_person: [Signal; 2],
    /// `None` under `nohup`.
    hangup: Option<Signal>,
}

impl Interruptions {
    pub fn listen() -> Result<Self, CommandError> {
        let listen = |kind| {
            signal(kind).map_err(|error| Exit::Failed.because(format!("cannot handle signals: {error}")))
        };
        Ok(Self {
            from_a_person: [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?],
            hangup: (!ignores_hangup()).then(|| listen(SignalKind::hangup())).transpose()?,
        })
    }

    /// A connection that goes can send its signal twice, which must not count as insisting.
    pub async fn next_from_a_person(&mut self) {
        select_all(self.from_a_person.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }

    pub async fn next(&mut self) {
        select_all(
            self.from_a_person.iter_mut().chain(&mut self.hangup).map(|signal| Box::pin(signal.recv())),
        )
        .await;
    }

    /// While the future is polled, the first signal interrupts the patience. The second ends the future.
    pub fn into_patience(mut self, timeout: Duration, notice: &str) -> (Patience, impl Future<Output = ()>) {
        let interrupted = CancellationToken::new();
        let patience = Patience { timeout, interrupted: interrupted.clone() };
        let stopped = async move {
            self.next().await;
            tell(&format!("interrupted; {notice}. Interrupt again to stop at once."));
            interrupted.cancel();
            self.next_from_a_person().await;
        };
        (patience, stopped)
    }
}

/// Runs a command of several steps that has nothing to report if it is stopped at once.
pub async fn interruptibly<T>(
    timeout: Duration,
    work: impl AsyncFnOnce(&Patience) -> T,
) -> Result<T, CommandError> {
    let (patience, stopped) =
        Interruptions::listen()?.into_patience(timeout, "stopping as soon as nothing is missing");
    tokio::select! {
        biased;
        () = stopped => Err(Exit::Unavailable.because("stopped at once; run the same command again to finish")),
        outcome = Box::pin(work(&patience)) => Ok(outcome),
    }
}

/// The lowest bit of the mask is SIGHUP's.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 == 1)
}
