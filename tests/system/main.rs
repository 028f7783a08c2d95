//! Tests of the real programs against real Ceph and Kubernetes. `./dev test` starts the lab that they
//! share; a test that breaks things starts a lab of its own.
#![allow(clippy::unwrap_used)]

mod harness;

mod audit;
mod ceph_faults;
mod cli;
mod clusters;
mod images;
mod leader;
mod lifecycle;
mod limits;
mod locking;
mod other_versions;
mod provisioner;
mod security;
mod shim;
mod soak;
mod static_csi;
mod trash;
mod watcher;
mod watcher_credentials;
mod watcher_refusals;
