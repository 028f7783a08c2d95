//! An edited claim ends with a grown image and PV.

use std::process::Command;

use super::static_csi::Csi;
use crate::harness::*;

const PRE_RESIZE: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";

/// What kubelet writes once it has grown the file system.
fn finish_on_node(scene: &Scene, name: &str) {
    scene.patch_status(name, json!({"capacity": scene.pv(name)["spec"]["capacity"], "conditions": null}));
}

/// Also run on the other versions.
pub fn grows_claims_beside_a_failing_controller_manager(kube: &Kube) {
    let scene = Scene::new(kube);
    let stuck = scene.volume();
    let block = scene.block_volume();
    scene.request(&stuck, "2Gi");
    wait_until("the stock failure", || {
        scene.events_from("volume_expand", &stuck).concat().contains("executable file not found")
    });
    assert_eq!(scene.conditions(&stuck), ["Resizing"]);

    let _watcher = scene.watcher("");
    scene.await_grown(&stuck, "2Gi", 2 * GIB);
    scene.await_event(&stuck, "FileSystemResizeRequired", "2 GiB");
    assert_eq!(scene.claim(&stuck)["status"]["capacity"]["storage"], "1Gi");
    assert_eq!(scene.pv(&stuck)["metadata"]["annotations"][PRE_RESIZE], "1Gi");
    for gib in 2..12 {
        scene.request(&block, &format!("{gib}Gi"));
        scene.await_grown(&block, &format!("{gib}Gi"), gib * GIB);
    }
}

#[test]
fn stuck_claims_are_grown() {
    grows_claims_beside_a_failing_controller_manager(Kube::shared());
}

/// The size of an image whose claim asks for 2Gi but cannot be marked. Also run on 1.34.
pub fn size_without_a_mark(kube: &Kube) -> i64 {
    let csi = Csi::new(kube);
    let scene = &csi.0;
    let name = csi.volume(|_, _| {});
    let gateway = Gateway::to(kube, |uri| {
        let refusal = http::Response::builder().status(403).body("no status writes".into()).unwrap();
        if uri.path().ends_with("/status") { Treatment::Answer(refusal) } else { Treatment::Pass }
    });
    let _watcher = scene.watcher(&format!("--kubeconfig {} {}", gateway.config, csi.flag()));
    scene.request(&name, "2Gi");
    scene.await_event(&name, "VolumeResizeFailed", "no status writes");
    let size = scene.ceph.size(&scene.image_of(&name));
    assert_eq!(scene.pv(&name)["spec"]["capacity"]["storage"], format!("{}Gi", size / GIB));
    size
}

#[test]
fn neither_the_image_nor_the_pv_depends_on_the_mark() {
    assert_eq!(size_without_a_mark(Kube::without_expander()), 2 * GIB);
}

#[test]
fn a_claim_that_changes_under_the_expander_costs_no_second_resize() {
    let scene = Scene::new(Kube::without_expander());
    let mut watcher = scene.watcher("RBD_SIDECAR_TEST_FAULT=image-located");
    let name = scene.volume();
    scene.request(&name, "2Gi");
    watcher.await_hold();
    scene.patch_status(&name, json!({"conditions": [{"type": "Resizing", "status": "True"}]}));
    watcher.release_hold();
    scene.await_grown(&name, "2Gi", 2 * GIB);
    assert_eq!(watcher.log().matches("holding for a test").count(), 1);
}

#[test]
fn quick_edits_end_at_the_last() {
    let scene = Scene::new(Kube::shared());
    let _watcher = scene.watcher("");
    let name = scene.block_volume();
    for size in ["2Gi", "3Gi", "4Gi", "5Gi"] {
        scene.request(&name, size);
    }
    scene.await_grown(&name, "5Gi", 5 * GIB);
}

#[test]
fn quantities_are_exact_and_the_pv_gets_the_real_size() {
    let scene = Scene::new(Kube::shared());
    let _watcher = scene.watcher("");
    let name = scene.block_volume();
    for (request, capacity, mib) in [
        ("1.1Gi", "1127Mi", 1127),
        ("1.5Gi", "1536Mi", 1536),
        ("2G", "1908Mi", 1908),
        ("3e9", "2862Mi", 2862),
    ] {
        scene.request(&name, request);
        scene.await_grown(&name, capacity, mib * MIB);
    }
    scene.ceph.run(format!("rbd resize kube/{name} --size 10G"));
    scene.request(&name, "4Gi");
    scene.await_grown(&name, "10Gi", 10 * GIB);
}

#[test]
fn the_protocol_is_followed_and_then_nothing_is_written() {
    let status = "patch persistentvolumeclaims/status ";
    let volume = "patch persistentvolumes ";
    // Only a growth that is not quick says on the claim that it is under way.
    assert_eq!(writes_of_a_growth("quick=0s"), [status, volume, status, volume]);
    assert_eq!(writes_of_a_growth("quick=1h"), [volume, status, volume]);
}

fn writes_of_a_growth(waits: &str) -> Vec<String> {
    let scene = Scene::new(Kube::without_expander());
    let mut watcher = scene.watcher(&format!("RBD_SIDECAR_TEST_WAITS={waits}"));
    let name = scene.volume();
    scene.patch_status(&name, json!({"conditions": [{"type": "Backup", "status": "True"}]}));
    scene.request(&name, "2Gi");
    scene.await_event(&name, "FileSystemResizeRequired", "");
    scene.await_event(&name, "Resizing", "2 GiB");
    let mut conditions = scene.conditions(&name);
    conditions.sort();
    assert_eq!(conditions, ["Backup", "FileSystemResizePending"]);
    assert_eq!(
        (watcher.metric("claim_expansion_seconds_count"), watcher.metric("claims_waiting")),
        (1.0, 0.0)
    );
    finish_on_node(&scene, &name);
    wait_until("the annotation to go", || scene.pv(&name)["metadata"]["annotations"][PRE_RESIZE].is_null());

    watcher.stop();
    let _restarted = scene.watcher("");
    scene.let_watcher_catch_up();
    let writes: Vec<_> = scene
        .kube
        .writes_by(&scene.id)
        .iter()
        .filter_map(|write| write.strip_suffix(&name).map(String::from))
        .collect();

    let requests = scene.kube.requests_by(&scene.id);
    assert!(
        requests
            .iter()
            .filter(|request| request.contains("secrets"))
            .all(|request| *request == format!("get secrets {}", scene.id))
    );
    writes
}

#[test]
fn a_kill_between_any_two_steps_changes_nothing_in_the_end() {
    for kube in [Kube::without_expander(), Kube::shared()] {
        let scene = Scene::new(kube);
        for step in ["image-located", "resizing", "image-grown", "volume-grown"] {
            let names = [scene.volume(), scene.block_volume()];
            for name in &names {
                let doomed = scene.watcher(&format!("RBD_SIDECAR_TEST_FAULT={step} --lock-lease 1s"));
                scene.request(name, "2Gi");
                doomed.await_hold();
                assert_eq!(
                    scene.pv(name)["spec"]["capacity"]["storage"],
                    if step == "volume-grown" { "2Gi" } else { "1Gi" }
                );
                drop(doomed);
                let _successor = scene.watcher("");
                scene.await_grown(name, "2Gi", 2 * GIB);
            }
            assert_eq!(
                names.map(|name| scene.pv(&name)["metadata"]["annotations"][PRE_RESIZE].clone()),
                [json!("1Gi"), Value::Null]
            );
        }
    }
}

#[test]
fn a_pv_that_shows_up_late_or_was_edited_by_hand_is_grown() {
    let scene = Scene::new(Kube::without_expander());
    let late = scene.ceph.image("layering").replace("kube/", "");
    let edited = scene.volume();
    scene.patch_pv(&edited, json!({"spec": {"capacity": {"storage": "2Gi"}}}));
    scene.request(&edited, "2Gi");
    let _watcher = scene.watcher("");
    scene.await_grown(&edited, "2Gi", 2 * GIB);

    let (mut volume, mut claim) = scene.objects(&late);
    claim["spec"]["resources"]["requests"]["storage"] = "3Gi".into();
    let uid = scene.kube.create(&scene.path("persistentvolumeclaims"), claim)["metadata"]["uid"].clone();
    scene.let_watcher_catch_up();
    volume["spec"]["claimRef"] = json!({"namespace": scene.id, "name": late, "uid": uid});
    scene.kube.create("persistentvolumes", volume);
    scene.await_grown(&late, "3Gi", 3 * GIB);
}

#[test]
fn claims_on_a_dead_cluster_delay_no_other_and_show_in_the_metrics() {
    let scene = Scene::new(Kube::shared());
    // It takes connections and says nothing, so each attempt has to time out.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let watcher = scene.watcher("");
    let dead = silent.local_addr().unwrap().to_string();
    let names: Vec<_> = (0..20)
        .map(|_| scene.volume_with(|volume, _| volume["spec"]["rbd"]["monitors"] = json!([dead])))
        .collect();
    let good = scene.volume();
    names.iter().for_each(|name| scene.request(name, "2Gi"));
    scene.request(&good, "2Gi");
    scene.await_grown(&good, "2Gi", 2 * GIB);
    // None of them has even finished its first attempt.
    assert_eq!(watcher.metric("operations_total{operation=\"resize\",outcome=\"CLUSTER_UNREACHABLE\"}"), 0.0);
    assert_has(scene.await_event(&names[0], "VolumeResizeFailed", "CLUSTER_UNREACHABLE"), &dead);
    assert!(watcher.metric("claims_waiting") == 20.0 && watcher.metric("oldest_claim_wait_seconds") > 10.0);

    let file = scratch();
    std::fs::write(file.path().join("metrics"), watcher.http("/metrics").1).unwrap();
    let check = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(std::fs::File::open(file.path().join("metrics")).unwrap())
        .output()
        .unwrap();
    assert!(check.status.success(), "{check:?}");
    names.iter().for_each(|name| scene.kube.delete(&scene.claim_path(name)));
    wait_until("the gauge to fall", || watcher.metric("claims_waiting") == 0.0);
}

#[test]
fn a_dry_run_says_what_it_would_do_and_writes_nothing() {
    let scene = Scene::new(Kube::without_expander());
    let name = scene.volume();
    let huge = scene.volume();
    scene.request(&name, "2Gi");
    scene.request(&huge, "100Ti");
    scene.kube.create(&scene.path("persistentvolumeclaims"), claim_json("new", &scene.id, "1Gi"));
    for flag in ["--dry-run", "--read-only"] {
        let watcher = scene.watcher(&format!("{flag} --leader-elect --provisioner ceph.com/rbd"));
        assert_has(
            watcher.await_log("would grow"),
            format!("image=kube/{name} before_bytes={GIB} after_bytes={}", 2 * GIB),
        );
        watcher.await_log("VolumeResizeRefused");
        watcher.await_log("would provision");
    }
    assert_eq!(scene.kube.writes_by(&scene.id), [""; 0]);
    scene.assert_untouched(&name);
}

#[test]
fn the_api_server_is_waited_for_at_the_start_and_after_a_restart() {
    let kube = Kube::private(Kube::DEFAULT, "");
    let scene = Scene::new(&kube);
    let folder = scratch();
    let name = scene.block_volume();
    let config = folder.path().join("kubeconfig");
    kube.lab.run("kill kube-apiserver");
    let watcher = Sidecar::launch(&format!("--watch-claims --kubeconfig {}", config.display()));
    watcher.await_log("waiting for a Kubernetes configuration");
    let admin = std::fs::read_to_string(&kube.config).unwrap();
    std::fs::write(&config, admin.replace("token: \"", "token: \"expired")).unwrap();
    watcher.await_log("waiting for the Kubernetes API");
    std::fs::write(&config, admin).unwrap();

    for gib in [2, 3] {
        wait_until("/readyz to say why", || {
            watcher.http("/readyz").1.contains("the API server is unreachable")
        });
        assert_eq!(watcher.http("/livez").0, 200);
        kube.lab.run("start kube-apiserver");
        watcher.await_ready();
        scene.request(&name, &format!("{gib}Gi"));
        scene.await_grown(&name, &format!("{gib}Gi"), gib * GIB);
        kube.lab.run("kill kube-apiserver");
    }
}

#[test]
fn a_pv_raised_by_hand_is_checked_even_when_the_controller_manager_believed_it() {
    let scene = Scene::new(Kube::shared());
    let name = scene.volume();
    scene.patch_pv(&name, json!({"spec": {"capacity": {"storage": "5Gi"}}}));
    scene.request(&name, "2Gi");
    wait_until("the hand-over to the node", || scene.conditions(&name) == ["FileSystemResizePending"]);
    let _watcher = scene.watcher("");
    scene.await_grown(&name, "2Gi", 2 * GIB);
}

#[test]
fn a_block_claim_gets_the_real_size_even_when_the_controller_manager_finishes_first() {
    let scene = Scene::new(Kube::shared());
    let mut watcher = scene.watcher("RBD_SIDECAR_TEST_FAULT=volume-grown");
    let name = scene.block_volume();
    scene.request(&name, "2G");
    watcher.await_hold();
    wait_until("the controller manager", || scene.claim(&name)["status"]["capacity"]["storage"] == "2G");
    watcher.release_hold();
    scene.await_grown(&name, "1908Mi", 1908 * MIB);
}
