//! Commands find ceph-csi's configuration as each installer leaves it, and nowhere else.

use super::audit_truth::{assert_report, audit};
use super::static_csi::Csi;
use crate::harness::*;

const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

fn add_class(kube: &Kube, name: &str, driver: &str, cluster_id: &str, secret_namespace: &str) {
    let mut parameters = json!({"clusterID": cluster_id, "pool": "kube"});
    for role in ["provisioner", "node-stage"] {
        parameters[format!("csi.storage.k8s.io/{role}-secret-name")] =
            if driver.starts_with("rbd") { "csi" } else { "rook-csi" }.into();
        parameters[format!("csi.storage.k8s.io/{role}-secret-namespace")] = secret_namespace.into();
    }
    kube.create(
        CLASSES,
        json!({"metadata": {"name": name}, "provisioner": driver, "parameters": parameters}),
    );
}

/// `place` is `NAMESPACE/NAME`. Returns the ConfigMap's path.
fn add_config(kube: &Kube, place: &str, cluster_id: &str, monitor: &str) -> String {
    let (namespace, name) = place.split_once('/').unwrap();
    let _ = kube.request("POST", "namespaces", &json!({"metadata": {"name": namespace}}));
    let key = if name.starts_with("rook") { "csi-cluster-config-json" } else { "config.json" };
    let clusters = json!([{"clusterID": cluster_id, "monitors": [monitor]}]).to_string();
    kube.create(
        &format!("namespaces/{namespace}/configmaps"),
        json!({"metadata": {"name": name}, "data": {key: clusters}}),
    );
    format!("namespaces/{namespace}/configmaps/{name}")
}

#[test]
fn the_configuration_is_found_where_an_administrator_has_pointed() {
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off");
    let csi = Csi::with(&kube, &ceph);
    let scene = &csi.0;
    let id = &scene.id;
    scene.secret("rook-csi", json!({"userID": "kube", "userKey": ceph.key}));
    let volume = csi.managed_volume("kube");
    let elsewhere = format!("127.0.0.1:{}", closed_port());
    let run =
        |command: &str| Run::of(&mut Sidecar::command(&format!("{command} --kubeconfig {}", kube.config)));
    let assert_found = |place: &str| {
        assert_report(audit(scene, ""), 0, &[]);
        assert_eq!(scene.command("volumes -o json").json()["volumes"][0]["state"], "bound");
        assert_has(scene.command(&format!("info pvc/{volume}")).ok(), "1 GiB");
        let values = run("chart-values").ok();
        assert!(values.starts_with(&format!("secrets:\n  - {id}/csi\n")), "{values}");
        assert_has(values, format!("\ncsiConfigMap: \"{place}\"\n"));
    };

    // The claim's namespace is a tenant's, as long as no class names it.
    let planted = add_config(&kube, &format!("{id}/ceph-csi-config"), "plain", &ceph.monitor);
    add_class(&kube, "per-tenant", "rbd.csi.ceph.com", "plain", "${pvc.namespace}");
    scene.command(&format!("info pvc/{volume}")).fails(5, "that its classes name (none)");
    let partial = run("chart-values");
    assert!(
        partial.code == 2
            && partial.stderr.contains("give --csi-config-map")
            && partial.stdout.contains("/csi\n"),
        "{partial:?}"
    );
    kube.delete(&format!("{CLASSES}/per-tenant"));

    add_class(&kube, "helm", "rbd.csi.ceph.com", "plain", id);
    assert_found(&format!("{id}/ceph-csi-config"));
    kube.delete(&planted);
    kube.delete(&format!("{CLASSES}/helm"));

    add_class(&kube, "rook", "operator.rbd.csi.ceph.com", "plain", id);
    add_config(&kube, "operator/rook-ceph-csi-config", "plain", &ceph.monitor);
    // The same clusterID may mean another cluster to another driver.
    scene.command(&format!("info pvc/{volume}")).fails(5, "that its classes name (none)");
    let [mut restored, claim] = scene.backup(&volume);
    kube.delete(&scene.claim_path(&volume));
    kube.delete(&format!("persistentvolumes/{volume}"));
    wait_until("both to go", || scene.pv(&volume).is_null() && scene.claim(&volume).is_null());
    restored["spec"]["csi"]["driver"] = "operator.rbd.csi.ceph.com".into();
    scene.bind(restored, claim);
    assert_found("operator/rook-ceph-csi-config");
    // Rook has handed the driver over to ceph-csi-operator.
    add_config(&kube, "operator/ceph-csi-config", "plain", &ceph.monitor);
    assert_found("operator/ceph-csi-config");

    let rival = add_config(&kube, &format!("{id}/ceph-csi-config"), "plain", &elsewhere);
    let refusal = scene.command(&format!("info pvc/{volume}")).fails(5, "differ about clusterID \"plain\"");
    assert!(
        refusal.contains(&format!("{id}/ceph-csi-config")) && refusal.contains("operator/ceph-csi-config"),
        "{refusal}"
    );
    assert_report(audit(scene, "--csi-config-map operator/ceph-csi-config"), 0, &[]);
    kube.delete(&rival);

    add_class(&kube, "second", "second.rbd.csi.ceph.com", "other", id);
    add_config(&kube, "second/rook-ceph-csi-config", "other", &ceph.monitor);
    assert_report(audit(scene, ""), 0, &[]);
    let several = run("chart-values");
    assert!(
        several.code == 2
            && several.stderr.contains("among operator/ceph-csi-config, second/rook-ceph-csi-config"),
        "{several:?}"
    );
    let chosen = run(&format!("chart-values -o json {}", csi.flag())).json();
    assert_eq!(
        chosen,
        json!({"secrets": [format!("{id}/csi"), format!("{id}/rook-csi")], "csiConfigMap": format!("{id}/csi")})
    );
}

#[test]
fn migrate_takes_the_only_class_that_fits_also_after_it_has_made_more() {
    let kube = Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off");
    let scene = Scene::new(&kube);
    let id = &scene.id;
    let name = scene.volume();
    scene.secret("csi", json!({"userID": "kube", "userKey": scene.ceph.key}));
    add_config(&kube, &format!("{id}/ceph-csi-config"), "lab", &scene.ceph.monitor);
    let driver = "rbd.csi.ceph.com";
    kube.create("/apis/storage.k8s.io/v1/csidrivers", json!({"metadata": {"name": driver}, "spec": {}}));
    kube.create("nodes", json!({"metadata": {"name": "a"}}));
    kube.create(
        "/apis/storage.k8s.io/v1/csinodes",
        json!({"metadata": {"name": "a"}, "spec": {"drivers": [{"name": driver, "nodeID": "a"}]}}),
    );
    scene.command("migrate").fails(2, "--csi-class: the cluster has none");

    add_class(&kube, "first", driver, "lab", id);
    for _ in 0..2 {
        assert_has(scene.command("migrate --apply --rename --replace-classes").ok(), "Left: 0.");
    }
    assert_eq!(
        [&scene.pv(&name)["spec"]["csi"]["driver"], &kube.get(&scene.class_path())["provisioner"]],
        [driver; 2]
    );

    add_class(&kube, "second", driver, "other", id);
    let refusal = scene.command("migrate").fails(2, "choose among");
    assert!(refusal.contains("first") && refusal.contains("second"), "{refusal}");
    scene.command("migrate --csi-class first").ok();
}
