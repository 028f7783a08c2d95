//! The flags and the reports of the commands in `crate::commands`, which run in a process of their own.

pub mod audit;
pub mod chart_values;
pub mod grow;
pub mod migrate;
mod migrate_report;
pub mod undelete;
mod views;
pub mod volumes;
