//! From a claim's edit to its grown PV, beside ceph-csi and beside kube-controller-manager (KCM) with the
//! `rbd` command.

use std::collections::HashMap;
use std::time::Duration;

use crate::ceph_csi;
use crate::floor::{Batch, Floor};
use crate::harness::*;
use crate::report::Target::AtLeast;
use crate::report::{Report, mebibytes, milliseconds};
use crate::volumes;

const KCM: &str = "KCM with rbd";
const SIDECAR: &str = "sidecar";
const BESIDE_KCM: &str = "sidecar beside a failing KCM";
const LIFTED: &str = "--kube-api-qps 10000 --kube-api-burst 10000";

/// One way of growing claims, on a control plane of its own.
struct Lane<'a> {
    way: &'static str,
    scene: Scene<'a>,
    watcher: Option<Sidecar>,
    csi: Option<CephCsi>,
}

type Medians = HashMap<&'static str, f64>;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    // With one, the sidecar asks after each grow how much room the pool has.
    ceph.lab.run("manager-up");
    let floor = &mut Floor::start(ceph);
    let judge = |report: &mut Report, what: &str, medians: &Medians, way, limit| {
        let ratio = medians.get(way).map(|theirs| theirs / medians[SIDECAR]);
        report.judge(format!("{what}: {way} ÷ sidecar"), ratio, AtLeast(limit));
    };
    with_lanes(ceph, "", "", |lanes| {
        let medians = one_claim(lanes, floor, report);
        judge(report, "one claim", &medians, KCM, 5.0);
        judge(report, "one claim", &medians, ceph_csi::NAME, 1.5);
        let what = "200 claims, default rate limits";
        let medians = many_claims(what, 1, &lanes[..3], floor, report);
        judge(report, what, &medians, KCM, 11.0);
    });
    with_lanes(ceph, LIFTED, "--kube-api-qps 0", |lanes| {
        let what = "200 claims, no rate limits";
        let medians = many_claims(what, 3, lanes, floor, report);
        judge(report, what, &medians, KCM, 3.5);
        judge(report, what, &medians, ceph_csi::NAME, 1.4);
        let peaks = lanes.iter().filter_map(|lane| {
            let ours = lane.watcher.as_ref().map(|watcher| watcher.usage("VmHWM"));
            let peak = mebibytes(ours.or(lane.csi.as_ref().map(ceph_csi::peak_memory))?);
            Some((lane.way, report.measured("peak memory with 600 claims", lane.way, "MiB", vec![peak])))
        });
        let peaks = peaks.collect();
        judge(report, "peak memory", &peaks, ceph_csi::NAME, 4.0);
    });
}

/// ceph-csi's lane is the last, if it can be run.
fn with_lanes(ceph: &Ceph, manager_flags: &str, watcher_flags: &str, race: impl FnOnce(&[Lane])) {
    let with_rbd = format!("KCM_PATH={}/bin", std::env::var("LAB_TOOLS").unwrap());
    let mut csi = ceph_csi::start(ceph);
    let mut ways = vec![
        (KCM, &*with_rbd, manager_flags),
        (SIDECAR, "LAB_EXPANDER=off", manager_flags),
        (BESIDE_KCM, "", manager_flags),
    ];
    ways.extend(csi.is_some().then_some((ceph_csi::NAME, "LAB_EXPANDER=off", LIFTED)));
    let kubes = Vec::from_iter(
        ways.iter().map(|(_, settings, flags)| Kube::with_flags(Kube::DEFAULT, settings, flags)),
    );
    let lanes = ways.iter().zip(&kubes).map(|(&(way, ..), kube)| {
        let scene = Scene::with(kube, ceph, |_| {});
        let watcher = [SIDECAR, BESIDE_KCM].contains(&way).then(|| scene.watcher(watcher_flags));
        watcher.iter().for_each(Sidecar::await_ready);
        let mut csi = csi.take_if(|_| way == ceph_csi::NAME);
        csi.iter_mut().for_each(|csi| ceph_csi::serve(csi, &scene));
        Lane { way, scene, watcher, csi }
    });
    race(&Vec::from_iter(lanes));
}

/// New claims for each lane, all bound.
fn make_claims(lanes: &[Lane], floor: &mut Floor, callers: usize, each: usize) -> Vec<Batch> {
    let batches = Vec::from_iter(lanes.iter().map(|lane| match lane.csi {
        Some(_) => volumes::provision(&lane.scene, callers, each),
        None => volumes::make(&lane.scene, floor, callers, each),
    }));
    for (lane, batch) in lanes.iter().zip(&batches) {
        for name in batch.names() {
            wait_until("the binding", || {
                let claim = lane.scene.claim(&name);
                claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"].is_string()
                    && claim["status"]["phase"] == "Bound"
            });
        }
    }
    batches
}

fn one_claim(lanes: &[Lane], floor: &mut Floor, report: &mut Report) -> Medians {
    let batches = make_claims(lanes, floor, 1, 1);
    let mut times = vec![Vec::new(); lanes.len()];
    for gib in 2..102 {
        for ((lane, batch), times) in lanes.iter().zip(&batches).zip(&mut times) {
            // Lets the rate limits' buckets fill again, and the lane before finish its events.
            std::thread::sleep(Duration::from_millis(100));
            times.push(milliseconds(volumes::expand(&lane.scene, floor, batch, gib)));
        }
    }
    lanes
        .iter()
        .zip(times)
        .map(|(lane, times)| (lane.way, report.measured("one claim", lane.way, "ms", times)))
        .collect()
}

fn many_claims(what: &str, rounds: usize, lanes: &[Lane], floor: &mut Floor, report: &mut Report) -> Medians {
    let mut times = vec![Vec::new(); lanes.len()];
    for _ in 0..rounds {
        // A claim that has been grown before already has its final status, which would save a write.
        for ((lane, batch), times) in lanes.iter().zip(make_claims(lanes, floor, 8, 25)).zip(&mut times) {
            std::thread::sleep(Duration::from_millis(2500));
            times.push(volumes::expand_to_the_end(&lane.scene, floor, &batch, 2));
        }
    }
    let median = |(lane, times): (&Lane, Vec<[Duration; 2]>)| {
        let seconds = |column: usize| times.iter().map(|time| time[column].as_secs_f64()).collect();
        let grown = report.measured(what, lane.way, "s", seconds(0));
        report.measured(&format!("{what}, to the last write"), lane.way, "s", seconds(1));
        (lane.way, grown)
    };
    lanes.iter().zip(times).map(median).collect()
}
