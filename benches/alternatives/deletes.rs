//! The provisioner's deletes among 10,000 released volumes: their cost, and its memory while all of them fail.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};

use crate::floor::{Batch, Floor};
use crate::harness::*;
use crate::report::Target::AtMost;
use crate::report::{Report, mebibytes};

const FLAGS: &str = "--provisioner ceph.com/rbd";
const FAILURES: &str = "reconcile_failures_total{controller=\"delete\"}";

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let kube = Kube::private(Kube::DEFAULT, "LAB_KCM=off");
    let [sound, failing] = [(); 2].map(|()| Scene::with(&kube, ceph, |_| {}));
    let images = Batch::new(8, 125);
    Floor::start(ceph).run("create", &images, 1);
    release(&sound, "kube", &images);
    release(&failing, "absent", &Batch::new(1, 9000));
    delete_all(&sound, report);
    release(&failing, "absent", &Batch::new(1, 1000));
    delete_with_protection(&sound, report);
    keep_failing(&failing, report);
}

/// Makes a Released volume with the policy Delete for each image.
fn release(scene: &Scene, pool: &str, images: &Batch) {
    let release_one = async |name: String| {
        let (mut volume, _) = scene.objects(&name);
        volume["metadata"]["annotations"] = json!({"pv.kubernetes.io/provisioned-by": "ceph.com/rbd"});
        let spec = &mut volume["spec"];
        spec["rbd"]["pool"] = pool.into();
        spec["persistentVolumeReclaimPolicy"] = "Delete".into();
        spec["claimRef"] = json!({"namespace": scene.id, "name": name});
        scene.kube.send("POST", "persistentvolumes", &volume).await.unwrap();
        // No controller manager runs to do either.
        let released = json!({"metadata": {"finalizers": null}, "status": {"phase": "Released"}});
        scene.kube.send("PATCH", &format!("persistentvolumes/{name}/status"), &released).await.unwrap();
    };
    block_on(stream::iter(images.names()).for_each_concurrent(16, release_one));
}

fn delete_all(scene: &Scene, report: &mut Report) {
    const WHAT: &str = "1,000 deletes among 10,000 volumes";
    let sidecar = scene.sidecar(FLAGS);
    sidecar.await_log("controllers started");
    let started = Instant::now();
    let at_start = scene.kube.requests_by(&scene.id).len();
    await_count(&sidecar, "reconcile_duration_seconds_count{controller=\"delete\"}", 1000.0);
    report.measured(WHAT, "sidecar", "s", vec![started.elapsed().as_secs_f64()]);
    assert_eq!((sidecar.metric(FAILURES), &*scene.ceph.run("rbd ls kube")), (0.0, ""));

    let requests = scene.kube.requests_by(&scene.id).split_off(at_start);
    let count = |start: &str| requests.iter().filter(|request| request.starts_with(start)).count() as f64;
    report.measured(WHAT, "sidecar", "API requests", vec![count("") - count("watch")]);
    report.judge(format!("{WHAT}: pages of volumes listed"), count("list persistentvolumes "), AtMost(0.0));
}

/// An image that no volume names has no volume to annotate, so each of these lists them all.
fn delete_with_protection(scene: &Scene, report: &mut Report) {
    let sidecar = scene.watcher(&format!("--protect-bound --ceph-conf {} --ceph-user kube", scene.ceph.conf));
    sidecar.await_ready();
    let seconds = [(); 5].map(|()| {
        let image = scene.ceph.image("layering");
        let started = Instant::now();
        sidecar.cli(format!("delete {image}")).ok();
        started.elapsed().as_secs_f64()
    });
    report.measured("delete with --protect-bound", "10,000 volumes", "s", seconds.into());
}

fn keep_failing(scene: &Scene, report: &mut Report) {
    const WHAT: &str = "10,000 deletes that keep failing";
    let sidecar = scene.sidecar(FLAGS);
    // By then each has failed once, and has its event.
    await_count(&sidecar, FAILURES, 20_000.0);
    let started = Instant::now();
    let before = sidecar.usage("VmRSS");
    await_count(&sidecar, FAILURES, 50_000.0);
    let growth = mebibytes(sidecar.usage("VmRSS")) - mebibytes(before);
    report.measured(WHAT, "sidecar", "MiB", vec![mebibytes(sidecar.usage("VmHWM"))]);
    report.judge(
        format!("{WHAT}: MiB more a minute"),
        growth * 60.0 / started.elapsed().as_secs_f64(),
        AtMost(0.1),
    );
}

/// Waits for as long as the counter keeps rising.
fn await_count(sidecar: &Sidecar, series: &str, goal: f64) {
    let mut count = 0.0;
    while count < goal {
        std::thread::sleep(Duration::from_millis(500));
        count = wait_for("progress", || Some(sidecar.metric(series)).filter(|&now| now > count));
    }
}
