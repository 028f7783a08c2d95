//! Past a limit the answer is RESOURCE_EXHAUSTED, and a sick cluster delays only its own calls.

use rbd_sidecar::v1::*;
use tonic::Code;

use crate::harness::*;

/// What one connection can have in flight.
const READS: f64 = 2.0 + 62.0;
const REMOVALS: f64 = 1.0 + 15.0;

/// Starts reads, which hang with an image half open, and returns the failures as they come.
fn flood(sidecar: &Sidecar, clusters: impl Iterator<Item = Cluster>) -> std::sync::mpsc::Receiver<Failure> {
    let (client, (failures, received)) = (sidecar.client(), std::sync::mpsc::channel());
    block_on(async {
        for cluster in clusters {
            let (mut client, failures) = (client.clone(), failures.clone());
            let request = GetImageRequest {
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
            let (image, cluster) = (reference(&format!("kube/{}", unique())), Some(cluster));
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
    let (hung, healthy) = (Ceph::private(""), Ceph::shared());
    let (sidecar, image) =
        (Sidecar::launch("--ceph-timeout 5m --default-timeout 5m"), healthy.image("layering"));
    hung.lab.run("signal osd STOP");

    assert_overloaded(flood(&sidecar, (0..513).map(|_| hung.cluster())).recv().unwrap(), "512 calls");
    await_load(&sidecar, READS, 512.0 - READS);
    assert_eq!(sidecar.info(&image, Some(healthy.cluster())).unwrap().size_bytes, GIB);

    hung.lab.run("signal osd CONT");
    await_load(&sidecar, 0.0, 0.0);
}

#[test]
fn a_cluster_that_times_out_gives_back_most_spare_threads() {
    let (hung, sidecar) = (Ceph::private(""), Sidecar::launch("--ceph-timeout 2s --default-timeout 5m"));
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
    let (ceph, sidecar) = (Ceph::private(""), Sidecar::launch("--ceph-timeout 5m --default-timeout 5m"));
    // Each spelling of the monitors is a connection of its own.
    let closed = closed_port();
    let spelling = |n: usize| Cluster {
        monitors: vec![ceph.monitor.clone(), format!("127.0.1.{}:{closed}", 1 + n % 16)],
        ..ceph.cluster()
    };
    // Each connection's own, and the spare ones.
    start_removals(&sidecar, (0..31).map(spelling));
    // An image has a hidden entry in the trash while it is being removed.
    let under_way = || ceph.attempt("rados -p kube listomapkeys rbd_trash").stdout.lines().count();
    wait_until("the removals to be under way", || under_way() == 31);
    ceph.lab.run("signal osd STOP");

    assert_overloaded(sidecar.info("kube/a", Some(ceph.cluster())).unwrap_err(), "16 Ceph connections");
    assert_overloaded(flood(&sidecar, (31..=1536).map(spelling)).recv().unwrap(), "1536 calls");
    let in_flight = 31.0 + 16.0 * 2.0 + 32.0;
    await_load(&sidecar, in_flight, 1536.0 - in_flight);
    // Code is left out, since a debug build has much more. A release build's takes the other quarter.
    let (data, threads) = (sidecar.usage("VmHWM") - sidecar.usage("RssFile"), sidecar.usage("Threads"));
    println!("with every limit reached: {data} KiB of data at the peak, {threads} threads");
    assert!(data < 96 << 10 && threads < 400, "{data} KiB, {threads} threads");
}

#[test]
fn removals_that_take_for_ever_leave_threads_for_everything_else() {
    let ceph = Ceph::private("");
    let (sidecar, image) = (Sidecar::launch("--default-timeout 1h"), ceph.image("layering"));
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
    let (ceph, sidecar) = (Ceph::shared(), Sidecar::launch(""));
    let (image, monitors) = (ceph.image("layering"), vec![format!("127.0.0.1:{}", closed_port())]);
    let failures = flood(
        &sidecar,
        (0..20).map(|n| Cluster { monitors: monitors.clone(), user: format!("u{n}"), key: WRONG_KEY.into() }),
    );
    assert_overloaded(failures.recv().unwrap(), "these monitors");
    sidecar.info(&image, Some(ceph.cluster())).unwrap();
}

#[test]
fn large_messages_and_surplus_clients_are_refused_with_a_reason() {
    let (ceph, sidecar) = (Ceph::shared(), Sidecar::start(Ceph::shared(), ""));
    let image = ceph.image("layering");
    let failure = sidecar.info(&format!("kube/{}", "x".repeat(17 << 10)), None).unwrap_err();
    assert_eq!((failure.code, &*failure.reason), (Code::ResourceExhausted, "MESSAGE_TOO_LARGE"));

    let path = sidecar.endpoint.trim_start_matches("unix://");
    let idle: Vec<_> = (0..256).map(|_| std::os::unix::net::UnixStream::connect(path).unwrap()).collect();
    assert_overloaded(wait_for("a refusal", || sidecar.info(&image, None).err()), "256 clients");
    drop(idle);
    wait_until("a free place", || sidecar.info(&image, None).is_ok());
}
