//! The commands that are calls of the gRPC API, one to a file.

mod call_flags;
mod claim;
pub mod clone;
pub mod create;
pub mod delete;
pub mod info;
pub mod list;
pub mod purge;
pub mod resize;
pub mod restore;
mod session;
pub mod snapshot;
mod subject;
pub mod usage;
mod views;
