//! The ways in which a user ends a command: Ctrl-C, `kill`, and a terminal or an ssh connection that goes.

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{CommandError, Exit};

/// From its creation on, those signals no longer end the process.
pub struct Interruptions([Signal; 3]);

impl Interruptions {
    pub fn listen() -> Result<Self, CommandError> {
        let listen = |kind| {
            signal(kind).map_err(|error| Exit::Failed.because(format!("cannot handle signals: {error}")))
        };
        Ok(Self([
            listen(SignalKind::interrupt())?,
            listen(SignalKind::terminate())?,
            listen(SignalKind::hangup())?,
        ]))
    }

    /// A connection that goes can send its signal twice, which must not count as insisting.
    pub async fn next_from_a_person(&mut self) {
        let [interrupt, terminate, _hangup] = &mut self.0;
        select_all([interrupt, terminate].map(|signal| Box::pin(signal.recv()))).await;
    }

    pub async fn next(&mut self) {
        select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}
