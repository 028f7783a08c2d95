//! The controllers and the commands that work on a Kubernetes cluster.

mod audit;
mod credentials;
mod expander;
mod leader;
mod migrate;
mod other_versions;
mod provisioner;
mod refusals;
mod static_csi;
