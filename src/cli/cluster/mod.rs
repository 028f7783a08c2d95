//! The flags and the reports of the commands in `crate::commands`, which run in a process of their own.

pub mod audit;
pub mod chart_values;
pub mod cleanup;
mod fullness;
pub mod grow;
pub mod hand_back;
pub mod migrate;
mod migrate_report;
pub mod recover;
pub mod status;
mod status_report;
pub mod undelete;
mod undelete_report;
mod views;
pub mod volumes;
