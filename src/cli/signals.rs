//! The ways in which a user ends a command: Ctrl-C, `kill`, and a terminal or an ssh connection that goes.

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{CommandError, Exit};

/// From its creation on, those signals no longer end the process.
pub struct Interruptions(Vec<Signal>);

impl Interruptions {
    pub fn listen() -> Result<Self, CommandError> {
        let signals = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let signals = signals.into_iter().collect::<Result<_, _>>();
        signals.map(Self).map_err(|error| Exit::Failed.because(format!("cannot handle signals: {error}")))
    }

    pub async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
