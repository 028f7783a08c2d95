//! The Kubernetes door.
//!
//! `api`, `volumes`, `users` and `runtime` are the shared parts, and a [`Context`] hands them to a feature. Each
//! other folder is one feature, with a pure `plan` that decides and a thin `apply` that reads and writes.
//! Features never import each other.

pub mod api;
mod context;
pub mod runtime;
pub mod users;
pub mod volumes;

pub mod audit;
pub mod census;
pub mod expander;
pub mod grow;
pub mod health;
pub mod inventory;
pub mod migrate;
pub mod protection;
pub mod provisioner;
pub mod purge;
pub mod undelete;

pub use context::{Context, ContextOptions, Intent, StartError, Verb};
