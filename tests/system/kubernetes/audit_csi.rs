//! What the audit finds in a cluster of ceph-csi's, on objects that are laid out as ceph-csi does.

use super::audit_truth::{assert_report, audit};
use super::csi_cluster::{CONTENTS, install_snapshot_kinds};
use super::static_csi::Csi;
use crate::harness::*;

#[test]
fn ceph_csis_own_volumes_are_checked_in_a_rados_namespace() {
    let (ceph, kube) = (Ceph::private(""), Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off"));
    let csi = Csi::with(&kube, &ceph);
    let (scene, uuid) = (&csi.0, uuid::Uuid::new_v4());
    let (image, rados) =
        (format!("kube/{}/csi-vol-{uuid}", scene.id), format!("rados -p kube -N {}", scene.id));
    ceph.run(format!("rbd create {image} --size 1G --image-feature layering"));
    ceph.run(format!("{rados} setomapval csi.volume.{uuid} csi.volname data"));
    csi.bind("data", |volume, _| {
        volume["spec"]["csi"]["volumeHandle"] = format!("0001-0003-lab-{:016x}-{uuid}", 1).into();
        volume["spec"]["csi"]["volumeAttributes"] =
            json!({"clusterID": "lab", "pool": "kube", "imageName": format!("csi-vol-{uuid}")});
    });
    assert_report(audit(scene, &csi.flag()), 0, &[]);
    ceph.run(format!("{rados} rm csi.volume.{uuid}"));
    assert_report(audit(scene, &csi.flag()), 8, &["journal-missing pv/data"]);
    ceph.run(format!("rbd rm --no-progress {image}"));
    assert_report(audit(scene, &csi.flag()), 8, &["image-missing pv/data"]);
}

/// Returns its image, and its object in the journal.
fn take_snapshot(scene: &Scene, volume: &str) -> (String, String) {
    let uuid = uuid::Uuid::new_v4().to_string();
    let name = format!("csi-snap-{uuid}");
    let object = format!("csi.snap.{uuid}");
    for command in [
        format!("rbd snap create kube/{volume}@{name}"),
        format!("rbd clone --rbd-default-clone-format 2 kube/{volume}@{name} kube/{name}"),
        format!("rbd snap rm kube/{volume}@{name}"),
        format!("rbd snap create kube/{name}@{name}"),
        format!("rados -p kube setomapval {object} csi.imagename {name}"),
    ] {
        scene.ceph.run(command);
    }
    let of_volume = scene.pv(volume)["spec"]["csi"]["volumeHandle"].as_str().unwrap().to_owned();
    let secret = "snapshot.storage.kubernetes.io/deletion-secret";
    scene.kube.create(CONTENTS, json!({
        "apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotContent",
        "metadata": {"name": name, "annotations": {format!("{secret}-name"): "csi", format!("{secret}-namespace"): scene.id}},
        "spec": {"driver": "rbd.csi.ceph.com", "volumeSnapshotRef": {"namespace": scene.id, "name": "nightly"}},
        "status": {"snapshotHandle": format!("{}{uuid}", &of_volume[..of_volume.len() - 36])},
    }));
    (name, object)
}

fn warn(scene: &Scene, object: &Value, kind: &str, reason: &str, message: &str) {
    let metadata = &object["metadata"];
    let about = json!({"kind": kind, "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]});
    let event = json!({"metadata": {"name": unique()}, "involvedObject": about, "type": "Warning", "reason": reason, "message": message});
    scene
        .kube
        .create(&format!("namespaces/{}/events", metadata["namespace"].as_str().unwrap_or("default")), event);
}

#[test]
fn broken_snapshots_stuck_deletes_and_images_that_a_pod_waits_for_are_found() {
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off");
    let csi = Csi::with(&kube, &ceph);
    let scene = &csi.0;
    let check = |code, parts: &[&str]| assert_report(audit(scene, &csi.flag()), code, parts);
    let volume = csi.managed_volume("kube");

    // A list of a kind that is not installed is Forbidden too, for such a user.
    kube.grant("auditor", json!([{"apiGroups": ["", "apps", "batch", "storage.k8s.io"], "resources": ["*"], "verbs": ["get", "list"]}]));
    let limited =
        format!("audit {} --kubeconfig {}", csi.flag(), kube.config_as("auditor", "system:authenticated"));
    wait_until("the audit to pass", || Run::of(&mut Sidecar::command(&limited)).code == 0);
    install_snapshot_kinds(&kube);
    let refused = Run::of(&mut Sidecar::command(&limited));
    assert!(refused.code == 9 && refused.stdout.contains("volumesnapshotcontents"), "{refused:?}");

    let (snapshot, entry) = take_snapshot(scene, &volume);
    check(0, &[]);
    let finding =
        format!("snapshot-missing volumesnapshotcontent/{snapshot} VolumeSnapshot {}/nightly: ", scene.id);
    ceph.run(format!("rbd snap rm kube/{snapshot}@{snapshot}"));
    check(8, &[&format!("{finding}image kube/{snapshot} has lost its snapshot")]);
    ceph.run(format!("rbd rm --no-progress kube/{snapshot}"));
    check(8, &[&format!("{finding}kube/{snapshot}: no such image")]);
    ceph.run(format!("rados -p kube rm {entry}"));
    check(8, &[&format!("{finding}ceph-csi's journal in pool kube has no entry")]);
    kube.delete(&format!("{CONTENTS}/{snapshot}"));

    wait_until("the ServiceAccount", || !kube.get(&scene.path("serviceaccounts/default")).is_null());
    let pod = kube.create(&scene.path("pods"), json!({"metadata": {"name": "db"}, "spec": {
        "nodeName": "new", "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": volume}}],
    }}));
    let writer = ceph.open(&format!("kube/{volume}"));
    check(0, &[]);
    warn(
        scene,
        &pod,
        "Pod",
        "FailedMount",
        "MountVolume.SetUp failed for volume \"settings\": configmap not found",
    );
    check(0, &[]);
    warn(
        scene,
        &pod,
        "Pod",
        "FailedMount",
        &format!("failed for volume {volume:?}: rbd image is still being used"),
    );
    check(8, &["but 127.0.0.1 still has image"]);
    for (node, code, parts) in [("old", 8, &["but old still has image"][..]), ("new", 0, &[])] {
        kube.create("nodes", json!({"metadata": {"name": node}, "status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}));
        check(code, parts);
        kube.delete(&format!("nodes/{node}"));
    }
    writer.close();
    check(0, &[]);
    kube.delete(&scene.path("pods/db"));

    let provisioned = json!({"pv.kubernetes.io/provisioned-by": "rbd.csi.ceph.com"});
    scene.patch_pv(&volume, json!({"metadata": {"annotations": provisioned}, "spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    kube.delete(&scene.claim_path(&volume));
    wait_until("the release", || scene.pv(&volume)["status"]["phase"] == "Released");
    check(0, &[]);
    ceph.run(format!("rbd trash mv kube/{volume}"));
    check(0, &[]);
    kube.patch(
        &format!("persistentvolumes/{volume}/status"),
        json!({"status": {"lastPhaseTransitionTime": "2020-01-01T00:00:00Z"}}),
    );
    check(8, &["see that the provisioner rbd.csi.ceph.com runs"]);
    warn(scene, &scene.pv(&volume), "PersistentVolume", "VolumeFailedDelete", "it has snapshots");
    let set_time = |time: Value| {
        kube.patch(
            &format!("persistentvolumes/{volume}/status"),
            json!({"status": {"lastPhaseTransitionTime": time}}),
        )
    };
    set_time(jiff::Timestamp::now().strftime("%FT%TZ").to_string().into());
    check(0, &[]);
    set_time("2020-01-01T00:00:00Z".into());
    check(
        8,
        &[&format!(
            "deletion-blocked pv/{volume} Released with policy Delete, and ceph-csi has not deleted image kube/{volume}: it has snapshots"
        )],
    );
}
