//! The oldest and the newest Kubernetes. Only `./dev test --all` runs 1.17 and 1.20.

use super::{expander, grow, provisioner, static_csi, undelete};
use crate::harness::*;
use crate::shim;

fn serves_in_tree_volumes(version: &str) {
    let kube = grow::control_plane(version, "on");
    grow::grows_a_statefulset_and_restarts_nothing(&kube);
    undelete::brings_a_claim_back(&kube);
    expander::grows_claims_beside_a_failing_controller_manager(&kube);
    provisioner::provisions_and_deletes_like_the_old_provisioner(&kube);

    // This fails if we have crashed the controller manager. Without it, the watcher finishes alone.
    let scene = Scene::new(&kube);
    let _watcher = scene.watcher("");
    let name = scene.volume();
    kube.lab.run("signal kube-controller-manager STOP");
    scene.request(&name, "2Gi");
    scene.await_grown(&name, "2Gi", 2 * GIB);
    drop(kube);
    shim::serves_a_controller_manager(version);
}

#[test]
fn kubernetes_1_17() {
    serves_in_tree_volumes("1.17.5");
}

#[test]
fn kubernetes_1_20() {
    serves_in_tree_volumes("1.20.3");
}

#[test]
fn kubernetes_1_34() {
    let kube = grow::control_plane("1.34.3", "on");
    grow::grows_a_statefulset_and_restarts_nothing(&kube);
    static_csi::grows_static_volumes_and_outlasts_the_csi_resizer(&kube, true);
    assert_eq!(expander::size_without_a_mark(&kube), GIB, "allocatedResources has to come first");

    let csi = static_csi::Csi::new(&kube);
    let scene = &csi.0;
    let _watcher = scene.watcher(&csi.flag());
    let mistyped = csi.volume(|_, _| {});
    let in_tree = scene.volume();
    scene.await_event(&in_tree, "VolumeUnsupported", "1.34 can no longer mount");
    scene.request(&in_tree, "2Gi");

    scene.request(&mistyped, "200Ti");
    scene.await_event(&mistyped, "VolumeResizeRefused", "lower it");
    wait_until("the infeasible state", || {
        csi.recovery_fields(&mistyped) == json!(["ControllerResizeInfeasible", "200Ti"])
    });
    assert_eq!(scene.conditions(&mistyped), ["ControllerResizeError"]);
    scene.request(&mistyped, "200Gi");
    scene.await_grown(&mistyped, "200Gi", 200 * GIB);
    assert_eq!(csi.recovery_fields(&mistyped), json!(["NodeResizePending", "200Gi"]));
    scene.assert_untouched(&in_tree);

    let scene = Scene::new(&kube);
    let _provisioner = scene.sidecar(provisioner::FLAG);
    let (claim, image) = provisioner::order(&scene, |_| {});
    scene.await_event(&claim, "ProvisioningFailed", "1.34 could not mount");
    assert!(!scene.ceph.exists(&image) && !provisioner::has_our_finalizer(&scene, &claim));
}

#[test]
fn a_running_watcher_notices_an_upgrade_past_in_tree_volumes() {
    let kube = Kube::private(Kube::DEFAULT, "");
    let scene = Scene::new(&kube);
    let _watcher = scene.watcher("");
    let name = scene.volume();
    scene.let_watcher_catch_up();

    kube.lab.run("kube-upgrade 1.34.3");
    scene.await_event(&name, "VolumeUnsupported", "1.34 can no longer mount");
}
