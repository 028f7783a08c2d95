//! Each fault gives a specific error, and the same process then recovers.

use std::time::{Duration, Instant};

use crate::harness::*;

const QUICK: &str = "--ceph-timeout 2s --lock-lease 2s";

#[track_caller]
fn assert_recovers(sidecar: &Sidecar, ceph: &Ceph, image: &str, gib: i64) {
    wait_until("recovery", || sidecar.cli(format!("resize {image} -s {gib}Gi")).code == 0);
    assert_eq!(ceph.size(image), gib * GIB);
}

#[test]
fn unreachable_monitors_are_waited_for_from_the_start() {
    let ceph = Ceph::private("");
    let image = ceph.image("layering");
    ceph.lab.run("kill mon-0");
    let sidecar = Sidecar::start(&ceph, QUICK);
    assert_has(sidecar.await_log("waiting for Ceph"), &ceph.monitor);
    wait_until("/readyz to say why", || sidecar.http("/readyz").1.contains("cannot reach monitors"));
    assert_eq!((sidecar.http("/readyz").0, sidecar.http("/livez").0), (503, 200));
    assert_has(sidecar.cli(format!("info {image}")).fails(7, "CLUSTER_UNREACHABLE"), &ceph.monitor);
    assert!(sidecar.metric("retries_total{reason=\"CLUSTER_UNREACHABLE\"}") >= 2.0);
    sidecar.cli(format!("info {image} --timeout 1s")).fails(7, "monitors");

    ceph.lab.run("start mon-0");
    sidecar.await_ready();
    assert_recovers(&sidecar, &ceph, &image, 2);
}

#[test]
fn one_dead_monitor_of_three_is_no_error() {
    let ceph = Ceph::private("LAB_MONITORS=3");
    let warm = Sidecar::start(&ceph, "");
    let image = ceph.image("layering");
    warm.await_ready();
    ceph.lab.run("kill mon-0");
    warm.cli(format!("resize {image} -s 2Gi")).ok();
    wait_until("a new quorum", || ceph.attempt("ceph quorum_status").json()["quorum"] == json!([1, 2]));
    Sidecar::start(&ceph, "").cli(format!("resize {image} -s 3Gi")).ok();
    assert_eq!(ceph.size(&image), 3 * GIB);

    let monitors = [0, 2, 4].map(|offset| format!("127.0.0.1:{}", ceph.lab.port + offset)).into();
    let wrong = rbd_sidecar::v1::Cluster { monitors, user: "kube".into(), key: WRONG_KEY.into() };
    assert_eq!(warm.info(&image, Some(wrong)).unwrap_err().reason, "CEPH_AUTH_FAILED");
}

#[test]
fn a_stopped_osd_times_out_and_is_retried_within_the_deadline() {
    let ceph = Ceph::private("");
    let sidecar = Sidecar::start(&ceph, QUICK);
    let image = ceph.image("layering");
    let retries = || sidecar.metric("retries_total{reason=\"CEPH_TIMEOUT\"}");
    ceph.lab.run("signal osd STOP");
    let calls =
        ["info @", "resize @ -s 2Gi", "create @-new -s 1Gi", "delete @-absent --allow-missing", "list kube"];
    for call in calls.map(|call| sidecar.background(call.replace('@', &image))) {
        call.join().unwrap().fails(7, "CEPH_TIMEOUT");
    }
    assert_eq!(sidecar.http("/livez").0, 200);

    let before = retries();
    let call = sidecar.background(format!("info {image}"));
    wait_until("a retry", || retries() > before);
    ceph.lab.run("signal osd CONT");
    call.join().unwrap().ok();
    assert_recovers(&sidecar, &ceph, &image, 2);
}

#[test]
fn a_full_pool_refuses_growth_but_lets_a_delete_through() {
    let ceph = Ceph::private("");
    let sidecar = Sidecar::start(&ceph, "");
    let image = ceph.image("layering");
    let ballast = ceph.image("layering");
    ceph.run(format!("rbd bench {ballast} --io-type write --io-size 4M --io-total 64M"));
    for threshold in ["nearfull", "backfillfull", "full"] {
        ceph.run(format!("ceph osd set-{threshold}-ratio 0.01"));
    }
    wait_until("the pool to be full", || ceph.run("ceph osd pool ls detail").contains(",full"));
    sidecar.cli(format!("resize {image} -s 2Gi")).fails(7, "POOL_FULL");
    sidecar.cli(format!("create {image}-new -s 1Gi")).fails(7, "POOL_FULL");
    sidecar.cli(format!("info {image}")).ok();
    sidecar.cli(format!("delete {ballast}")).ok();
    assert_recovers(&sidecar, &ceph, &image, 2);
    sidecar.cli(format!("create {image}-new -s 1Gi")).ok();
}

#[test]
fn a_removed_pool_is_named_and_its_successor_is_served() {
    let ceph = Ceph::private("");
    let sidecar = Sidecar::start(&ceph, "");
    sidecar.cli("create data/a -s 1Gi").ok();
    sidecar.cli("create kube/split -s 1Gi --data-pool data").ok();
    ceph.run("ceph osd pool rm data data --yes-i-really-really-mean-it");
    wait_until("the OSD to hear of it", || sidecar.cli("info data/a").code != 0);
    for command in ["info data/a", "delete data/a --allow-missing"] {
        sidecar.cli(command).fails(5, "POOL_NOT_FOUND");
    }
    assert_eq!(sidecar.info("kube/split", None).unwrap().data_pool, "(deleted)");

    ceph.run("ceph osd pool create data 8");
    sidecar.cli("create data/a -s 2Gi").ok();
    assert_eq!(ceph.size("data/a"), 2 * GIB);
}

#[test]
fn a_blocklisted_client_is_replaced_within_the_call() {
    let ceph = Ceph::shared();
    let mut sidecar = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=resizing --lock-lease 2s");
    let image = ceph.image("layering");
    let resize = sidecar.background(format!("resize {image} -s 2Gi"));
    sidecar.await_hold();
    let address = sidecar.info(&image, None).unwrap().watchers[0].address.clone();
    ceph.run(format!("ceph osd blocklist add {address}"));
    wait_until("the OSD to hear of it", || !ceph.run(format!("rbd status {image}")).contains(&address));
    sidecar.release_hold();
    resize.join().unwrap().ok();
    assert_eq!(
        (ceph.size(&image), sidecar.metric("retries_total{reason=\"CLIENT_BLOCKLISTED\"}")),
        (2 * GIB, 1.0)
    );
}

#[test]
fn a_rotated_key_and_mended_caps_are_picked_up() {
    let ceph = Ceph::shared();
    let folder = scratch();
    let user = unique();
    let image = ceph.image("layering");
    let file = folder.path().join("keyring");
    let caps = |pool: &str| format!("client.{user} mon profile~rbd osd profile~rbd~pool={pool}");
    std::fs::write(&file, ceph.run(format!("ceph auth get-or-create {}", caps("kube")))).unwrap();
    let sidecar = Sidecar::launch(&format!(
        "--monitors {} --ceph-user {user} --key-file {} --idle-timeout 1s",
        ceph.monitor,
        file.display()
    ));
    sidecar.cli(format!("info {image}")).ok();

    ceph.run(format!("ceph auth rm client.{user}"));
    let rotated = ceph.run(format!("ceph auth get-or-create {}", caps("data")));
    // Ceph honours a connected client's ticket until it expires.
    wait_until("the connection to close", || !sidecar.has_ceph_client());
    assert_has(sidecar.cli(format!("info {image}")).fails(6, "CEPH_AUTH_FAILED"), &user);
    std::fs::write(&file, rotated).unwrap();
    sidecar.cli(format!("resize {image} -s 2Gi")).fails(6, "CEPH_PERMISSION_DENIED");
    ceph.run(format!("ceph auth caps {}", caps("kube")));
    sidecar.cli(format!("resize {image} -s 2Gi")).ok();
}

#[test]
fn a_write_that_lands_after_its_time_out_is_reported_as_the_calls_own() {
    let ceph = Ceph::private("");
    let mut sidecar = Sidecar::start(&ceph, &format!("{QUICK} RBD_SIDECAR_TEST_FAULT=resizing"));
    let image = ceph.image("layering");
    let resize = sidecar.background(format!("resize {image} -s 2Gi"));
    sidecar.await_hold();
    ceph.lab.run("signal osd STOP");
    sidecar.release_hold();
    wait_until("a retry", || sidecar.metric("retries_total{reason=\"CEPH_TIMEOUT\"}") > 0.0);
    ceph.lab.run("signal osd CONT");
    assert_has(resize.join().unwrap().ok(), "from 1 GiB to 2 GiB");
}

/// librbd has several errnos for a time-out, by the request that it was waiting for.
#[test]
fn an_osd_that_stops_under_any_change_is_reported_as_a_time_out() {
    let ceph = Ceph::private("");
    let mut held = Vec::new();
    let changes = [
        ("resizing", "resize # -s 2Gi"),
        ("snapshotting", "snapshot create #@new"),
        ("removing-snapshot", "snapshot delete #@old"),
        ("rolling-back", "snapshot rollback #@old"),
        ("cloning", "clone #@old #-clone"),
        ("flattening", "clone #@old #-clone --flatten"),
    ];
    for features in ["layering", "layering,exclusive-lock,object-map"] {
        for (step, change) in changes {
            let image = ceph.image(features);
            ceph.run(format!("rbd snap create {image}@old"));
            let sidecar = Sidecar::start(&ceph, &format!("--ceph-timeout 4s RBD_SIDECAR_TEST_FAULT={step}"));
            let call = sidecar.background(format!("{} --timeout 5m", change.replace('#', &image)));
            sidecar.await_hold();
            held.push((format!("{step} with {features}"), sidecar, call));
        }
    }
    ceph.lab.run("signal osd STOP");
    held.iter_mut().for_each(|(_, sidecar, _)| sidecar.release_hold());
    let ended = held.into_iter().map(|(case, _sidecar, call)| (case, call.join().unwrap().stderr));
    let others = Vec::from_iter(ended.filter(|(_, error)| !error.contains("[CEPH_TIMEOUT]")));
    assert!(others.is_empty(), "{others:#?}");
}

#[test]
fn a_lease_that_lapses_in_a_stalled_osd_is_taken_again() {
    let ceph = Ceph::private("");
    let lease = Duration::from_secs(12);
    let flags =
        format!("--lock-lease {}s --ceph-timeout 1m RBD_SIDECAR_TEST_FAULT=before-confirm", lease.as_secs());
    let mut sidecar = Sidecar::start(&ceph, &flags);
    let image = ceph.image("layering");
    let resize = sidecar.background(format!("resize {image} -s 2Gi"));
    sidecar.await_hold();
    ceph.lab.run("signal osd STOP");
    let stopped = Instant::now();
    sidecar.release_hold();
    wait_until("the lease to run out", || stopped.elapsed() > lease);
    ceph.lab.run("signal osd CONT");
    assert_has(resize.join().unwrap().ok(), "from 1 GiB to 2 GiB");
}

#[test]
fn a_time_out_during_a_resize_leaves_the_object_map_valid() {
    let ceph = Ceph::private("");
    let group_of =
        |object: String| ceph.attempt(format!("ceph osd map kube {object} -f json")).json()["pgid"].clone();
    let (image, group) = wait_for("an object map in a placement group of its own", || {
        let image = ceph.image("layering,exclusive-lock,object-map");
        let id = ceph.info(&image)["id"].as_str().unwrap().to_owned();
        let name = image.replace("kube/", "");
        let group = group_of(format!("rbd_object_map.{id}"));
        let others = [
            format!("rbd_header.{id}"),
            format!("rbd_id.{name}"),
            format!("rbd_sidecar_lease.{name}"),
            "rbd_info".into(),
        ];
        others
            .into_iter()
            .all(|object| group_of(object) != group)
            .then(|| (image, group.as_str().unwrap().to_owned()))
    });
    // Handing that group to an OSD that never starts stalls the object map and nothing else.
    for command in [
        "osd set-require-min-compat-client luminous",
        "osd create",
        "osd crush add osd.1 0.00002 root=default",
        "osd in 1",
        &format!("osd pg-upmap {group} 1"),
    ] {
        ceph.run(format!("ceph {command}"));
    }
    let sidecar = Sidecar::start(&ceph, QUICK);
    let stalled = sidecar.cli(format!("resize {image} -s 2Gi"));
    ceph.run(format!("ceph osd rm-pg-upmap {group}"));
    assert_eq!(ceph.info(&image)["flags"], json!([]));
    stalled.fails(7, "CEPH_TIMEOUT");
    assert_recovers(&sidecar, &ceph, &image, 2);
    assert_eq!(ceph.info(&image)["flags"], json!([]));
}
