//! Past a limit the answer is RESOURCE_EXHAUSTED, and a sick cluster delays only its own calls.

use rbd_sidecar::v1::*;
use tonic::Code;

use crate::harness::*;

/// Starts the calls, a third of them deletes, and returns the failures as they come.
fn flood(sidecar: &Sidecar, clusters: impl Iterator<Item = Cluster>) -> std::sync::mpsc::Receiver<Failure> {
    let (client, (failures, received)) = (sidecar.client(), std::sync::mpsc::channel());
    block_on(async {
        for (n, cluster) in clusters.enumerate() {
            let (mut client, failures) = (client.clone(), failures.clone());
            let request = ResizeImageRequest {
                image: reference(&format!("kube/{:->250}", unique())),
                size_bytes: GIB,
                cluster: Some(cluster),
                ..Default::default()
            };
            let removal = DeleteImageRequest {
                image: request.image.clone(),
                cluster: request.cluster.clone(),
                ..Default::default()
            };
            tokio::spawn(async move {
                let result = if n % 3 == 0 {
                    client.delete_image(removal).await.map(drop)
                } else {
                    client.resize_image(request).await.map(drop)
                };
                failures.send(result.unwrap_err().into())
            });
        }
    });
    received
}

#[track_caller]
fn assert_overloaded(failure: Failure, part: &str) {
    assert_eq!((failure.code, &*failure.reason), (Code::ResourceExhausted, "OVERLOADED"), "{failure:?}");
    assert_has(failure.message, part);
}

#[test]
fn a_hung_cluster_fills_only_its_own_share_and_all_shares_fit_in_memory() {
    let (hung, healthy) = (Ceph::private(""), Ceph::shared());
    let (sidecar, image) =
        (Sidecar::launch("--ceph-timeout 5m --default-timeout 5m"), healthy.image("layering"));
    // Each spelling of the monitors is a connection of its own.
    let closed = closed_port();
    let spelling = |n: usize| Cluster {
        monitors: vec![hung.monitor.clone(), format!("127.0.1.{n}:{closed}")],
        ..hung.cluster()
    };
    let await_in_flight =
        |count: f64| wait_until("the threads to fill", || sidecar.metric("operations_in_flight") == count);
    let await_queued =
        |count: f64| wait_until("the queue to fill", || sidecar.metric("operations_queued") == count);
    hung.lab.run("signal osd STOP");

    assert_overloaded(flood(&sidecar, (0..513).map(|_| spelling(1))).recv().unwrap(), "512 calls");
    await_in_flight(24.0);
    await_queued(488.0);
    assert_eq!(sidecar.info(&image, Some(healthy.cluster())).unwrap().size_bytes, GIB);

    for n in 2..=16 {
        flood(&sidecar, (0..24).map(|_| spelling(n)));
        await_in_flight(24.0 * f64::from(u8::try_from(n).unwrap()));
    }
    assert_overloaded(sidecar.info(&image, Some(healthy.cluster())).unwrap_err(), "16 Ceph connections");
    assert_overloaded(
        flood(&sidecar, (0..2048 - 512 - 15 * 24 + 1).map(|n| spelling(2 + n % 15))).recv().unwrap(),
        "2048 calls",
    );
    await_queued(2048.0 - 16.0 * 24.0);
    let (memory, threads) = (sidecar.usage("VmHWM"), sidecar.usage("Threads"));
    println!("with every limit reached: {memory} KiB at the peak, {threads} threads");
    assert!(memory < 128 << 10 && threads < 800, "{memory} KiB, {threads} threads");

    hung.lab.run("signal osd CONT");
    await_in_flight(0.0);
    await_queued(0.0);
    sidecar.info(&image, Some(healthy.cluster())).unwrap();
}

#[test]
fn removals_that_take_for_ever_leave_threads_for_everything_else() {
    let ceph = Ceph::private("");
    let (sidecar, image) = (Sidecar::start(&ceph, ""), ceph.image("layering"));
    let deletes = std::array::from_fn::<_, 10, _>(|n| {
        sidecar.cli(format!("create kube/{n} -s 1Ti")).ok();
        n
    });
    let deletes = deletes.map(|n| sidecar.background(format!("delete kube/{n} --timeout 1h")));
    wait_until("the removals", || {
        (sidecar.metric("operations_in_flight"), sidecar.metric("operations_queued")) == (8.0, 2.0)
    });
    sidecar.cli(format!("resize {image} -s 2Gi")).ok();
    assert_eq!(sidecar.info(&image, None).unwrap().size_bytes, 2 * GIB);
    assert!(!deletes.iter().any(|delete| delete.is_finished()));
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
