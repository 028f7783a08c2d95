//! Logs, metrics and probes. Nothing here calls Ceph or Kubernetes, so it answers when they do not.

pub mod http;
pub mod logs;
mod metrics;
mod readiness;
pub mod text;

pub use metrics::{ConnectionState, Metrics};
pub use readiness::Readiness;
