//! Logs, metrics and probes. Nothing here calls Ceph or Kubernetes, so it answers when they do not.

pub mod http;
pub mod logs;
mod metrics;
mod readiness;
pub mod text;
mod usage;
mod volumes;
mod waiting;

pub use metrics::{ConnectionState, Metrics};
pub use readiness::Readiness;
pub use usage::{ClaimFigures, PoolFigures, UsageFigures};
pub use volumes::{AutogrowState, HeldVolumes};
#[cfg(test)]
pub use waiting::MAX_NAMED_CLAIMS;
pub use waiting::{Cause, Waiter, Work};
