//! What a job is given in order to run: a connection, a thread, its turn, a lease and a deadline.

pub(super) mod blocking;
mod connect;
mod connections;
mod lease;
mod probe;
mod runner;
mod shares;
pub(super) mod threads;
mod turns;

pub use self::connect::resolve;
pub use self::connections::Connections;
pub use self::lease::{IfPoolIsFull, Lease, entry_lease_name, with_lease};
pub use self::turns::Turns;
