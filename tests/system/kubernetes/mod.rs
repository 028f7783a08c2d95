//! The controllers and the commands that work on a Kubernetes cluster.

mod api_faults;
mod audit;
mod audit_csi;
pub mod audit_truth;
mod bursts;
mod by_claim;
mod conditions;
mod credentials;
mod csi_config;
mod expander;
mod fresh_deletes;
pub mod grow;
mod kubeconfigs;
mod leader;
pub mod migrate;
mod monitoring;
mod no_flags;
mod odd_objects;
mod other_versions;
mod protection;
pub mod provisioner;
mod refusals;
mod static_csi;
mod surveys;
mod undelete;
mod users;
mod volumes;
