//! From a claim's edit to its grown PV, beside kube-controller-manager (KCM) with the `rbd` command.

use std::time::Duration;

use crate::floor::{Batch, Floor};
use crate::harness::*;
use crate::report::Target::AtLeast;
use crate::report::{Report, milliseconds};
use crate::volumes;

const WAYS: [&str; 3] = ["KCM with rbd", "sidecar", "sidecar beside a failing KCM"];
const LIFTED: &str = "--kube-api-qps 10000 --kube-api-burst 10000";

/// A control plane for each way, each with one claim and with 200.
struct Race<'a> {
    floor: Floor,
    lanes: [(Scene<'a>, Batch, Batch); 3],
    _watchers: [Sidecar; 2],
}

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let with_rbd = format!("KCM_PATH={}/bin", std::env::var("LAB_TOOLS").unwrap());
    let control_planes = |flags| {
        [&*with_rbd, "LAB_EXPANDER=off", ""].map(|settings| Kube::with_flags(Kube::DEFAULT, settings, flags))
    };
    let mut compare = |what: &str, (unit, scale), times: [Vec<f64>; 3], target| {
        let [theirs, ours, _] = std::array::from_fn(|way| {
            report.measured(what, WAYS[way], unit, times[way].iter().map(|time| time / scale).collect())
        });
        report.judge(format!("{what}: KCM ÷ sidecar"), theirs / ours, AtLeast(target));
    };
    {
        let kubes = control_planes("");
        let mut race = Race::new(ceph, &kubes, "");
        compare("one claim", ("ms", 1.0), race.rounds(100, false), 5.0);
        compare("200 claims, default rate limits", ("s", 1000.0), race.rounds(1, true), 6.0);
    }
    let kubes = control_planes(LIFTED);
    compare(
        "200 claims, no rate limits",
        ("s", 1000.0),
        Race::new(ceph, &kubes, "--kube-api-qps 0").rounds(3, true),
        3.5,
    );
}

impl<'a> Race<'a> {
    fn new(ceph: &'a Ceph, kubes: &'a [Kube; 3], watcher_flags: &str) -> Self {
        let mut floor = Floor::start(ceph);
        let lanes = kubes.each_ref().map(|kube| {
            let scene = Scene::with(kube, ceph, |_| {});
            let (one, many) =
                (volumes::make(&scene, &mut floor, 1, 1), volumes::make(&scene, &mut floor, 8, 25));
            (scene, one, many)
        });
        for (scene, one, many) in &lanes {
            for name in [one.names(), many.names()].concat() {
                wait_until("the binding", || {
                    scene.claim(&name)["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"]
                        .is_string()
                });
            }
        }
        let watchers = [1, 2].map(|way| lanes[way].0.watcher(watcher_flags));
        watchers.iter().for_each(Sidecar::await_ready);
        Self { floor, lanes, _watchers: watchers }
    }

    fn rounds(&mut self, count: i64, at_once: bool) -> [Vec<f64>; 3] {
        let mut times = [const { Vec::new() }; 3];
        for gib in 2..2 + count {
            for (times, (scene, one, many)) in times.iter_mut().zip(&self.lanes) {
                // Lets the rate limits' buckets fill again.
                std::thread::sleep(Duration::from_millis(if at_once { 2500 } else { 100 }));
                times.push(milliseconds(volumes::expand(
                    scene,
                    &mut self.floor,
                    if at_once { many } else { one },
                    gib,
                )));
            }
        }
        times
    }
}
