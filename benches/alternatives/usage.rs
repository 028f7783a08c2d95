//! The allocated space of a pool whose images have no `fast-diff`, beside `rbd du`.

use std::time::Instant;

use rbd_sidecar::v1::GetImageUsageRequest;

use crate::harness::*;
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::scale::timed;

const IMAGES: usize = 23;
/// As many objects as 20 GiB has of 4 MiB. They are small here, since the lab's OSD keeps them in memory.
const OBJECTS: usize = 5120;
const ROUNDS: usize = 3;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let sidecar = Sidecar::start(ceph, "");
    let for_each_image = |command: &str| {
        (0..IMAGES).for_each(|number| drop(ceph.run(command.replace('#', &format!("kube/{number}")))))
    };
    let write = |objects: usize, pattern: &str| {
        for_each_image(&format!(
            "rbd bench # --io-type write --io-size 4K --io-total {}K --io-pattern {pattern} --rbd-cache=false",
            objects * 4
        ))
    };
    let mut compare = |what: &str, target| {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            let started = Instant::now();
            let ours = sidecar.cli("usage kube -o json").json()["used_bytes"].clone();
            times[0].push(started.elapsed().as_secs_f64());
            let started = Instant::now();
            assert_eq!(ours, ceph.attempt("rbd du --pool kube --format json").json()["total_used_size"]);
            times[1].push(started.elapsed().as_secs_f64());
        }
        let [ours, theirs] = times;
        let ours = report.measured(what, "usage POOL", "s", ours);
        let theirs = report.measured(what, "rbd du", "s", theirs);
        report.judge(format!("{what}: rbd du ÷ usage POOL"), theirs / ours, AtLeast(target));
    };
    for_each_image(&format!(
        "rbd create # --image-feature layering --object-size 4K --size {}K",
        OBJECTS * 4
    ));
    write(OBJECTS / 10, "rand");
    compare("usage, a tenth allocated", 30.0);
    for_each_image("rbd snap create #@s");
    compare("usage, a tenth allocated, with snapshots", 5.0);
    for_each_image("rbd snap rm #@s");
    write(OBJECTS, "seq");
    compare("usage, fully allocated", 5.0);
    one_small_image(ceph, &sidecar, report);
}

/// A listing of the pool would take far longer than the image's own objects.
fn one_small_image(ceph: &Ceph, sidecar: &Sidecar, report: &mut Report) {
    let more = (200_000 - IMAGES * OBJECTS) * 4;
    ceph.run(format!("rbd create kube/more --image-feature layering --object-size 4K --size {more}K"));
    ceph.run(format!(
        "rbd bench kube/more --io-type write --io-size 4K --io-total {more}K --rbd-cache=false"
    ));
    let image = ceph.image("layering");
    let old = Sidecar::start(ceph, &released());
    let call = |server: &Sidecar| {
        let (mut client, request) =
            (server.client(), GetImageUsageRequest { image: reference(&image), cluster: None });
        timed(|| drop(block_on(client.get_image_usage(request)).unwrap()))
    };
    let command =
        |server: &Sidecar, program: &str| timed(|| drop(server.cli(format!("{program} usage {image}")).ok()));
    let rounds =
        [(); 200].map(|()| [call(sidecar), call(&old), command(sidecar, ""), command(&old, &released())]);
    let what = "usage of 1 GiB among 200,000 objects";
    let ways = ["gRPC", "the last release's gRPC", "usage IMAGE", "the last release's usage IMAGE"];
    let times: [f64; 4] = std::array::from_fn(|way| {
        report.measured(what, ways[way], "ms", rounds.map(|round| round[way]).into())
    });
    let ratio = times[0] / times[1];
    // The twentieth on top is for noise.
    report.judge(format!("{what}: ours ÷ the last release"), ratio, AtMost(1.05));
}
