//! Creating a snapshot and a clone, beside librbd's own time.

use std::time::Instant;

use rbd_sidecar::v1::*;

use crate::floor::{Batch, Floor};
use crate::harness::*;
use crate::report::Target::AtMost;
use crate::report::{Report, milliseconds};

const WARM_UP: usize = 3;
const ROUNDS: usize = 100;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    // Clones then need no protected snapshot, as on a cluster that was set up since Ceph 13.
    ceph.run("ceph osd set-require-min-compat-client mimic");
    let sidecar = Sidecar::launch("");
    let mut floor = Floor::start(ceph);
    let mut witness = Floor::start(ceph);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut client = runtime.block_on(rbd_sidecar::client::connect(&sidecar.endpoint, None)).unwrap();
    let mut over_grpc = |operation, batch: &Batch| {
        let name = batch.names().remove(0);
        let cluster = Some(ceph.cluster());
        let snapshot = snapshot_reference(&format!("kube/{name}"), "s");
        let image = reference(&format!("kube/copy-{name}"));
        let started = Instant::now();
        let is_new = runtime.block_on(async {
            if operation == "snapshot" {
                let request = CreateSnapshotRequest { snapshot, cluster, ..Default::default() };
                client.create_snapshot(request).await.unwrap().into_inner().created
            } else {
                let request = CloneImageRequest { snapshot, image, cluster, ..Default::default() };
                client.clone_image(request).await.unwrap().into_inner().created
            }
        });
        assert!(is_new);
        started.elapsed()
    };

    let operations = ["snapshot", "clone"];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut times = <[[Vec<f64>; 2]; 2]>::default();
    for _ in 0..WARM_UP + ROUNDS {
        let mut order = [0, 1];
        rng.shuffle(&mut order);
        // A snapshot waits for the monitor's next commit, which is sooner just after another. So the same
        // work comes before each.
        for way in order {
            let batch = Batch::new(1, 1);
            witness.run("create", &batch, 1);
            for (operation, times) in operations.into_iter().zip(&mut times) {
                let time =
                    if way == 0 { floor.run(operation, &batch, 1) } else { over_grpc(operation, &batch) };
                times[way].push(milliseconds(time));
            }
            witness.run("info", &batch.of_copies(), 1);
        }
    }
    for (operation, [floor, grpc]) in operations.into_iter().zip(times) {
        let floor = report.measured(operation, "librbd from C", "ms", floor[WARM_UP..].to_vec());
        let grpc = report.measured(operation, "gRPC", "ms", grpc[WARM_UP..].to_vec());
        report.judge(format!("{operation}: gRPC ÷ floor"), grpc / floor, AtMost(1.3));
    }
}
