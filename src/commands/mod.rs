//! What an operator runs on a cluster. Each folder is one command, with a pure part that decides and a thin part
//! that reads and writes. Commands import neither each other nor the controllers.

pub mod audit;
pub mod by_cause;
pub mod chart_values;
pub mod claim_snapshots;
pub mod cleanup;
pub mod clone_claim;
pub mod grow;
pub mod hand_back;
pub mod migrate;
pub mod recover;
pub mod undelete;
pub mod volumes;
