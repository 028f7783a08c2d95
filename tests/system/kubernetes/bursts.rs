//! Many claims at once. A watcher that starts late begins on 16 of them together.

use crate::harness::*;

fn waiting_claims(scene: &Scene, count: usize) -> Vec<String> {
    let names = Vec::from_iter((0..count).map(|_| scene.volume()));
    names.iter().for_each(|name| scene.request(name, "2Gi"));
    names
}

#[test]
fn marks_and_events_give_way_and_a_stop_loses_no_event() {
    let scene = Scene::new(Kube::without_expander());
    let names = waiting_claims(&scene, 16);
    let mut watcher = scene.watcher("RBD_SIDECAR_TEST_WAITS=quick=1h");
    wait_until("the last claim", || watcher.log().matches("FileSystemResizeRequired").count() == names.len());
    assert_eq!(watcher.stop(), Some(0));

    for name in &names {
        scene.await_grown(name, "2Gi", 2 * GIB);
        let events = scene.events_from("rbd-sidecar", name);
        let count = |reason| events.iter().filter(|event| event.starts_with(reason)).count();
        assert_eq!((count("Resizing"), count("FileSystemResizeRequired")), (1, 1), "{events:?}");
    }
    let writes = scene.kube.writes_by(&scene.id);
    let marks = writes.iter().filter(|write| write.contains("claims/status")).count() - names.len();
    assert_eq!(marks, 0, "a quick growth needs no mark: {writes:?}");
}

#[test]
fn a_claim_that_fails_in_a_burst_is_marked() {
    let scene = Scene::new(Kube::without_expander());
    let names = waiting_claims(&scene, 10);
    scene.secret(&scene.id, json!({"key": WRONG_KEY}));
    let _watcher = scene.watcher("");
    for name in &names {
        scene.await_event(name, "VolumeResizeFailed", "");
        assert_eq!(scene.conditions(name), ["Resizing"]);
    }
}
