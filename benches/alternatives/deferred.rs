//! Deletes that answer before the data is gone: ours go to the trash, and ceph-csi's to the manager's `rbd_support`.

use std::time::{Duration, Instant};

use futures::future::join_all;
use rbd_sidecar::client::Client;
use rbd_sidecar::v1::DeleteImageRequest;

use crate::ceph_csi::{self, Controller};
use crate::floor::{Batch, Floor};
use crate::harness::*;
use crate::report::Target::AtLeast;
use crate::report::{Report, milliseconds};

const SIZE_GIB: i64 = 2;

struct Bench<'a> {
    ceph: &'a Ceph,
    floor: Floor,
    runtime: tokio::runtime::Runtime,
    client: Client,
    csi: Option<Controller>,
}

impl Bench<'_> {
    fn over_grpc(&mut self, batch: &Batch) -> Duration {
        self.floor.run("create", batch, SIZE_GIB);
        let delete = async |name: String| {
            let image = reference(&format!("kube/{name}"));
            let cluster = Some(self.ceph.cluster());
            let request = DeleteImageRequest { image, cluster, ..Default::default() };
            self.client.clone().delete_image(request).await.unwrap();
        };
        let started = Instant::now();
        self.runtime.block_on(join_all(batch.names().into_iter().map(delete)));
        let time = started.elapsed();
        self.floor.run("absent", batch, SIZE_GIB);
        // Each way begins with an empty trash.
        assert_eq!(self.ceph.trash("kube").len(), batch.callers);
        self.ceph.run("rbd trash purge kube --no-progress --expired-before tomorrow");
        assert!(self.ceph.trash("kube").is_empty());
        time
    }

    fn over_csi(&mut self, batch: &Batch) -> Option<Duration> {
        let csi = self.csi.as_ref()?;
        let names = batch.names();
        let volumes =
            self.runtime.block_on(join_all(names.iter().map(|name| csi.create(name, SIZE_GIB * GIB))));
        let started = Instant::now();
        self.runtime.block_on(join_all(volumes.iter().map(|volume| csi.delete(volume))));
        let time = started.elapsed();
        for volume in &volumes {
            self.floor.run("absent", &Batch::named(volume.image()), SIZE_GIB);
        }
        // The manager's work must not slow the other way.
        wait_until("the manager's tasks to end", || {
            has_no_tasks(self.ceph) && self.ceph.trash("kube").is_empty()
        });
        Some(time)
    }

    /// The times of ours and of ceph-csi's, for each delete.
    fn rounds(&mut self, count: usize, callers: u32) -> [Vec<Duration>; 2] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..count {
            let batch = Batch::new(callers as usize, 1);
            times[0].push(self.over_grpc(&batch) / callers);
            times[1].extend(self.over_csi(&batch).map(|time| time / callers));
        }
        times
    }
}

fn has_no_tasks(ceph: &Ceph) -> bool {
    ceph.attempt("timeout 10 ceph --id kube rbd task list").stdout.trim() == "[]"
}

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let caps = ["mon", "profile rbd", "osd", "profile rbd pool=kube", "mgr", "profile rbd"];
    Run::of(ceph.command("ceph auth caps client.kube").args(caps)).ok();
    ceph.lab.run("manager-up rbd_support");
    wait_until("the manager's module", || has_no_tasks(ceph));
    let sidecar = Sidecar::launch("--trash-period 1h");
    let ceph_csi = ceph_csi::start(ceph);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = runtime.block_on(rbd_sidecar::client::connect(&sidecar.endpoint, None)).unwrap();
    let csi = ceph_csi.as_ref().map(|csi| runtime.block_on(Controller::connect(csi, ceph)));
    let mut bench = Bench { ceph, floor: Floor::start(ceph), runtime, client, csi };
    bench.rounds(2, 1);

    for (what, rounds, callers) in [("deferred delete", 30, 1), ("deferred delete, 64 callers", 5, 64)] {
        let [ours, theirs] =
            bench.rounds(rounds, callers).map(|times| Vec::from_iter(times.into_iter().map(milliseconds)));
        let ours = report.measured(what, "gRPC", "ms", ours);
        let theirs = (!theirs.is_empty()).then(|| report.measured(what, ceph_csi::NAME, "ms", theirs));
        report.judge(format!("{what}: ceph-csi ÷ gRPC"), theirs.map(|theirs| theirs / ours), AtLeast(2.0));
    }
}
