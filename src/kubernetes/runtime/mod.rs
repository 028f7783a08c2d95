//! What keeps a controller running: watches, the work queue and leader election.

mod burst;
mod leader;
mod queue;
mod watch;

pub use self::burst::Burst;
pub use self::leader::{Contender, Election};
pub use self::queue::{Controller, Next, run_controller};
pub use self::watch::follow;

#[cfg(test)]
pub use self::queue::WORKERS_PER_LANE;
