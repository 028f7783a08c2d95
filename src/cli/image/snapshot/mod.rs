//! The commands under `snapshot`.

pub mod abandon_rollback;
pub mod create;
pub mod delete;
pub mod list;
pub mod rollback;
mod set;
