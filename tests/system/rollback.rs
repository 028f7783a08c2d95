//! Going back to a snapshot.

use std::process::{Command, Stdio};

use crate::harness::*;

/// An image of 8 MiB with the snapshot `s`, since grown to 16 MiB and written over. Returns the snapshot's data too.
fn changed_image(ceph: &Ceph, pool: &str, features: &str) -> (String, Vec<u8>) {
    let (image, data) = ceph.import(pool, 8, features);
    ceph.run(format!("rbd snap create {image}@s"));
    ceph.run(format!("rbd resize --no-progress {image} --size 16"));
    ceph.scribble(&image, 16);
    (image, data)
}

#[track_caller]
fn assert_rolled_back(ceph: &Ceph, image: &str, data: &[u8], size: i64) {
    let mut expected = data.to_vec();
    expected.resize(size.try_into().unwrap(), 0);
    assert!(ceph.export(image) == expected, "{image} does not have the snapshot's data and {size} bytes");
    assert_eq!(ceph.info(image)["flags"], json!([]));
}

#[test]
fn the_data_goes_back_and_the_size_only_on_request() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    for features in ["layering", WITH_OBJECT_MAP] {
        let (image, data) = changed_image(ceph, "kube", features);
        let changed = ceph.export(&image);
        let writer = ceph.open(&image);
        sidecar.cli(format!("snapshot rollback {image}@s")).fails(5, "IMAGE_IN_USE");
        writer.close();
        assert!(ceph.export(&image) == changed);

        assert_has(sidecar.cli(format!("snapshot rollback {image}@s")).ok(), "it is still 16 MiB");
        assert_rolled_back(ceph, &image, &data, 16 * MIB);
        assert_has(
            sidecar.cli(format!("snapshot rollback {image}@s --restore-size")).ok(),
            "now 8 MiB, and was 16 MiB",
        );
        assert_rolled_back(ceph, &image, &data, 8 * MIB);
        ceph.run(format!("rbd resize --no-progress {image} --size 1 --allow-shrink"));
        assert_has(sidecar.cli(format!("snapshot rollback {image}@s")).ok(), "now 8 MiB, and was 1 MiB");
        assert_rolled_back(ceph, &image, &data, 8 * MIB);
    }
}

#[test]
fn a_rollback_that_was_killed_is_finished_at_the_size_from_before_it() {
    let ceph = Ceph::shared();
    let pool = Ceph::shared().namespace();
    let survivor = Sidecar::start(ceph, "");
    let mut outsider = Outsider::start(ceph, &pool);
    for (step, features, size_left) in [("rolling-back", "layering", 16), ("rolled-back", WITH_OBJECT_MAP, 8)]
    {
        let (image, data) = changed_image(ceph, &pool, features);
        let mut doomed = Sidecar::start(ceph, &format!("RBD_SIDECAR_TEST_FAULT={step}"));
        let call = doomed.background(format!("snapshot rollback {image}@s"));
        doomed.await_hold();
        doomed.kill();
        call.join().unwrap().fails(7, "no answer");
        outsider.forget(&doomed);
        assert_eq!(ceph.size(&image), size_left * MIB);
        assert_has(survivor.cli(format!("snapshot list {image}")).ok(), "rollback-unfinished");
        survivor.cli(format!("snapshot delete {image}@s")).fails(5, "ROLLBACK_UNFINISHED");
        survivor.cli(format!("snapshot create {image}@t")).fails(5, "ROLLBACK_UNFINISHED");

        wait_until("the dead sidecar's watch to go", || {
            ceph.run(format!("rbd status {image}")).contains("none")
        });
        assert_has(survivor.cli(format!("snapshot rollback {image}@s")).ok(), "it is still 16 MiB");
        assert_rolled_back(ceph, &image, &data, 16 * MIB);
        survivor.cli(format!("snapshot delete {image}@s")).ok();
    }
}

/// An image of 8 MiB with the empty snapshots `older` and `s`, whose rollback to `s` was killed just after librbd
/// had taken that snapshot's object map.
fn image_with_a_forgetful_map(ceph: &Ceph, sidecar: &Sidecar) -> String {
    let pool = ceph.namespace();
    let folder = scratch();
    let image = format!("{pool}/a");
    ceph.run(format!("rbd create {image} --size 8 --image-feature {WITH_OBJECT_MAP}"));
    ceph.run(format!("rbd snap create {image}@older"));
    let created = sidecar.cli(format!("snapshot create {image}@s -o json")).json();
    ceph.scribble(&image, 8);
    let (id, snapshot) = (created["image_id"].as_str().unwrap(), created["snapshot"]["id"].as_u64().unwrap());
    let rados = format!("rados -p kube -N {}", pool.replace("kube/", ""));
    let map = folder.path().join("map");
    ceph.run(format!("{rados} get rbd_object_map.{id}.{snapshot:016x} {}", map.display()));
    ceph.run(format!("{rados} put rbd_object_map.{id} {}", map.display()));
    let mark = json!({"snapshot_id": snapshot, "size": 8 * MIB});
    ceph.run(format!("{rados} setxattr rbd_header.{id} rbd-sidecar.rollback {mark}"));
    image
}

#[test]
fn the_next_rollback_also_removes_the_objects_that_the_object_map_has_already_forgotten() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    for commands in [&["rollback #@s"][..], &["delete #@s --force", "rollback #@older"]] {
        let image = image_with_a_forgetful_map(ceph, &sidecar);
        for command in commands {
            sidecar.cli(format!("snapshot {}", command.replace('#', &image))).ok();
        }
        ceph.run(format!("rbd feature disable {image} object-map"));
        assert_rolled_back(ceph, &image, &[], 8 * MIB);
    }
}

#[test]
fn a_rollback_whose_snapshot_another_client_deletes_is_not_called_a_success() {
    let ceph = Ceph::shared();
    let mut sidecar = Sidecar::start(Ceph::shared(), "RBD_SIDECAR_TEST_FAULT=rolled-back");
    let (image, _) = changed_image(ceph, "kube", "layering");
    let call = sidecar.background(format!("snapshot rollback {image}@s"));
    sidecar.await_hold();
    ceph.run(format!("rbd snap rm --no-progress {image}@s"));
    sidecar.release_hold();
    assert_has(call.join().unwrap().fails(5, "ROLLBACK_UNFINISHED"), "may be damaged");
    assert_eq!(ceph.size(&image), 16 * MIB);
    sidecar.cli(format!("snapshot create {image}@t")).fails(5, "a snapshot that is now deleted");
}

#[test]
fn a_rollback_that_times_out_is_not_tried_again() {
    let ceph = Ceph::private("");
    let (image, data) = changed_image(&ceph, "kube", "layering");
    let mut sidecar =
        Sidecar::start(&ceph, "--ceph-timeout 2s --lock-lease 4s RBD_SIDECAR_TEST_FAULT=rolling-back");
    let call = sidecar.background(format!("snapshot rollback {image}@s"));
    sidecar.await_hold();
    ceph.lab.run("signal osd STOP");
    sidecar.release_hold();
    call.join().unwrap().fails(7, "repeat the rollback before using it: Ceph did not answer");
    ceph.lab.run("signal osd CONT");
    assert_eq!(sidecar.metric(r#"retries_total{reason="CEPH_TIMEOUT"}"#), 0.0);

    wait_until("the rollback to be repeated", || {
        sidecar.cli(format!("snapshot rollback {image}@s")).code == 0
    });
    assert_rolled_back(&ceph, &image, &data, 16 * MIB);
}

#[test]
fn a_long_rollback_shows_a_bar_holds_up_nothing_else_and_notices_an_intruder() {
    let ceph = Ceph::shared();
    let folder = scratch();
    let mut sidecar = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=rolled-back");
    let (image, _) = changed_image(ceph, "kube", "layering");
    let other = ceph.image("layering");
    let line = format!("{SIDECAR} snapshot rollback {image}@s");
    let screen = folder.path().join("screen");
    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--flush", "--return", "--command", &line]).arg(&screen);
    terminal.env("TERM", "xterm").env("RBD_SIDECAR_ENDPOINT", &sidecar.endpoint);
    let mut terminal = Owned(terminal.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    let shown = || String::from_utf8_lossy(&std::fs::read(&screen).unwrap_or_default()).into_owned();
    sidecar.await_hold();
    wait_until("the bar", || {
        shown().split_once("Rolling back █").is_some_and(|(_, rest)| rest.contains('%'))
    });

    for command in
        ["snapshot create #@s", "clone #@s #-copy --flatten", "usage #", "delete #-copy", "resize # -s 2Gi"]
    {
        sidecar.cli(command.replace('#', &other)).ok();
    }
    sidecar.cli(format!("info {image}")).ok();

    let _intruder = ceph.open(&image);
    wait_until("the intruder's watch", || {
        ceph.run(format!("rbd status {image}")).matches("watcher=").count() == 2
    });
    sidecar.release_hold();
    assert_eq!(terminal.0.wait().unwrap().code(), Some(5));
    assert_has(shown(), "opened during the rollback");
    assert_has(shown(), "ROLLBACK_UNFINISHED");
    assert_eq!(ceph.size(&image), 16 * MIB);
}
