//! What a pass of `--autogrow` over 10,000 claims takes.

use crate::copies::Copies;
use crate::floor::Floor;
use crate::harness::*;
use crate::report::Target::AtMost;
use crate::report::{Report, mebibytes};
use crate::volumes;

const CLAIMS: usize = 10_000;
const PASSES: f64 = 5.0;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let kube = Kube::private(Kube::DEFAULT, "LAB_KCM=off");
    let scene = Scene::with(&kube, ceph, |class| {
        class["metadata"]["annotations"] = json!({"rbd-sidecar/autogrow-limit": "9Gi"})
    });
    let pattern = volumes::make(&scene, &mut Floor::start(ceph), 1, 1).names().remove(0);
    let gateway = Copies::before(&scene, &pattern, CLAIMS);
    let prometheus = Prometheus::start();
    let labels =
        r#",endpoint="https-metrics",metrics_path="/metrics",service="kube-prometheus-stack-kubelet""#;
    prometheus.export(&Vec::from_iter(
        (0..CLAIMS).map(|n| kubelet_series(&Copies::claim(n), labels, GIB, GIB / 2)),
    ));

    let flags =
        format!("--autogrow {} --autogrow-interval 5s --kubeconfig {}", prometheus.url, gateway.config);
    let sidecar = scene.watcher(&flags);
    wait_until("the first pass", || sidecar.metric("autogrow_claims{state=\"watched\"}") == CLAIMS as f64);
    let passes = || sidecar.metric("reconcile_duration_seconds_count{controller=\"autogrow\"}");
    let cpu = || -> f64 {
        let metrics = sidecar.http("/metrics").1;
        metrics
            .lines()
            .find_map(|line| line.strip_prefix("process_cpu_seconds_total "))
            .unwrap()
            .parse()
            .unwrap()
    };
    let (first, before) = (passes(), cpu());
    wait_until("more passes", || passes() >= first + PASSES);
    let seconds = report.measured("CPU for a pass", "10,000 claims", "s", vec![(cpu() - before) / PASSES]);
    report.judge("seconds of CPU for a pass over 10,000 claims", seconds, AtMost(5.0));
    report.judge(
        "MiB at the peak with --autogrow and 10,000 claims",
        mebibytes(sidecar.usage("VmHWM")),
        AtMost(160.0),
    );
}
