//! A static volume's image and key are found where ceph-csi would find them.

use super::static_csi::Csi;
use crate::harness::*;

const MAPPING: &str = r#"[{"clusterIDMapping": {"lab": "plain"}}]"#;

/// A claim that asks for 2Gi. Its volume names the cluster `plain`, and both clusters have an image of its name.
fn mapped_volume(csi: &Csi) -> String {
    let name =
        csi.volume(|volume, _| volume["spec"]["csi"]["volumeAttributes"]["clusterID"] = "plain".into());
    csi.0.ceph.run(format!("rbd create kube/{name} --size 1G --image-feature layering"));
    csi.0.request(&name, "2Gi");
    name
}

#[track_caller]
fn assert_only_the_mapped_image_grows(scene: &Scene, name: &str) {
    scene.await_grown(name, "2Gi", 2 * GIB);
    assert_eq!(scene.ceph.size(&format!("kube/{name}")), GIB);
}

#[test]
fn a_mapped_cluster_wins_over_the_one_that_the_volume_names() {
    let csi = Csi::new(Kube::shared());
    let scene = &csi.0;
    scene.kube.patch(&scene.path("configmaps/csi"), json!({"data": {"cluster-mapping.json": MAPPING}}));
    let _sidecar = scene.watcher(&csi.flag());
    assert_only_the_mapped_image_grows(scene, &mapped_volume(&csi));
}

#[test]
fn rooks_mapping_is_read_from_its_own_config_map_and_never_guessed() {
    let csi = Csi::new(Kube::shared());
    let scene = &csi.0;
    let kube = csi.0.kube;
    let id = &csi.0.id;
    let clusters = kube.get(&scene.path("configmaps/csi"))["data"]["config.json"].take();
    let (config, mapping) = ("rook-ceph-csi-config", "rook-ceph-csi-mapping-config");
    for (name, data) in [
        (config, json!({"csi-cluster-config-json": clusters})),
        (mapping, json!({"csi-mapping-config-json": MAPPING})),
    ] {
        kube.create(&scene.path("configmaps"), json!({"metadata": {"name": name}, "data": data}));
    }
    let may_read = |name| {
        kube.grant(id, json!([{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get"]}]));
    };
    let others = [
        "persistentvolumes",
        "persistentvolumeclaims",
        "persistentvolumeclaims/status",
        "storageclasses",
        "events",
        "secrets",
    ];
    kube.grant(id, json!([{"apiGroups": ["*"], "resources": others, "verbs": ["*"]}]));
    may_read(config);
    let user = kube.config_as(id, "system:authenticated");
    let _sidecar = scene.watcher(&format!("--csi-config-map {id}/{config} --kubeconfig {user}"));

    let name = mapped_volume(&csi);
    assert_has(scene.await_event(&name, "VolumeResizeFailed", mapping), "forbidden");
    may_read(mapping);
    assert_only_the_mapped_image_grows(scene, &name);
}

#[test]
fn a_secret_in_the_in_tree_form_wins_over_ceph_csis_own_entries() {
    let csi = Csi::new(Kube::shared());
    let scene = &csi.0;
    scene.secret(
        "csi",
        json!({"key": scene.ceph.key, "adminId": "kube", "userID": "nobody", "userKey": WRONG_KEY}),
    );
    let _sidecar = scene.watcher(&csi.flag());
    let name = csi.volume(|_, _| {});
    scene.request(&name, "2Gi");
    scene.await_grown(&name, "2Gi", 2 * GIB);
}
