//! Before it deletes an image, the provisioner proves that no other volume has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::provisioner::{FLAG, inherited};
use crate::harness::*;

/// Starts a delete that has to be retried, since the image is open. Then, after `trouble`, makes a second
/// volume for the image and closes it.
fn assert_a_late_twin_keeps_the_image(scene: &Scene, trouble: impl FnOnce()) {
    let name = inherited(scene, |_| {});
    let twin = unique();
    let image = format!("kube/{name}");
    let mut writer = scene.ceph.open(&image);
    writer.write();
    scene.kube.delete(&scene.claim_path(&name));
    scene.await_event(&name, "VolumeFailedDelete", "IMAGE_IN_USE");

    trouble();
    let (mut volume, _) = scene.objects(&name);
    volume["metadata"]["name"] = twin.clone().into();
    volume["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
    scene.kube.create("persistentvolumes", volume);
    let data = writer.close();
    wait_until("the provisioner to decide", || {
        let events = scene.events_from("rbd-sidecar", &name);
        assert!(!events.iter().any(|event| event.starts_with("VolumeDeleted")), "{events:?}");
        events.iter().any(|event| event.contains(&twin))
    });
    scene.ceph.assert_holds(&image, &data);
}

#[test]
fn frozen_connections_lose_no_image_and_are_replaced_within_a_minute() {
    let scene = Scene::new(Kube::shared());
    let proxy = Proxy::to(Kube::shared());
    let sidecar = scene.watcher(&format!("{FLAG} --kubeconfig {}", proxy.config));
    let growing = scene.volume();
    let mut frozen = Instant::now();
    assert_a_late_twin_keeps_the_image(&scene, || {
        proxy.freeze();
        frozen = Instant::now();
        scene.request(&growing, "2Gi");
    });
    scene.await_event(&growing, "Resizing", "");
    println!("the claims' watch recovered within {:?}", frozen.elapsed());
    assert!(frozen.elapsed() < Duration::from_secs(60));
    scene.await_grown(&growing, "2Gi", 2 * GIB);
    sidecar.await_log("waiting for the Kubernetes API");
    sidecar.await_ready();
}

/// Here only the watches are silent, so nothing delays the delete until they have recovered.
#[test]
fn a_silent_watch_loses_no_image() {
    let scene = Scene::new(Kube::shared());
    let is_silent = Arc::new(AtomicBool::new(false));
    let gateway = Gateway::to(scene.kube, {
        let is_silent = is_silent.clone();
        move |uri| match parameter(uri, "watch") {
            Some(_) => Treatment::MuteWhen(is_silent.clone()),
            None => Treatment::Pass,
        }
    });
    let _sidecar = scene.sidecar(&format!("{FLAG} --kubeconfig {}", gateway.config));
    assert_a_late_twin_keeps_the_image(&scene, || is_silent.store(true, Ordering::SeqCst));
}

const DELETES: usize = 4;

/// Deletes some volumes in turn. Returns how often the provisioner listed all volumes meanwhile.
fn lists_with(verbs: &[&str]) -> usize {
    let scene = Scene::new(Kube::without_expander());
    let kube = scene.kube;
    let id = &scene.id;
    let others = ["persistentvolumeclaims", "storageclasses", "events", "endpoints", "secrets", "configmaps"];
    kube.grant(
        id,
        json!([
            {"apiGroups": ["*"], "resources": others, "verbs": ["*"]},
            {"apiGroups": [""], "resources": ["persistentvolumes"], "verbs": verbs},
        ]),
    );
    let names = [(); DELETES].map(|()| inherited(&scene, |_| {}));
    let sidecar =
        scene.sidecar(&format!("{FLAG} --kubeconfig {}", kube.config_as(id, "system:authenticated")));
    sidecar.await_log("controllers started");
    let count = |request: &str| kube.requests_by(id).iter().filter(|made| made.starts_with(request)).count();
    wait_until("the audit log to be past the first list", || count("watch persistentvolumes ") > 0);
    let at_start = count("list persistentvolumes ");

    for name in names {
        kube.delete(&scene.claim_path(&name));
        wait_until("the PV to go", || scene.pv(&name).is_null());
        assert!(!scene.ceph.exists(&format!("kube/{name}")));
    }
    count("list persistentvolumes ") - at_start
}

#[test]
fn a_live_watch_saves_deletes_their_list() {
    // On a busy machine the watch may once be too slow.
    let lists = lists_with(&["get", "list", "watch", "delete", "patch"]);
    assert!(lists <= 1, "{lists} lists");
}

#[test]
fn without_the_right_to_patch_a_delete_lists_the_volumes() {
    let lists = lists_with(&["get", "list", "watch", "delete"]);
    assert!(lists >= DELETES, "{lists} lists");
}
