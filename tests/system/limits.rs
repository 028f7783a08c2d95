//! Past a limit the answer is RESOURCE_EXHAUSTED, and a sick cluster delays only its own calls.

use std::io::{Read, Write};
use std::time::Duration;

use rbd_sidecar::v1::*;
use tonic::Code;

use crate::harness::*;

/// What one connection can have in flight.
const READS: f64 = 2.0 + 62.0;
const REMOVALS: f64 = 1.0 + 15.0;

/// For an answer that does not wait for the hung cluster.
const SOON: Duration = Duration::from_secs(60);

/// Each spelling of the monitors is a connection of its own.
fn spelling(ceph: &Ceph, n: usize) -> Cluster {
    let closed = format!("127.0.1.{}:{}", 1 + n, ceph.lab.port);
    Cluster { monitors: vec![ceph.monitor.clone(), closed], ..ceph.cluster() }
}

/// Starts reads, which hang with an image half open, and returns the failures as they come.
fn flood(sidecar: &Sidecar, clusters: impl Iterator<Item = Cluster>) -> std::sync::mpsc::Receiver<Failure> {
    let client = sidecar.client();
    let (failures, received) = std::sync::mpsc::channel();
    block_on(async {
        for cluster in clusters {
            let mut client = client.clone();
            let failures = failures.clone();
            let request = GetImageRequest {
                pool_id: None,
                image: reference(&format!("kube/{:->250}", unique())),
                cluster: Some(cluster),
            };
            tokio::spawn(async move { failures.send(client.get_image(request).await.unwrap_err().into()) });
        }
    });
    received
}

/// Starts deletes of 1 TiB images, which outlast any test.
fn start_removals(sidecar: &Sidecar, clusters: impl Iterator<Item = Cluster>) {
    let mut client = sidecar.client();
    block_on(async {
        let mut removals = Vec::new();
        for cluster in clusters {
            let image = reference(&format!("kube/{}", unique()));
            let cluster = Some(cluster);
            removals.push(DeleteImageRequest {
                image: image.clone(),
                cluster: cluster.clone(),
                ..Default::default()
            });
            let request = CreateImageRequest { image, cluster, size_bytes: 1024 * GIB, ..Default::default() };
            client.create_image(request).await.unwrap();
        }
        for removal in removals {
            let mut client = client.clone();
            tokio::spawn(async move { client.delete_image(removal).await });
        }
    });
}

#[track_caller]
fn await_load(sidecar: &Sidecar, in_flight: f64, queued: f64) {
    wait_until(&format!("{in_flight} calls in flight and {queued} queued"), || {
        (sidecar.metric("operations_in_flight"), sidecar.metric("operations_queued")) == (in_flight, queued)
    });
}

#[track_caller]
fn assert_overloaded(failure: Failure, part: &str) {
    assert_eq!((failure.code, &*failure.reason), (Code::ResourceExhausted, "OVERLOADED"), "{failure:?}");
    assert_has(failure.message, part);
}

#[test]
fn a_hung_cluster_fills_only_its_own_share() {
    let hung = Ceph::private("");
    let healthy = Ceph::shared();
    let sidecar = Sidecar::launch("--ceph-timeout 5m --default-timeout 5m");
    let image = healthy.image("layering");
    hung.lab.run("signal osd STOP");

    let failures = flood(&sidecar, (0..12).map(|n| spelling(&hung, n)));
    await_load(&sidecar, 12.0, 0.0);
    // Only the fsid shows that this address leads to the same cluster.
    let alias = Cluster { monitors: vec![hung.monitor.replace("127.0.0.1", "localhost")], ..hung.cluster() };
    assert_overloaded(flood(&sidecar, [alias].into_iter()).recv_timeout(SOON).unwrap(), "12 of the 16");
    assert_overloaded(
        flood(&sidecar, (0..501).map(|n| spelling(&hung, n % 12))).recv_timeout(SOON).unwrap(),
        "512 calls",
    );
    let in_flight = 12.0 * 2.0 + 62.0;
    await_load(&sidecar, in_flight, 512.0 - in_flight);
    assert_eq!(sidecar.info(&image, Some(healthy.cluster())).unwrap().size_bytes, GIB);
    failures.try_recv().expect_err("a call to the hung cluster ended");

    hung.lab.run("signal osd CONT");
    await_load(&sidecar, 0.0, 0.0);
}

#[test]
fn a_cluster_that_times_out_gives_back_most_spare_threads() {
    let hung = Ceph::private("");
    let sidecar = Sidecar::launch("--ceph-timeout 2s --default-timeout 5m");
    hung.lab.run("signal osd STOP");
    flood(&sidecar, (0..200).map(|_| hung.cluster()));
    wait_until("the first time-outs", || sidecar.metric("retries_total{reason=\"CEPH_TIMEOUT\"}") >= READS);
    wait_until("the connection to keep to its share", || {
        sidecar.metric("operations_in_flight") == 2.0 + 16.0 && sidecar.metric("operations_queued") > 100.0
    });
    hung.lab.run("signal osd CONT");
    await_load(&sidecar, 0.0, 0.0);
}

#[test]
fn every_limit_can_be_reached_within_the_memory_limit() {
    let sidecar = Sidecar::launch("--ceph-timeout 5m --default-timeout 5m");
    // It takes three clusters to fill the server. Connection N belongs to cluster N % 3.
    let cephs = [(); 3].map(|()| std::thread::spawn(|| Ceph::private(""))).map(|lab| lab.join().unwrap());
    let connection = |n: usize| spelling(&cephs[n % 16 % 3], n % 16);
    // Each connection's own, and the spare ones.
    start_removals(&sidecar, (0..31).map(connection));
    // An image has a hidden entry in the trash while it is being removed.
    let under_way = |ceph: &Ceph| ceph.attempt("rados -p kube listomapkeys rbd_trash").stdout.lines().count();
    wait_until("the removals to be under way", || cephs.iter().map(under_way).sum::<usize>() == 31);
    cephs.iter().for_each(|ceph| ceph.lab.run("signal osd STOP"));

    assert_overloaded(sidecar.info("kube/a", Some(cephs[0].cluster())).unwrap_err(), "all of the 16");
    for cluster in 0..3 {
        let is_its = |n: &usize| n % 16 % 3 == cluster;
        flood(&sidecar, (31..).filter(is_its).take(512 - (0..31).filter(is_its).count()).map(connection));
    }
    let in_flight = 31.0 + 16.0 * 2.0 + 32.0;
    await_load(&sidecar, in_flight, 1536.0 - in_flight);
    assert_overloaded(sidecar.info("kube/a", Some(connection(0))).unwrap_err(), "1536 calls");
    sidecar.assert_peak_data_below(112, "every limit reached");
    let threads = sidecar.usage("Threads");
    assert!(threads < 400, "{threads} threads");
}

#[test]
fn removals_that_take_for_ever_leave_threads_for_everything_else() {
    let ceph = Ceph::private("");
    let sidecar = Sidecar::launch("--default-timeout 1h");
    let image = ceph.image("layering");
    start_removals(&sidecar, (0..18).map(|_| ceph.cluster()));
    await_load(&sidecar, REMOVALS, 2.0);
    let resize = ResizeImageRequest {
        image: reference(&image),
        size_bytes: 2 * GIB,
        cluster: Some(ceph.cluster()),
        ..Default::default()
    };
    sidecar.call(async |mut client| client.resize_image(resize).await).unwrap();
    assert_eq!(sidecar.info(&image, Some(ceph.cluster())).unwrap().size_bytes, 2 * GIB);
    await_load(&sidecar, REMOVALS, 2.0);
}

#[test]
fn many_users_of_a_dead_cluster_leave_connections_for_a_live_one() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::launch("");
    let image = ceph.image("layering");
    let monitors = vec![format!("127.0.0.1:{}", closed_port())];
    let failures = flood(
        &sidecar,
        (0..20).map(|n| Cluster { monitors: monitors.clone(), user: format!("u{n}"), key: WRONG_KEY.into() }),
    );
    assert_overloaded(failures.recv().unwrap(), "12 of the 16");
    sidecar.info(&image, Some(ceph.cluster())).unwrap();
}

#[test]
fn large_messages_and_surplus_clients_are_refused_with_a_reason() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = ceph.image("layering");
    let failure = sidecar.info(&format!("kube/{}", "x".repeat(17 << 10)), None).unwrap_err();
    assert_eq!((failure.code, &*failure.reason), (Code::ResourceExhausted, "MESSAGE_TOO_LARGE"));

    // A new process, in which no earlier connection of ours can still hold a place.
    let sidecar = Sidecar::start(ceph, "");
    let path = sidecar.endpoint.trim_start_matches("unix://");
    let idle: Vec<_> = (0..256).map(|_| std::os::unix::net::UnixStream::connect(path).unwrap()).collect();
    idle.iter().for_each(|mut stream| stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap());
    // The server sends its settings once a connection has its place.
    idle.iter().for_each(|mut stream| stream.read_exact(&mut [0]).unwrap());
    assert_overloaded(wait_for("a refusal", || sidecar.info(&image, None).err()), "256 clients");
    drop(idle);
    wait_until("a free place", || sidecar.info(&image, None).is_ok());
}
