//! Logs, metrics and probes. Nothing here calls Ceph or Kubernetes, so it answers when they do not.

pub mod http;
pub mod logs;
mod metrics;
mod readiness;
pub mod text;
mod waiting;

pub use metrics::{ConnectionState, Metrics};
pub use readiness::Readiness;
#[cfg(test)]
pub use waiting::MAX_NAMED_CLAIMS;
pub use waiting::{Cause, Waiter, Work};
