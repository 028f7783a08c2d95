//! Whose key the watcher uses, and what it says when that fails.

use crate::harness::*;

#[test]
fn the_class_comes_first_in_any_letter_case_and_any_secret_type() {
    let scene = Scene::new(Kube::shared());
    scene.secret("opaque", json!({"anything": format!("{}\n", scene.ceph.key)}));
    scene.secret("wrong", json!({"key": WRONG_KEY}));
    scene.class(|class| {
        class["parameters"] =
            json!({"ADMINID": "kube", "adminsecretname": "opaque", "AdminSecretNamespace": scene.id})
    });
    let name = scene.volume_with(|volume, _| volume["spec"]["rbd"]["secretRef"] = json!({"name": "wrong"}));
    let _watcher = scene.watcher("");
    scene.request(&name, "2Gi");
    scene.await_grown(&name, "2Gi", 2 * GIB);
}

#[test]
fn then_the_volumes_secret_and_last_the_servers_key_for_its_own_cluster_only() {
    let scene = Scene::with(Kube::shared(), Ceph::shared(), |class| class["parameters"] = json!({}));
    let with_secret =
        scene.volume_with(|volume, _| volume["spec"]["rbd"]["secretRef"] = json!({"name": scene.id}));
    let elsewhere = format!("127.0.0.1:{}", closed_port());
    let [own, foreign] =
        [json!([elsewhere, format!("localhost:{}", scene.ceph.lab.port)]), json!([elsewhere])]
            .map(|monitors| scene.volume_with(|volume, _| volume["spec"]["rbd"]["monitors"] = monitors));
    [&with_secret, &own, &foreign].iter().for_each(|name| scene.request(name, "2Gi"));

    let keyless = scene.watcher("");
    scene.await_grown(&with_secret, "2Gi", 2 * GIB);
    scene.await_event(&own, "VolumeResizeFailed", "no Secret is named");
    drop(keyless);
    let watcher = scene.watcher(&format!("--ceph-conf {} --ceph-user kube", scene.ceph.conf));
    scene.await_grown(&own, "2Gi", 2 * GIB);
    assert_has(watcher.await_log("are not the server's own"), &foreign);
    scene.assert_untouched(&foreign);
}

#[test]
fn a_forbidden_missing_or_wrong_secret_is_named_and_mending_it_is_enough() {
    let scene = Scene::new(Kube::shared());
    let kube = scene.kube;
    let id = &scene.id;
    let name = scene.volume();
    let resources = [
        "persistentvolumes",
        "persistentvolumeclaims",
        "persistentvolumeclaims/status",
        "storageclasses",
        "events",
    ];
    kube.grant(id, json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]));
    let _watcher = Sidecar::launch(&format!(
        "--watch-claims --storage-class {id} --kubeconfig {}",
        kube.config_as(id, "system:authenticated")
    ));
    let says = |part: &str| {
        assert_has(scene.await_event(&name, "VolumeResizeFailed", part), format!("Secret {id}/{id}"))
    };

    kube.delete(&scene.path(&format!("secrets/{id}")));
    scene.request(&name, "2Gi");
    says("forbidden");
    kube.grant(
        id,
        json!([{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [id], "verbs": ["get"]}]),
    );
    says("does not exist");
    scene.secret(id, json!({"key": "oops"}));
    says("malformed");
    scene.secret(id, json!({"key": WRONG_KEY}));
    says("CEPH_AUTH_FAILED");
    scene.assert_untouched(&name);
    scene.secret(id, json!({"key": scene.ceph.key}));
    scene.await_grown(&name, "2Gi", 2 * GIB);
}

#[test]
fn retired_monitors_are_mapped_only_to_the_cluster_with_the_given_fsid() {
    let scene = Scene::new(Kube::shared());
    let retired = format!("127.0.0.1:{}", closed_port());
    let name = scene.volume_with(|volume, _| volume["spec"]["rbd"]["monitors"] = json!([retired]));
    let map = |fsid: &str| format!("--monitor-map {retired}={}@{fsid}", scene.ceph.monitor);
    scene.request(&name, "2Gi");

    let own = format!("--ceph-conf {} --ceph-user kube --ceph-timeout 1s", scene.ceph.conf);
    for (flags, reason) in
        [(own, "CLUSTER_UNREACHABLE"), (map("11111111-2222-3333-4444-555555555555"), "CLUSTER_MISMATCH")]
    {
        let _watcher = scene.watcher(&flags);
        scene.await_event(&name, "VolumeResizeFailed", reason);
        scene.assert_untouched(&name);
    }
    let _watcher = scene.watcher(&map(scene.ceph.run("ceph fsid").trim()));
    scene.await_grown(&name, "2Gi", 2 * GIB);
}

#[test]
fn a_key_in_the_place_of_a_users_name_reaches_no_log_or_event() {
    let csi = super::static_csi::Csi::new(Kube::shared());
    let scene = &csi.0;
    let key = &csi.0.ceph.key;
    scene.secret("csi", json!({"userID": format!("kube:{key}"), "userKey": key}));
    scene.class(|class| class["parameters"]["adminId"] = format!("kube:{key}").into());
    let sidecar = scene.watcher(&format!("{} --log-level trace", csi.flag()));
    for name in [csi.volume(|_, _| {}), scene.volume()] {
        scene.request(&name, "2Gi");
        let event = scene.await_event(&name, "VolumeResizeFailed", "");
        for text in [scene.events_from("rbd-sidecar", &name).concat(), sidecar.log()] {
            assert!(!text.contains(&key[16..36]), "{text}");
        }
        assert_has(event, "contains a key");
    }
}
