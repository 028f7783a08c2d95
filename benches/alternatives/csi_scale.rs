//! The audit of 1,000 and of 10,000 volumes that are laid out as ceph-csi's.

use crate::floor::{Batch, Floor};
use crate::harness::*;
use crate::report::Report;
use crate::report::Target::{AtLeast, AtMost};
use crate::scale::timed;
use crate::volumes;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let kube = Kube::private(Kube::DEFAULT, "LAB_KCM=off");
    let mut floor = Floor::start(ceph);
    let scene = Scene::with(&kube, ceph, |class| {
        let namespace = class["metadata"]["name"].clone();
        class["provisioner"] = "rbd.csi.ceph.com".into();
        class["parameters"] = json!({
            "clusterID": "lab", "pool": "kube",
            "csi.storage.k8s.io/provisioner-secret-name": "csi", "csi.storage.k8s.io/provisioner-secret-namespace": namespace,
        });
    });
    scene.secret("csi", json!({"userID": "kube", "userKey": ceph.key}));
    let clusters = json!([{"clusterID": "lab", "monitors": [ceph.monitor]}]).to_string();
    kube.create(
        &scene.path("configmaps"),
        json!({"metadata": {"name": "ceph-csi-config"}, "data": {"config.json": clusters}}),
    );
    let as_ceph_csis = |name: &str, volume: &mut Value| {
        volume["metadata"]["annotations"] = json!({"pv.kubernetes.io/provisioned-by": "rbd.csi.ceph.com"});
        volume["spec"]["rbd"].take();
        volume["spec"]["csi"] = json!({
            "driver": "rbd.csi.ceph.com", "volumeHandle": name.replace("csi-vol", "0001-0003-lab-0000000000000001"),
            "nodeStageSecretRef": {"namespace": scene.id, "name": "csi"},
            "volumeAttributes": {"clusterID": "lab", "pool": "kube", "imageName": name},
        });
    };

    let mut count = 0;
    let [small, large] =
        [(1000, "1,000 ceph-csi volumes"), (10_000, "10,000 ceph-csi volumes")].map(|(total, by)| {
            let names = Vec::from_iter((count..total).map(|_| format!("csi-vol-{}", uuid::Uuid::new_v4())));
            count = total;
            for name in &names {
                floor.run("csi", &Batch::named(name), 1);
            }
            volumes::bind(&scene, names, as_ceph_csis);
            let audit = || {
                let run = Run::of(&mut Sidecar::command(&format!("audit --kubeconfig {}", kube.config)));
                assert_has(run.stdout, format!("Volumes: {total}. Findings: 0. Unchecked: 0."));
            };
            let list = || assert_eq!(ceph.run("rbd ls -l kube").lines().count(), total + 1);
            let rounds = [(); 3].map(|()| [timed(audit) / 1000.0, timed(list) / 1000.0]);
            [(0, "audit"), (1, "rbd ls -l")]
                .map(|(way, what)| report.measured(what, by, "s", rounds.map(|round| round[way]).into()))
        });
    report.judge("audit of 10,000 ceph-csi volumes: rbd ls -l ÷ ours", large[1] / large[0], AtLeast(6.0));
    report.judge("audit: 10,000 ÷ 1,000 ceph-csi volumes", large[0] / small[0], AtMost(12.0));
}
