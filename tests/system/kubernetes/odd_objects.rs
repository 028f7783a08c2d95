//! Objects that are strange, unreadable or huge trouble only themselves.

use std::sync::LazyLock;

use super::provisioner::{FLAG, inherited, order};
use crate::harness::*;

/// Apart from the shared one, whose volumes in dead clusters would make an audit slow.
pub fn control_plane() -> &'static Kube {
    static SHARED: LazyLock<Kube> = LazyLock::new(|| Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off"));
    &SHARED
}

/// The report. It has findings, since every in-tree volume blocks an upgrade.
#[track_caller]
pub fn audit(kubeconfig: &str) -> String {
    let run = Run::of(&mut Sidecar::command(&format!("audit -o json --kubeconfig {kubeconfig}")));
    assert_eq!(run.code, 8, "{run:?}");
    run.stdout
}

/// Returns the stored claim as text, which may be too deep or too large to be worth parsing.
fn create_claim(scene: &Scene, edit: impl FnOnce(&mut Value)) -> String {
    let mut claim = claim_json(&unique(), "another-class", "1Gi");
    edit(&mut claim);
    let request = http::Request::post(format!("/api/v1/{}", scene.path("persistentvolumeclaims")));
    let request = request.header("content-type", "application/json").body(claim.to_string().into_bytes());
    block_on(scene.kube.client.request_text(request.unwrap())).unwrap()
}

fn assert_claims_are_provisioned_and_grown(scene: &Scene) {
    let (claim, _) = order(scene, |_| {});
    scene.await_bound(&claim);
    scene.request(&claim, "2Gi");
    scene.await_grown(&claim, "2Gi", 2 * GIB);
}

#[test]
fn a_time_in_the_year_9999_or_deep_nesting_stops_neither_controllers_nor_audit() {
    let scene = Scene::new(control_plane());
    let running = scene.watcher(FLAG);
    let late = scene.volume();
    running.await_ready();
    let time = "9999-12-31T23:59:59Z";
    scene.patch_status(
        &late,
        json!({"conditions": [{"type": "Resizing", "status": "True", "lastTransitionTime": time}]}),
    );
    let fields = (0..130).fold(json!({}), |inner, _| json!({"f:a": inner}));
    let entry = json!({"manager": "a", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": fields});
    let stored = create_claim(&scene, |claim| claim["metadata"]["managedFields"] = json!([entry]));
    assert_has(stored, "{\"f:a\":".repeat(130));

    assert_has(audit(&scene.kube.config), format!("pv/{late}"));
    // The first met them in a watch, and the second meets them in a list.
    assert_claims_are_provisioned_and_grown(&scene);
    drop(running);
    let _restarted = scene.watcher(FLAG);
    assert_claims_are_provisioned_and_grown(&scene);
    scene.request(&late, "2Gi");
    scene.await_grown(&late, "2Gi", 2 * GIB);
}

#[test]
fn an_unreadable_volume_is_named_and_makes_only_deletes_wait() {
    let scene = Scene::new(control_plane());
    let gateway = Gateway::to(scene.kube, |_| Treatment::Replace(r#""user":"unreadable""#, r#""user":7"#));
    let unreadable = scene.volume_with(|volume, _| volume["spec"]["rbd"]["user"] = "unreadable".into());
    let named = format!("PersistentVolume {unreadable} cannot be read");
    let own_cluster = format!("--ceph-conf {} --ceph-user kube", scene.ceph.conf);
    let sidecar =
        scene.watcher(&format!("{FLAG} --protect-bound {own_cluster} --kubeconfig {}", gateway.config));
    sidecar.await_log(&named);
    assert_claims_are_provisioned_and_grown(&scene);
    assert_has(audit(&gateway.config), &named);

    let released = inherited(&scene, |_| {});
    scene.kube.delete(&scene.claim_path(&released));
    scene.await_event(&released, "VolumeFailedDelete", &named);
    sidecar.cli(format!("delete kube/{unreadable}")).fails(7, &named);
    [&released, &unreadable].iter().for_each(|name| scene.assert_untouched(name));

    scene.unbind(&unreadable);
    wait_until("the PV to go", || scene.pv(&released).is_null());
    assert!(!scene.ceph.exists(&format!("kube/{released}")));
}

#[test]
fn text_from_an_object_is_cut_and_escaped() {
    let scene = Scene::with(control_plane(), Ceph::shared(), |class| {
        class["parameters"][format!("a\u{2028}{}", "b".repeat(100_000))] = "c".into()
    });
    let reversed = scene.volume_with(|volume, _| volume["spec"]["rbd"]["image"] = "a\u{202e}b".into());
    scene.request(&reversed, "2Gi");
    order(&scene, |_| {});
    let is_plain =
        |text: &str| !text.contains(['\u{2028}', '\u{202e}']) && text.lines().all(|line| line.len() < 5000);
    for format in ["text", "json"] {
        let sidecar = scene.watcher(&format!("{FLAG} --log-format {format}"));
        let [long, escaped] =
            ["ProvisioningFailed", "VolumeResizeFailed"].map(|reason| sidecar.await_log(reason));
        assert!(is_plain(&sidecar.log()), "{}", sidecar.log());
        assert_has(long, "bbb… (100");
        assert_has(escaped, "202e");
    }
    let report = audit(&scene.kube.config);
    assert!(is_plain(&report) && report.contains("a\\u202eb"), "{report}");
}

#[test]
fn huge_claims_take_little_memory() {
    let kube = Kube::private(Kube::DEFAULT, "LAB_KCM=off");
    let small: Value = (0..20_000).map(|n| (format!("a{n}"), "b")).collect();
    let large = json!({"a": "b".repeat(250_000)});
    for (count, annotations, load) in [
        (25, small, "25 claims with 20,000 annotations"),
        (250, large, "250 claims with a 250 kB annotation"),
    ] {
        let scene = Scene::new(&kube);
        for _ in 0..count {
            create_claim(&scene, |claim| claim["metadata"]["annotations"] = annotations.clone());
        }
        let sidecar = scene.watcher(&format!("{FLAG} --ceph-conf {} --ceph-user kube", scene.ceph.conf));
        sidecar.await_ready();
        sidecar.assert_peak_data_below(64, load);
        drop(sidecar);
        let claims = http::Request::delete(format!("/api/v1/{}", scene.path("persistentvolumeclaims")));
        block_on(kube.client.request_text(claims.body(Vec::new()).unwrap())).unwrap();
    }
}
