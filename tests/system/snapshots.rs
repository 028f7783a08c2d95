//! Creating, listing and deleting snapshots.

use crate::harness::*;

#[test]
fn a_snapshot_keeps_the_data_of_an_image_that_is_being_written() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    for features in ["layering", WITH_OBJECT_MAP] {
        let (image, mut before) = ceph.import("kube", 1, features);
        let mut writer = ceph.open(&image);
        writer.write();
        wait_until("the first write", || ceph.export(&image) != before);
        before = ceph.export(&image);
        let created = sidecar.cli(format!("snapshot create {image}@before~upgrade -o json")).json();
        writer.write();
        let written = writer.close();
        assert!(ceph.export(&format!("{image}@before~upgrade")) == before);
        ceph.assert_holds(&image, &written);

        let witness = &ceph.attempt(format!("rbd snap ls {image} --format json")).json()[0];
        let taken: jiff::Timestamp = created["snapshot"]["create_time"].as_str().unwrap().parse().unwrap();
        let local = taken.to_zoned(jiff::tz::TimeZone::system());
        assert_eq!(local.strftime("%a %b %e %T %Y").to_string(), witness["timestamp"]);
        let snapshot = json!({
            "name": "before upgrade", "id": witness["id"], "size_bytes": MIB, "create_time": taken,
            "protected": false, "rollback_unfinished": false, "safety": false, "expire_time": null,
        });
        let image_id = &ceph.info(&image)["id"];
        assert_eq!(created, json!({"snapshot": snapshot, "created": true, "image_id": image_id}));
        let listed = sidecar.cli(format!("snapshot list {image} -o json")).json();
        assert_eq!(listed, json!({"snapshots": [snapshot], "image_id": image_id}));
        assert_has(
            sidecar.cli(format!("snapshot create {image}@before~upgrade")).ok(),
            "No new snapshot was taken",
        );

        sidecar.cli(format!("delete {image}")).fails(5, "IMAGE_HAS_SNAPSHOTS");
        sidecar.cli(format!("snapshot delete {image}@before~upgrade")).ok();
        assert_eq!(ceph.snapshots(&image), [""; 0]);
        sidecar.cli(format!("delete {image}")).ok();
    }
    assert_eq!(sidecar.metric(r#"operations_total{operation="create_snapshot",outcome="OK"}"#), 4.0);
    assert_has(sidecar.await_log("delete_snapshot"), "@before upgrade");
}

#[test]
fn the_wrong_snapshot_is_never_touched() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "--allow-pool kube");
    let read_only = Sidecar::start(ceph, "--read-only");
    let image = ceph.image("layering");
    ceph.run(format!("rbd snap create {image}@s"));
    let elsewhere = format!("kube/{}", unique());
    ceph.run(format!("rbd create {elsewhere} --size 1 --data-pool data"));
    ceph.run(format!("rbd snap create {elsewhere}@s"));
    for verb in ["snapshot delete", "snapshot rollback", "clone"] {
        let line = |rest: &str| format!("{verb} {rest} {}", if verb == "clone" { "kube/never" } else { "" });
        for (rest, code, reason) in [
            (format!("{image}@absent"), 3, "SNAPSHOT_NOT_FOUND"),
            (format!("{image}-absent@s"), 3, "IMAGE_NOT_FOUND"),
            ("kube/absent/a@s".into(), 5, "NAMESPACE_NOT_FOUND"),
            (format!("{image}@s --expected-id 123"), 5, "IMAGE_ID_MISMATCH"),
            (format!("{image}@s --expected-snapshot-id 0"), 5, "SNAPSHOT_ID_MISMATCH"),
            (format!("{image}@s --expected-id ''"), 2, "is empty"),
            (format!("{image}@"), 2, "is empty"),
            (image.clone(), 2, "name the snapshot too"),
            ("data/a@s".into(), 6, "POOL_NOT_ALLOWED"),
            (format!("{elsewhere}@s"), 6, "POOL_NOT_ALLOWED"),
        ] {
            sidecar.cli(line(&rest)).fails(code, reason);
        }
        read_only.cli(line(&format!("{image}@s"))).fails(6, "READ_ONLY");
    }
    sidecar.cli(format!("snapshot create {image}@t --expected-id 123")).fails(5, "IMAGE_ID_MISMATCH");
    read_only.cli(format!("snapshot create {image}@t")).fails(6, "READ_ONLY");
    read_only.cli("purge kube").fails(6, "READ_ONLY");
    assert_has(read_only.cli(format!("snapshot list {image}")).ok(), "NAME  ID");
    assert_has(sidecar.cli(format!("snapshot delete {image}@absent --allow-missing")).ok(), "does not exist");
    sidecar.cli(format!("snapshot delete {image}-absent@s --allow-missing")).fails(3, "IMAGE_NOT_FOUND");

    ceph.run(format!("rbd snap protect {image}@s"));
    sidecar.cli(format!("snapshot delete {image}@s")).fails(5, "SNAPSHOT_PROTECTED");
    assert!(
        ceph.snapshots(&image) == ["s"] && ceph.snapshots(&elsewhere) == ["s"] && !ceph.exists("kube/never")
    );
    sidecar.cli(format!("snapshot delete {image}@s --force")).ok();
    assert_eq!(ceph.snapshots(&image), [""; 0]);
}

#[test]
fn a_snapshot_that_an_interrupted_delete_has_hidden_is_cleared_and_blocks_nothing() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let pool = ceph.namespace();
    let mut outsider = Outsider::start(ceph, &pool);
    for last_command in ["snapshot delete #@s", "delete #"] {
        let (image, _) = ceph.import(&pool, 1, "layering");
        let created = sidecar.cli(format!("snapshot create {image}@s -o json")).json();
        let id = created["image_id"].as_str().unwrap();
        outsider.run(format!("hide-snapshot {id} {}", created["snapshot"]["id"]));
        assert_eq!(ceph.snapshots(&image).len(), 1);
        sidecar.cli(format!("snapshot delete {image}@other")).fails(3, "SNAPSHOT_NOT_FOUND");
        sidecar.cli(last_command.replace('#', &image)).ok();
        assert!(!ceph.exists(&image) || ceph.snapshots(&image).is_empty());
    }
}

#[test]
fn a_format_1_image_has_snapshots_but_no_rollback() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = format!("kube/{}", unique());
    let mut create = ceph.command(format!("rbd create {image} --size 8 --image-format 1"));
    Run::of(create.env("RBD_FORCE_ALLOW_V1", "1")).ok();
    ceph.fill(&image);
    sidecar.cli(format!("snapshot create {image}@s")).ok();
    assert_eq!(
        sidecar.cli(format!("snapshot list {image} -o json")).json()["snapshots"][0]["create_time"],
        json!(null)
    );
    assert_eq!(sidecar.cli(format!("usage {image} -o json")).json()["size_bytes"], 8 * MIB);
    sidecar.cli(format!("snapshot rollback {image}@s")).fails(5, "UNSUPPORTED");
    sidecar.cli(format!("clone {image}@s {image}-copy")).fails(5, "LAYERING_REQUIRED");
    sidecar.cli(format!("snapshot delete {image}@s")).ok();
    sidecar.cli(format!("delete {image}")).ok();
}
