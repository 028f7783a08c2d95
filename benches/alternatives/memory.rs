//! The controllers' memory with more volumes than a lab can hold.

use crate::copies::Copies;
use crate::floor::Floor;
use crate::harness::*;
use crate::report::Target::AtMost;
use crate::report::{Report, mebibytes};
use crate::volumes;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let kube = Kube::private(Kube::DEFAULT, "LAB_KCM=off");
    let mut floor = Floor::start(ceph);
    let scene = Scene::with(&kube, ceph, |_| {});
    let pattern = volumes::make(&scene, &mut floor, 1, 1).names().remove(0);
    for (count, by) in [(25_000, "25,000 volumes"), (50_000, "50,000 volumes"), (100_000, "100,000 volumes")]
    {
        let gateway = Copies::before(&scene, &pattern, count);
        let sidecar = scene.watcher(&format!("--provisioner ceph.com/rbd --kubeconfig {}", gateway.config));
        sidecar.await_log("controllers started");
        let real = volumes::make(&scene, &mut floor, 8, 25);
        volumes::expand(&scene, &mut floor, &real, 2);
        let peak = report.measured("peak memory", by, "MiB", vec![mebibytes(sidecar.usage("VmHWM"))]);
        if count == 100_000 {
            report.judge("MiB at the peak with 100,000 volumes", peak, AtMost(160.0));
        }
    }

    let gateway = Copies::before(&scene, &pattern, 50_000);
    let sidecar = scene
        .watcher(&format!("--claim-metrics --claim-metrics-budget 100000 --kubeconfig {}", gateway.config));
    let series = || sidecar.http("/metrics").1.matches("rbd_sidecar_claim_info{").count();
    wait_until("the series", || series() == 50_000);
    // The copies have no images, so they get no figures of allocation.
    let batches = "operations_total{operation=\"image_usage\",outcome=\"OK\"}";
    wait_until("a round of measuring", || series() == 50_000 && sidecar.metric(batches) >= 5.0);
    (0..20).for_each(|_| assert_eq!(series(), 50_000));
    report.judge(
        "MiB at the peak with --claim-metrics and 50,000 claims",
        mebibytes(sidecar.usage("VmHWM")),
        AtMost(160.0),
    );
}
