//! `rbd-sidecar volumes`.

use super::static_csi::Csi;
use crate::harness::*;

#[test]
fn every_kind_of_volume_is_listed_by_its_claim() {
    let csi = Csi::new(Kube::without_expander());
    let scene = &csi.0;
    let id = &csi.0.id;
    let apps = format!("/apis/apps/v1/{}", scene.path(""));
    let secret = json!({"name": id, "namespace": id});
    let in_tree = |claim_name: &str| {
        scene.volume_with(|volume, claim| {
            volume["spec"]["rbd"]["secretRef"] = secret.clone();
            claim["metadata"] = json!({"name": claim_name, "labels": {"tier": claim_name}});
        })
    };
    let [db, web, small, missing, released] =
        ["data-db-10", "web", "data-db-2", "missing", "released"].map(in_tree);
    let [fixed, own] = ["static", "own"].map(|name| {
        csi.volume(|volume, claim| {
            claim["metadata"]["name"] = name.into();
            let source = &mut volume["spec"]["csi"];
            if name == "own" {
                source["volumeAttributes"] =
                    json!({"clusterID": "lab", "pool": "kube", "imageName": source["volumeHandle"]});
            }
        })
    });
    let template = |volumes| json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}], "volumes": volumes}});
    let workload = |name: &str, volumes| json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template(volumes)}});
    let mut set = workload("db", json!([]));
    set["spec"]["volumeClaimTemplates"] = json!([claim_json("data", id, "1Gi")]);
    scene.kube.create(&format!("{apps}statefulsets"), set);
    scene.kube.create(
        &format!("{apps}deployments"),
        workload("web", json!([{"name": "a", "persistentVolumeClaim": {"claimName": "web"}}])),
    );
    scene.request("web", "3Gi");
    scene.ceph.run(format!("rbd snap create kube/{db}@nightly"));
    scene.ceph.run(format!("rbd resize kube/{small} --size 512M --allow-shrink"));
    scene.ceph.run(format!("rbd rm kube/{missing}"));
    scene.kube.delete(&scene.claim_path("released"));
    wait_until("the release", || scene.pv(&released)["status"]["phase"] == "Released");
    let _writer = scene.ceph.open(&format!("kube/{db}"));

    let list = |flags: &str| scene.command(&format!("volumes {} {flags}", csi.flag()));
    let words = |text: String| {
        Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
    };
    assert_eq!(
        words(list("").ok()),
        [
            "CLAIM WORKLOAD KIND CLASS REQUESTED SIZE STATE IMAGE".into(),
            format!("{id}/data-db-2 statefulset/db in-tree {id} 1 GiB 512 MiB image-too-small kube/{small}"),
            format!("{id}/data-db-10 statefulset/db in-tree {id} 1 GiB 1 GiB bound kube/{db}"),
            format!("{id}/missing - in-tree {id} 1 GiB - image-missing kube/{missing}"),
            format!("{id}/own - csi {id} 1 GiB 1 GiB bound kube/{id}/{own}"),
            format!("{id}/released - in-tree {id} - 1 GiB released kube/{released}"),
            format!("{id}/static - static {id} 1 GiB 1 GiB bound kube/{id}/{fixed}"),
            format!("{id}/web deployment/web in-tree {id} 3 GiB 1 GiB growing kube/{web}"),
        ]
    );
    assert!(words(list("-o wide -l tier=data-db-10").ok())[1].ends_with(&format!(" {db} 127.0.0.1 nightly")));

    scene.kube.create("nodes", json!({"metadata": {"name": id}, "status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}));
    assert_eq!(
        list("-o json -l tier=data-db-10").json()["volumes"],
        json!([{
            "claim": format!("{id}/data-db-10"), "workloads": ["statefulset/db"], "kind": "in-tree", "class": id,
            "image": format!("kube/{db}"), "requested_bytes": GIB, "size_bytes": GIB, "state": "bound", "volume": db,
            "mapped_on": [id], "snapshots": ["nightly"], "conditions": [],
        }])
    );
    let blind = scene.command("volumes");
    assert!(
        blind.code == 9
            && blind.stdout.contains("unchecked (2)")
            && blind.stdout.contains("--csi-config-map"),
        "{blind:?}"
    );
    assert_eq!(scene.kube.writes_by(id), [""; 0]);
}
