//! What changes between 1,500 and 10,000 volumes.

use std::time::{Duration, Instant};

use crate::floor::Floor;
use crate::harness::*;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Report, mebibytes, milliseconds};
use crate::volumes;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let kube = Kube::private(Kube::DEFAULT, "LAB_KCM=off");
    let mut floor = Floor::start(ceph);
    let scene = Scene::with(&kube, ceph, |_| {});
    let one = volumes::make(&scene, &mut floor, 1, 1);
    let many = volumes::make(&scene, &mut floor, 8, 25);
    let mut count = 201;
    let mut gib = 1;

    let [small, large] = [(1500, "1,500 volumes"), (10_000, "10,000 volumes")].map(|(total, by)| {
        volumes::make(&scene, &mut floor, 1, (total - count) % 8);
        volumes::make(&scene, &mut floor, 8, (total - count) / 8);
        count = total;
        let mut watcher = scene.watcher("--leader-elect");
        watcher.await_log("controllers started");
        let expansions = (0..100).map(|_| {
            // Stays below the rate limit.
            std::thread::sleep(Duration::from_millis(60));
            gib += 1;
            milliseconds(volumes::expand(&scene, &mut floor, &one, gib))
        });
        let expansion = report.measured("one claim", by, "ms", expansions.collect());

        let cluster = format!(
            "--monitors {} --ceph-user kube --key-file {}",
            ceph.monitor,
            ceph.conf.replace("ceph.conf", "keyring")
        );
        let list =
            || timed(|| assert_eq!(watcher.cli(format!("list kube {cluster}")).ok().lines().count(), total));
        let list = report.measured("list", by, "ms", (0..9).map(|_| list()).collect());
        watcher.stop();
        [expansion, list, surveys(&scene, total, by, report)]
    });
    // The fifth on top is for noise: these two were measured minutes apart.
    for (position, (what, limit)) in
        [("one claim", 1.2), ("list", 8.0), ("audit", 8.0)].into_iter().enumerate()
    {
        report.judge(
            format!("{what}: 10,000 ÷ 1,500 volumes"),
            large[position] / small[position],
            AtMost(limit),
        );
    }

    let watcher = scene.watcher("--leader-elect");
    watcher.await_log("controllers started");
    // The events of a burst come after its work, and are not idle requests.
    volumes::expand_to_the_end(&scene, &mut floor, &many, 2);
    report.judge(
        "MiB at the peak with 10,000 volumes, through start-up and 200 claims",
        mebibytes(watcher.usage("VmHWM")),
        AtMost(96.0),
    );
    let requests_after = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        kube.requests_by(&scene.id)
            .iter()
            .filter(|request| !request.starts_with("watch") && !request.contains(" leases "))
            .count() as f64
    };
    let before = requests_after(2);
    report.judge(
        "API requests in 30 idle seconds, but for watches and the Lease",
        requests_after(30) - before,
        AtMost(0.0),
    );
}

/// Returns the audit's time.
fn surveys(scene: &Scene, total: usize, by: &'static str, report: &mut Report) -> f64 {
    let ours =
        |line| Run::of(&mut Sidecar::command(&format!("{line} --kubeconfig {}", scene.kube.config))).stdout;
    let ways: [(&str, &dyn Fn()); 5] = [
        ("rbd ls -l", &|| assert_eq!(scene.ceph.run("rbd ls -l kube").lines().count(), total + 1)),
        ("audit", &|| {
            assert_has(
                ours("audit --ignore blocks-upgrade"),
                format!("Volumes: {total}. Findings: 1. Unchecked: 0."),
            )
        }),
        ("audit -o json", &|| {
            assert_has(ours("audit -o json --ignore blocks-upgrade"), format!("\"volumes\": {total}"))
        }),
        ("volumes", &|| assert_eq!(ours("volumes -A").matches(" GiB ").count(), 2 * total)),
        ("volumes -o wide", &|| assert_eq!(ours("volumes -A -o wide").matches(" GiB ").count(), 2 * total)),
    ];
    let rounds = [(); 3].map(|()| ways.map(|(_, run)| timed(run) / 1000.0));
    let times: [f64; 5] = std::array::from_fn(|way| {
        report.measured(ways[way].0, by, "s", rounds.map(|round| round[way]).into())
    });
    for ((what, _), time) in ways.iter().zip(times).skip(1) {
        report.judge(format!("{what} of {by}: rbd ls -l ÷ ours"), times[0] / time, AtLeast(4.0));
    }
    times[1]
}

pub fn timed(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    milliseconds(started.elapsed())
}
