//! The oldest and the newest Kubernetes, and an upgrade in between.

use super::site::control_plane;
use super::{Site, pods, upgrade_gate, volumes};
use crate::harness::*;

#[test]
fn kubernetes_1_20() {
    let kube = control_plane("1.20.3");
    pods::restarts_each_pod_once(&Site::new(&kube));
    let site = Site::new(&kube);
    upgrade_gate::names_every_workload(&site, "batch/v1beta1");
    volumes::keeps_a_pending_resize(&site);
    site.migrate("--apply --undo").is(0, &["grown moved"]);
    assert_eq!(site.claim("grown")["status"]["capacity"]["storage"], "1Gi");
}

#[test]
fn an_upgrade_keeps_what_has_moved_and_what_was_left_is_rescued() {
    let kube = control_plane(Kube::DEFAULT);
    let site = Site::new(&kube);
    let [early, late, stuck] = ["early", "late", "stuck"].map(|claim| site.provision(claim));
    site.request("stuck", "2Gi");
    site.migrate("--apply pvc/early").is(0, &["early moved"]);

    kube.lab.run("kube-upgrade 1.34.3");
    site.assert_moved("early", &early);
    site.migrate("--apply --undo pvc/early").is(5, &["early left IN_TREE_UNAVAILABLE"]);
    site.migrate("--apply --replace-classes")
        .is(0, &["early moved", "late moved", "stuck moved", "class moved"]);
    site.assert_moved("late", &late);
    site.assert_moved("stuck", &stuck);
    assert_eq!(site.claim("stuck")["spec"]["resources"]["requests"]["storage"], "2Gi");
    let audit = format!("audit --ignore orphan-image {}", site.cluster_flags());
    assert_has(Run::of(&mut Sidecar::command(&audit)).ok(), "Findings: 0");

    pods::restarts_each_pod_once(&Site::new(&kube));
}
