//! How far apart the snapshots of 20 claims are.

use crate::floor::Floor;
use crate::harness::*;
use crate::report::Report;
use crate::report::Target::AtMost;
use crate::volumes;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let kube = Kube::private(Kube::DEFAULT, "LAB_KCM=off");
    let scene = Scene::with(&kube, ceph, |_| {});
    let claims = volumes::make(&scene, &mut Floor::start(ceph), 1, 20).names().join(" pvc/");
    let spread = |round| {
        let taken = scene.command(&format!("snapshot create pvc/{claims} s{round} -o json")).json();
        taken["spread_seconds"].as_f64().unwrap() * 1000.0
    };
    let spreads = Vec::from_iter((0..9).map(spread));
    let widest = spreads.iter().copied().fold(0.0, f64::max);
    report.measured("between the snapshots of 20 claims", "snapshot create", "ms", spreads);
    report.judge("ms between the snapshots of 20 claims, at worst", widest, AtMost(1000.0));
}
