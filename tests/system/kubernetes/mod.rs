//! The controllers and the commands that work on a Kubernetes cluster.

mod api_faults;
mod audit;
mod bursts;
mod by_claim;
mod credentials;
mod csi_config;
mod expander;
mod fresh_deletes;
mod grow;
mod kubeconfigs;
mod leader;
mod migrate;
mod monitoring;
mod odd_objects;
mod other_versions;
mod protection;
mod provisioner;
mod refusals;
mod static_csi;
mod surveys;
mod undelete;
mod volumes;
