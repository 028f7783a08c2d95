//! The oldest and the newest Kubernetes, and an upgrade in between.

use super::node::Node;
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

/// Upgrades the control plane under a pod whose volume its attach/detach controller has attached.
fn rescue_a_running_pod(site: &Site, node: &Node) {
    let path = format!("nodes/{}", site.id);
    let image = site.provision("db");
    let managed = json!({"volumes.kubernetes.io/controller-managed-attach-detach": "true"});
    site.kube.patch(&path, json!({"metadata": {"annotations": managed}}));
    site.workload("statefulsets", "db", |_| {});
    site.await_ready_pods(1);
    let is_attached =
        || site.kube.get(&path)["status"]["volumesAttached"].to_string().contains("kubernetes.io/rbd/");
    wait_until("the controller to attach it", is_attached);
    let pause = node.pause.lock();
    site.kube.lab.run("kube-upgrade 1.34.3");
    drop(pause);
    node.take_history();

    site.migrate("--apply --restart-pods --replace-classes --timeout 90s")
        .is(0, &["db moved", "class moved"]);
    assert_eq!(node.take_history(), ["stop db-0", "start db-0 csi"]);
    site.assert_moved("db", &image);
    wait_until("the entry that the controller cannot detach", is_attached);
}

#[test]
fn an_upgrade_keeps_what_has_moved_and_what_was_left_is_rescued() {
    let kube = control_plane(Kube::DEFAULT);
    let site = Site::new(&kube);
    let [early, late, stuck] = ["early", "late", "stuck"].map(|claim| site.provision(claim));
    site.request("stuck", "2Gi");
    site.migrate("--apply pvc/early").is(0, &["early moved"]);

    let running = Site::new(&kube);
    Node::run(&running, |node| rescue_a_running_pod(&running, node));
    site.assert_moved("early", &early);
    site.migrate("--apply --undo pvc/early").is(5, &["early left IN_TREE_UNAVAILABLE"]);
    site.migrate("--apply --replace-classes")
        .is(0, &["early moved", "late moved", "stuck moved", "class moved"]);
    site.assert_moved("late", &late);
    site.assert_moved("stuck", &stuck);
    assert_eq!(site.claim("stuck")["spec"]["resources"]["requests"]["storage"], "2Gi");
    let findings = site.findings();
    // The pool also has the images of other tests.
    assert!(
        findings.iter().all(|finding| finding["object"].as_str().unwrap().starts_with("image/")),
        "{findings:?}"
    );

    pods::restarts_each_pod_once(&Site::new(&kube));
}
