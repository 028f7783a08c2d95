//! What keeps a controller running: watches, the work queue and leader election.

mod leader;
mod queue;
mod watch;

pub use leader::{Candidate, Election};
#[cfg(test)]
pub use queue::WORKERS_PER_LANE;
pub use queue::{Controller, Next, run_controller};
pub use watch::follow;
