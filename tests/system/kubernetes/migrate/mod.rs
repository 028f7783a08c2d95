//! `rbd-sidecar migrate`, with ceph-csi's objects but not its programs. `./dev csi-test` runs those.

mod classes;
mod gates;
mod interruptions;
mod node;
mod pods;
mod site;
mod upgrade_gate;
mod versions;
mod volumes;

pub use site::Site;
