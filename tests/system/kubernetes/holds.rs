//! `serve --hold-deletes`, `hand-back`, and `undelete` of what is held.

use super::csi_cluster::*;
use crate::harness::*;

on_both!(
    a_deleted_namespace_comes_back,
    a_hold_ends_after_its_period_and_leaves_nothing,
    nobody_is_locked_in,
    no_deadline_from_a_backup_ends_a_volume_that_has_been_back,
    no_hold_ends_an_image_that_another_volume_has,
    a_claim_that_comes_back_in_the_last_moment_keeps_its_volume
);

const HELD: &str = "rbd-sidecar/held";

fn provisioner_of(cluster: &CsiCluster, volume: &Provisioned) -> Value {
    cluster.pv(&volume.volume)["metadata"]["annotations"][PROVISIONED_BY].take()
}

fn await_provisioner(cluster: &CsiCluster, volume: &Provisioned, name: &str) {
    wait_until(&format!("{} to be with {name}", volume.volume), || provisioner_of(cluster, volume) == name);
}

fn hold_of(cluster: &CsiCluster, volume: &Provisioned) -> Value {
    serde_json::from_str(
        cluster.pv(&volume.volume)["metadata"]["annotations"]["rbd-sidecar/hold"].as_str().unwrap_or("null"),
    )
    .unwrap()
}

fn await_stamp(cluster: &CsiCluster, volume: &Provisioned) -> jiff::Timestamp {
    wait_for("the deadline", || hold_of(cluster, volume)["until"].as_str()?.parse().ok())
}

fn held<const N: usize>(cluster: &CsiCluster, names: [&str; N]) -> [Provisioned; N] {
    let volumes = names.map(|name| cluster.provision(name));
    volumes.iter().for_each(|volume| await_provisioner(cluster, volume, HELD));
    volumes
}

fn a_deleted_namespace_comes_back(cluster: &mut CsiCluster) {
    let sidecar = cluster.serve("--hold-deletes");
    let names = ["data-db-0", "data-db-1", "files"];
    let volumes = held(cluster, names);
    cluster.kube.patch(
        &cluster.claim_path("files"),
        json!({"metadata": {"annotations": {"rbd-sidecar/autogrow-limit": "5Gi"}}}),
    );
    // This one's PV goes first, and only waits.
    cluster.kube.delete(&format!("persistentvolumes/{}", volumes[2].volume));
    cluster.kube.delete("namespaces/shop");
    wait_until("the namespace to go", || cluster.kube.get("namespaces/shop").is_null());
    for volume in &volumes {
        assert!(
            await_stamp(cluster, volume) > jiff::Timestamp::now() + jiff::SignedDuration::from_hours(167)
        );
        cluster.await_event(
            &volume.volume,
            "VolumeHeld",
            "the sidecar of namespace rbd-sidecar holds it until",
        );
    }
    cluster.play_provisioner();
    wait_until("the metric", || sidecar.metric("held_bytes") == 3.0 * 2_f64.powi(30));
    assert_eq!(
        cluster.report(0, "status")["waste"],
        json!({"held-volume": {"count": 3, "allocated_bytes": 12 * MIB}})
    );
    let listed = cluster.report(0, "undelete --list -n shop -l app~in~(db,web)");
    assert_eq!(
        rows(&listed["claims"], &["claim", "state", "allocated_bytes"]),
        names.map(|name| format!("shop/{name} held {}", 4 * MIB))
    );

    cluster.run("undelete -n shop pvc/files").fails(5, "namespace shop does not exist");
    cluster.kube.create("namespaces", json!({"metadata": {"name": "shop"}}));
    let plan = cluster.report(0, "undelete -n shop statefulset/db --dry-run");
    assert_eq!(
        rows(&plan["claims"], &["claim", "outcome"]),
        ["shop/data-db-0 ready", "shop/data-db-1 ready"]
    );
    assert!(
        plan["claims"][0]["namespace_create_time"].as_str() > plan["claims"][0]["delete_time"].as_str(),
        "{plan}"
    );
    cluster.run("undelete -n shop --all").fails(5, "another tenant's");
    assert!(cluster.claim("data-db-0").is_null());

    assert_eq!(rows(&cluster.report(0, "undelete -n shop --all --yes")["claims"], &["outcome"]), ["back"; 3]);
    for (name, volume) in names.iter().zip(&volumes) {
        let (claim, now) = (cluster.claim(name), cluster.pv(&volume.volume));
        assert_eq!(
            json!([claim["spec"]["volumeName"], claim["status"]["phase"], claim["metadata"]["labels"]]),
            json!([volume.volume, "Bound", {"app": "db"}])
        );
        assert_eq!(
            json!([now["spec"]["persistentVolumeReclaimPolicy"], now["metadata"]["deletionTimestamp"]]),
            json!(["Delete", null])
        );
        cluster.ceph.assert_holds(&volume.image, &volume.data);
        await_provisioner(cluster, volume, HELD);
        wait_until("the deadline to go", || hold_of(cluster, volume)["until"].is_null());
    }
    assert_eq!(cluster.claim("files")["metadata"]["annotations"]["rbd-sidecar/autogrow-limit"], "5Gi");
    cluster.report(0, "audit");
}

fn a_hold_ends_after_its_period_and_leaves_nothing(cluster: &mut CsiCluster) {
    let sidecar = cluster.serve("--hold-deletes --trash-period 5s");
    let [plain, rolled_back, kept] = held(cluster, ["plain", "rolled-back", "kept"]);
    for command in ["create", "rollback"] {
        cluster.run(format!("snapshot {command} -n shop pvc/rolled-back mine")).ok();
    }
    drop(sidecar);
    // Neither a shorter period nor a clock that is ahead shortens a hold.
    let _sidecar = cluster.serve(&format!("--hold-deletes --trash-period 1s {}", wrong_clock("+8d")));
    cluster.patch_pv(&kept.volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    await_provisioner(cluster, &kept, DRIVER);

    let deleted = std::time::Instant::now();
    ["plain", "rolled-back", "kept"].iter().for_each(|name| cluster.kube.delete(&cluster.claim_path(name)));
    cluster.await_gone(&plain.volume);
    assert!(deleted.elapsed().as_secs() >= 5);
    wait_until("ceph-csi to finish", || !cluster.has_trace_of(&plain.image));
    let writes = cluster.kube.writes_by("sidecar");
    assert_eq!(writes.iter().filter(|write| write.ends_with(&plain.volume)).count(), 3, "{writes:?}");

    cluster.await_event(&rolled_back.volume, "HoldFailed", "it has snapshots mine");
    assert_eq!(
        (provisioner_of(cluster, &rolled_back), cluster.ceph.snapshots(&rolled_back.image).len()),
        (HELD.into(), 2)
    );
    assert_has(cluster.run("snapshot list -n shop pvc/rolled-back").ok(), "mine");
    cluster.run("snapshot delete -n shop pvc/rolled-back mine").ok();
    cluster.await_gone(&rolled_back.volume);
    wait_until("ceph-csi to finish", || !cluster.has_trace_of(&rolled_back.image));
    cluster.ceph.assert_holds(&kept.image, &kept.data);
}

fn no_hold_ends_an_image_that_another_volume_has(cluster: &mut CsiCluster) {
    let _sidecar = cluster.serve("--hold-deletes --trash-period 1s");
    let [volume] = held(cluster, ["data"]);
    let (mut rescue, claim) = cluster.objects("rescue");
    rescue["spec"]["rbd"].take();
    rescue["spec"]["csi"] = cluster.pv(&volume.volume)["spec"]["csi"].take();
    cluster.bind(rescue, claim);
    cluster.delete_claim("data");
    cluster.await_event(&volume.volume, "HoldFailed", "points at the same image");
    assert_has(cluster.run("hand-back --delete-waiting").stdout, "points at the same image");
    cluster.play_provisioner();
    cluster.ceph.assert_holds(&volume.image, &volume.data);
}

fn a_claim_that_comes_back_in_the_last_moment_keeps_its_volume(cluster: &mut CsiCluster) {
    let mut sidecar = cluster.serve("--hold-deletes --trash-period 1s RBD_SIDECAR_TEST_FAULT=handing-back");
    let [volume] = held(cluster, ["data"]);
    cluster.delete_claim("data");
    sidecar.await_hold();
    cluster.run("undelete -n shop pvc/data").ok();
    sidecar.release_hold();
    wait_until("the deadline to go", || hold_of(cluster, &volume)["until"].is_null());
    cluster.play_provisioner();
    assert_eq!(provisioner_of(cluster, &volume), HELD);
    cluster.ceph.assert_holds(&volume.image, &volume.data);
}

fn nobody_is_locked_in(cluster: &mut CsiCluster) {
    cluster.run("serve --hold-deletes --trash-period 0s").fails(2, "at least 1s");
    let first = cluster.provision("first");
    cluster.serve("--hold-deletes --dry-run").await_log("would change its hold");
    assert_eq!(cluster.kube.writes_by("sidecar"), [""; 0]);

    let sidecar = cluster.serve("--hold-deletes");
    let [waiting, ended] = held(cluster, ["waiting", "ended"]);
    for path in ["namespaces/shop", "/apis/storage.k8s.io/v1/storageclasses/csi"] {
        for (value, provisioner) in [(json!("false"), DRIVER), (Value::Null, HELD)] {
            cluster
                .kube
                .patch(path, json!({"metadata": {"annotations": {"rbd-sidecar/hold-deletes": value}}}));
            [&first, &waiting, &ended]
                .iter()
                .for_each(|volume| await_provisioner(cluster, volume, provisioner));
        }
    }
    ["waiting", "ended"].iter().for_each(|name| cluster.delete_claim(name));
    await_stamp(cluster, &waiting);
    await_stamp(cluster, &ended);
    cluster.report(0, "cleanup --apply --min-age 0s");
    assert_eq!(provisioner_of(cluster, &ended), HELD);
    cluster.report(0, format!("cleanup --apply pv/{}", ended.volume));
    cluster.await_gone(&ended.volume);

    drop(sidecar);
    let _without_the_flag = cluster.serve("--watch-claims");
    cluster.kube.delete("namespaces/rbd-sidecar/configmaps?labelSelector=rbd-sidecar/record=holder");
    assert_eq!(rows(&cluster.report(8, "audit")["findings"], &["kind"]), ["hold-unserved"; 2]);
    let hand_back = |flags: &str| {
        rows(&cluster.report(0, format!("hand-back {flags}"))["volumes"], &["claim", "outcome"])
    };
    assert_eq!(hand_back("--delete-waiting --dry-run"), ["shop/first ready", "shop/waiting ready"]);
    assert_eq!(hand_back(""), ["shop/first handed-back", "shop/waiting still-held"]);
    assert_eq!((provisioner_of(cluster, &first), hold_of(cluster, &first)), (DRIVER.into(), Value::Null));
    cluster.ceph.assert_holds(&waiting.image, &waiting.data);
    assert_eq!(hand_back("--delete-waiting"), ["shop/waiting handed-back"]);
    cluster.await_gone(&waiting.volume);
}

fn no_deadline_from_a_backup_ends_a_volume_that_has_been_back(cluster: &mut CsiCluster) {
    let sidecar = cluster.serve("--hold-deletes --trash-period 8s");
    let [volume] = held(cluster, ["data"]);
    cluster.delete_claim("data");
    let old_deadline = await_stamp(cluster, &volume);
    let backup = cluster.pv(&volume.volume);
    drop(sidecar);
    cluster.run("undelete -n shop pvc/data").ok();

    cluster.delete_claim("data");
    cluster.patch_pv(&volume.volume, json!({"metadata": {"annotations": backup["metadata"]["annotations"]}, "spec": {"claimRef": backup["spec"]["claimRef"]}}));
    wait_until("the old deadline", || jiff::Timestamp::now() > old_deadline);
    let _sidecar = cluster.serve("--hold-deletes");
    wait_until("a new deadline", || {
        await_stamp(cluster, &volume) > old_deadline + jiff::SignedDuration::from_hours(167)
    });
    cluster.play_provisioner();
    cluster.ceph.assert_holds(&volume.image, &volume.data);
}
