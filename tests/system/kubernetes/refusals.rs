//! What the watcher leaves alone.

use crate::harness::*;

#[test]
fn other_kinds_of_volume_and_other_classes_get_no_write() {
    let scene = Scene::new(Kube::without_expander());
    let other_class = Scene::new(Kube::without_expander());
    let _watcher = scene.watcher("RBD_SIDECAR_TEST_WAITS=quick=0s");
    let provisioned_by_csi = json!({"driver": "rbd.csi.ceph.com", "volumeHandle": "0001-x", "volumeAttributes": {"pool": "kube", "imageName": "a", "clusterID": "c"}});
    let cephfs = json!({"driver": "cephfs.csi.ceph.com", "volumeHandle": "a", "volumeAttributes": {"staticVolume": "true"}});
    let migrated = json!({"monitors": [""], "pool": "kube", "image": unique()});
    for (kind, source) in [
        ("hostPath", json!({"path": "/absent"})),
        ("csi", provisioned_by_csi),
        ("csi", cephfs),
        ("rbd", migrated),
    ] {
        let name = scene.volume_with(|volume, _| {
            volume["spec"]["rbd"].take();
            volume["spec"][kind] = source;
        });
        scene.request(&name, "2Gi");
    }
    let unlisted = other_class.volume();
    other_class.request(&unlisted, "2Gi");

    let sentinel = scene.let_watcher_catch_up();
    let (about_sentinel, rest): (Vec<_>, Vec<_>) =
        scene.kube.writes_by(&scene.id).into_iter().partition(|write| write.ends_with(&sentinel));
    assert!(
        about_sentinel.len() == 3
            && rest.len() <= 2
            && rest.iter().all(|write| write.starts_with("create events")),
        "{about_sentinel:?} {rest:?}"
    );
    other_class.assert_untouched(&unlisted);
}

#[test]
fn an_oversized_claim_waits_for_a_class_that_allows_expansion() {
    let scene = Scene::new(Kube::without_expander());
    scene.kube.delete(&scene.class_path());
    let _watcher = scene.watcher("");
    let name = scene.volume_with(|_, claim| {
        claim["spec"]["resources"]["requests"]["storage"] = "2Gi".into();
    });
    scene.await_event(&name, "VolumeResizeRefused", "does not exist");
    scene.class(|class| class["allowVolumeExpansion"] = false.into());
    scene.await_event(&name, "VolumeResizeRefused", "forbids expansion");
    scene.assert_untouched(&name);
    scene.kube.patch(&scene.class_path(), json!({"allowVolumeExpansion": true}));
    scene.await_grown(&name, "2Gi", 2 * GIB);
}

#[test]
fn a_claim_cannot_grow_a_volume_that_is_not_its_own() {
    // With no controller manager, nothing corrects the forged binding.
    let kube = Kube::private(Kube::DEFAULT, "LAB_KCM=off");
    let scene = Scene::new(&kube);
    let name = scene.ceph.image("layering").replace("kube/", "");
    let (mut volume, mut claim) = scene.objects(&name);
    volume["spec"]["claimRef"] = json!({"namespace": scene.id, "name": name, "uid": "an-earlier-claim"});
    claim["spec"]["resources"]["requests"]["storage"] = "2Gi".into();
    kube.create("persistentvolumes", volume);
    let uid = kube.create(&scene.path("persistentvolumeclaims"), claim)["metadata"]["uid"].clone();
    scene.patch_status(&name, json!({"phase": "Bound", "capacity": {"storage": "1Gi"}}));

    let _watcher = scene.watcher("");
    scene.await_event(&name, "VolumeResizeRefused", "claimRef is not this claim");
    scene.assert_untouched(&name);
    scene.patch_pv(&name, json!({"spec": {"claimRef": {"uid": uid}}}));
    scene.await_grown(&name, "2Gi", 2 * GIB);
}

#[test]
fn an_image_with_two_bound_volumes_is_refused_however_the_monitors_are_spelled() {
    let scene = Scene::new(Kube::shared());
    let _watcher = scene.watcher("");
    let name = scene.volume();
    let twin = scene.volume_with(|volume, _| {
        volume["spec"]["rbd"]["image"] = name.clone().into();
        volume["spec"]["rbd"]["monitors"] = json!([format!("localhost:{}", scene.ceph.lab.port + 1)]);
    });
    scene.request(&name, "2Gi");
    scene.await_event(&name, "VolumeResizeRefused", &twin);
    scene.assert_untouched(&name);
    scene.unbind(&twin);
    scene.await_grown(&name, "2Gi", 2 * GIB);
}

#[test]
fn the_same_name_in_another_cluster_is_another_image() {
    let other = Ceph::private("");
    let scene = Scene::new(Kube::shared());
    let elsewhere = Scene::with(Kube::shared(), &other, |_| {});
    let _watcher = scene.watcher("");
    let name = scene.volume();
    other.run(format!("rbd create kube/{name} --size 1G"));
    let namesake = elsewhere.volume_with(|volume, _| volume["spec"]["rbd"]["image"] = name.clone().into());
    scene.request(&name, "2Gi");
    scene.await_grown(&name, "2Gi", 2 * GIB);
    elsewhere.assert_untouched(&namesake);
}

#[test]
fn a_pool_that_is_not_allowed_is_not_grown() {
    let scene = Scene::new(Kube::shared());
    let _watcher = scene.watcher("--allow-pool data");
    let name = scene.volume();
    scene.request(&name, "2Gi");
    scene.await_event(&name, "VolumeResizeFailed", "POOL_NOT_ALLOWED");
    scene.assert_untouched(&name);
}

/// The procedure in docs/expansion.md, with a provisioner waiting to delete the volume.
#[test]
fn a_mistyped_size_is_refused_and_can_be_taken_back() {
    let scene = Scene::new(Kube::shared());
    let _sidecar = scene.watcher("--provisioner ceph.com/rbd");
    let name = scene.volume_with(|volume, _| {
        volume["metadata"]["annotations"] = json!({"pv.kubernetes.io/provisioned-by": "ceph.com/rbd"});
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    });
    let data = scene.ceph.fill(&format!("kube/{name}"));
    scene.request(&name, "200Ti");
    assert_has(
        scene.await_event(&name, "VolumeResizeRefused", "first set the PV's reclaim policy to Retain"),
        "docs/expansion.md#",
    );
    scene.assert_untouched(&name);

    scene.patch_pv(&name, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    scene.kube.delete(&scene.claim_path(&name));
    wait_until("the release", || {
        scene.pv(&name)["status"]["phase"] == "Released" && scene.claim(&name).is_null()
    });
    scene.patch_pv(&name, json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}}));
    scene.kube.create(&scene.path("persistentvolumeclaims"), scene.objects(&name).1);
    scene.await_bound(&name);
    scene.patch_pv(&name, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    scene.request(&name, "200Gi");
    scene.await_grown(&name, "200Gi", 200 * GIB);
    scene.ceph.assert_holds(&format!("kube/{name}"), &data);
}
