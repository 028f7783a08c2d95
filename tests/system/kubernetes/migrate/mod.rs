//! `rbd-sidecar migrate`, with ceph-csi's objects but, except in `real_csi`, not its programs.

mod classes;
mod gates;
mod interruptions;
mod neighbours;
mod node;
mod outages;
mod pods;
mod policies;
mod real_csi;
mod site;
mod upgrade_gate;
mod versions;
mod volumes;

pub use site::Site;
