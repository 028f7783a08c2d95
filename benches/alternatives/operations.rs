//! Image operations: one at a time, and from 64 callers.

use std::collections::HashMap;
use std::process::Command;
use std::time::{Duration, Instant};

use rbd_sidecar::client::Client;
use rbd_sidecar::v1::*;

use crate::ceph_csi::{self, Controller, Volume};
use crate::floor::{Batch, Floor};
use crate::harness::*;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Report, mebibytes, milliseconds};

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Create,
    Info,
    Resize,
    Delete,
}

pub const OPERATIONS: [Operation; 4] =
    [Operation::Create, Operation::Info, Operation::Resize, Operation::Delete];

impl Operation {
    pub fn name(self) -> &'static str {
        ["create", "info", "resize", "delete"][self as usize]
    }

    /// What the floor is asked, to see that it happened.
    fn check(self) -> &'static str {
        if self == Self::Delete { "absent" } else { "info" }
    }

    /// The size of the image that it leaves, or deletes.
    fn gib(self) -> i64 {
        [1, 1, 2, 2][self as usize]
    }
}

const FLOOR: &str = "librbd from C";
const GRPC: &str = "gRPC";
const SHIM: &str = "rbd-shim";
const COMMAND: &str = "rbd command";
const WAYS: [&str; 5] = [FLOOR, GRPC, SHIM, ceph_csi::NAME, COMMAND];

struct Bench<'a> {
    ceph: &'a Ceph,
    floor: Floor,
    /// A process of its own: checking every result would keep the floor in the CPU's caches, and no other way.
    witness: Floor,
    sidecar: Sidecar,
    /// Of one thread, as the C program and the commands are.
    runtime: tokio::runtime::Runtime,
    client: Client,
    csi: Option<Controller>,
    /// By the names that they were asked for under.
    csi_volumes: HashMap<String, Volume>,
}

impl Bench<'_> {
    /// `None` if this way cannot do it.
    fn run(&mut self, way: &str, operation: Operation, batch: &Batch) -> Option<Duration> {
        let time = match way {
            FLOOR => self.floor.run(operation.name(), batch, operation.gib()),
            ceph_csi::NAME => return self.over_csi(operation, batch),
            GRPC => self.over_grpc(operation, batch),
            SHIM => self.by_command(&shim(), operation, batch),
            _ => self.by_command("rbd".as_ref(), operation, batch),
        };
        self.witness.run(operation.check(), batch, operation.gib());
        Some(time)
    }

    fn over_csi(&mut self, operation: Operation, batch: &Batch) -> Option<Duration> {
        let csi = self.csi.as_ref().filter(|_| operation != Operation::Info)?;
        let caller = async |caller| {
            let mut made = Vec::new();
            for name in batch.names_of(caller) {
                match operation {
                    Operation::Create => made.push((name.clone(), csi.create(&name, GIB).await)),
                    Operation::Resize => csi.expand(&self.csi_volumes[&name], 2 * GIB).await,
                    _ => csi.delete(&self.csi_volumes[&name]).await,
                }
            }
            made
        };
        let started = Instant::now();
        let made = self.runtime.block_on(futures::future::join_all((0..batch.callers).map(caller)));
        let time = started.elapsed();
        self.csi_volumes.extend(made.into_iter().flatten());
        for name in batch.names() {
            self.witness.run(
                operation.check(),
                &Batch::named(self.csi_volumes[&name].image()),
                operation.gib(),
            );
        }
        Some(time)
    }

    fn over_grpc(&self, operation: Operation, batch: &Batch) -> Duration {
        let caller = |caller| {
            let mut client = self.client.clone();
            let names = Vec::from_iter(batch.names_of(caller));
            let cluster = self.ceph.cluster();
            async move {
                for name in names {
                    call(&mut client, operation, &name, cluster.clone()).await.unwrap();
                }
            }
        };
        let callers = futures::future::join_all((0..batch.callers).map(caller));
        let started = Instant::now();
        self.runtime.block_on(callers);
        started.elapsed()
    }

    /// With the arguments that Kubernetes passes.
    fn by_command(&self, program: &std::path::Path, operation: Operation, batch: &Batch) -> Duration {
        let words = [
            "create --size 1024 --image-format 2 --image-feature layering",
            "info --format=json",
            "resize --size 2048",
            "rm",
        ][operation as usize];
        let line = format!(
            "{words} --pool kube --id kube -m v2:127.0.0.1:{} --key={}",
            self.ceph.lab.port + 1,
            self.ceph.key
        );
        let caller = |caller| {
            for name in batch.names_of(caller) {
                let mut command = Command::new(program);
                command
                    .args(line.split(' '))
                    .arg(name)
                    .env("CEPH_CONF", "/dev/null")
                    .env("RBD_SIDECAR_ENDPOINT", &self.sidecar.endpoint);
                let output = Run::of(&mut command).ok();
                assert!(operation != Operation::Info || output.contains(&format!("\"size\":{GIB}")));
            }
        };
        let started = Instant::now();
        std::thread::scope(|scope| {
            for other in 1..batch.callers {
                scope.spawn(move || caller(other));
            }
            caller(0);
        });
        started.elapsed()
    }

    /// For each operation, the times of each way. Every round takes the ways in another order.
    fn rounds(&mut self, count: usize, batch: impl Fn(&str) -> Batch) -> [[Vec<Duration>; 5]; 4] {
        let mut times = <[[Vec<Duration>; 5]; 4]>::default();
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..count {
            let batches = WAYS.map(&batch);
            let mut order = [0, 1, 2, 3, 4];
            for operation in OPERATIONS {
                rng.shuffle(&mut order);
                for way in order {
                    let each = u32::try_from(batches[way].callers * batches[way].each).unwrap();
                    let time = self.run(WAYS[way], operation, &batches[way]);
                    times[operation as usize][way].extend(time.map(|time| time / each));
                }
            }
        }
        times
    }
}

async fn call(client: &mut Client, operation: Operation, name: &str, cluster: Cluster) -> tonic::Result<()> {
    let image = reference(&format!("kube/{name}"));
    let cluster = Some(cluster);
    let size_bytes = operation.gib() * GIB;
    match operation {
        Operation::Create => {
            client
                .create_image(CreateImageRequest { image, size_bytes, cluster, ..Default::default() })
                .await?;
        }
        Operation::Info => {
            let reply = client.get_image(GetImageRequest { image, cluster, pool_id: None }).await?;
            assert_eq!(reply.into_inner().image.unwrap().size_bytes, size_bytes);
        }
        Operation::Resize => {
            client
                .resize_image(ResizeImageRequest { image, size_bytes, cluster, ..Default::default() })
                .await?;
        }
        Operation::Delete => {
            client.delete_image(DeleteImageRequest { image, cluster, ..Default::default() }).await?;
        }
    }
    Ok(())
}

pub fn measure(ceph: &Ceph, report: &mut Report) {
    // ceph-csi's deletes wait for one.
    ceph.lab.run("manager-up");
    let sidecar = Sidecar::launch("");
    let ceph_csi = ceph_csi::start(ceph);
    sidecar.info(&ceph.image("layering"), Some(ceph.cluster())).unwrap();
    report.judge("MiB resident, idle with one connection", mebibytes(sidecar.usage("VmRSS")), AtMost(45.0));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = runtime.block_on(rbd_sidecar::client::connect(&sidecar.endpoint, None)).unwrap();
    let csi = ceph_csi.as_ref().map(|csi| runtime.block_on(Controller::connect(csi, ceph)));
    let floor = Floor::start(ceph);
    let witness = Floor::start(ceph);
    let csi_volumes = HashMap::new();
    let mut bench = Bench { ceph, floor, witness, runtime, client, sidecar, csi, csi_volumes };
    bench.rounds(3, |_| Batch::new(1, 1));

    for (operation, times) in OPERATIONS.into_iter().zip(bench.rounds(100, |_| Batch::new(1, 1))) {
        let name = operation.name();
        let ([floor, grpc, shim, command], csi) = medians(report, name, "ms", times, milliseconds);
        // A create and a resize also take the lease.
        let (over_floor, command_over, csi_over) = match operation {
            Operation::Create => (1.44, Some(6.5), Some(1.9)),
            Operation::Info => (1.2, Some(6.5), None),
            Operation::Resize => (1.35, Some(5.0), Some(1.6)),
            Operation::Delete => (1.2, None, None),
        };
        report.judge(format!("{name}: gRPC ÷ floor"), grpc / floor, AtMost(over_floor));
        if let Some(limit) = command_over {
            report.judge(format!("{name}: command ÷ gRPC"), command / grpc, AtLeast(limit));
            report.judge(format!("{name}: command ÷ shim"), command / shim, AtLeast(4.0));
        }
        if let Some(limit) = csi_over {
            report.judge(format!("{name}: ceph-csi ÷ gRPC"), csi.map(|csi| csi / grpc), AtLeast(limit));
        }
    }

    let crowd = |way: &str| Batch::new(64, if [FLOOR, GRPC].contains(&way) { 3 } else { 1 });
    for (operation, times) in OPERATIONS.into_iter().zip(bench.rounds(7, crowd)) {
        let what = format!("{}, 64 callers", operation.name());
        let ([floor, grpc, _, command], _) =
            medians(report, &what, "/s", times, |time| 1.0 / time.as_secs_f64());
        report.judge(format!("{what}: gRPC ÷ floor"), grpc / floor, AtLeast(0.75));
        // For a resize the floor itself is only ten times the command, and for a delete twice.
        if matches!(operation, Operation::Create | Operation::Info) {
            report.judge(format!("{what}: gRPC ÷ command"), grpc / command, AtLeast(10.0));
        }
    }
    std::thread::sleep(Duration::from_secs(60));
    report.judge(
        "MiB resident a minute after that burst",
        mebibytes(bench.sidecar.usage("VmRSS")),
        AtMost(60.0),
    );
}

/// Those of the ways that always run, and ceph-csi's.
fn medians(
    report: &mut Report,
    what: &str,
    unit: &'static str,
    times: [Vec<Duration>; 5],
    figure: impl Fn(Duration) -> f64,
) -> ([f64; 4], Option<f64>) {
    let [floor, grpc, shim, csi, command] = std::array::from_fn(|way| {
        let samples = Vec::from_iter(times[way].iter().copied().map(&figure));
        (!samples.is_empty()).then(|| report.measured(what, WAYS[way], unit, samples))
    });
    ([floor, grpc, shim, command].map(Option::unwrap), csi)
}
