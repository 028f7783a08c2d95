//! `serve --autogrow`, with a real Prometheus. The test plays the kubelets.

use super::csi_cluster::rows;
use crate::harness::*;

const LIMIT: &str = "rbd-sidecar/autogrow-limit";
const UNCHECKED: &str = "rbd-sidecar/autogrow-unchecked-pool";

fn annotate(scene: &Scene, path: &str, annotations: Value) {
    scene.kube.patch(path, json!({"metadata": {"annotations": annotations}}));
}

/// The shared Ceph has no manager, and so says nothing of its room.
fn scene_without_room() -> Scene<'static> {
    Scene::with(Kube::without_expander(), Ceph::shared(), |class| {
        class["metadata"]["annotations"] = json!({UNCHECKED: "true"})
    })
}

fn grower(scene: &Scene, prometheus: &Prometheus, flags: &str) -> Sidecar {
    scene.sidecar(&format!("--autogrow {} --autogrow-interval 1s {flags}", prometheus.url))
}

fn series(scene: &Scene, claim: &str, gib: i64, percent: i64) -> String {
    let capacity = gib * GIB / 100 * 97;
    kubelet_series(&format!("{}/{claim}", scene.id), "", capacity, capacity / 100 * percent)
}

fn request(scene: &Scene, claim: &str) -> String {
    scene.claim(claim)["spec"]["resources"]["requests"]["storage"].as_str().unwrap().into()
}

/// Returns once a whole pass has begun and ended.
fn await_pass(sidecar: &Sidecar) {
    let passes = || sidecar.metric("reconcile_duration_seconds_count{controller=\"autogrow\"}");
    let before = passes();
    wait_until("a pass", || passes() >= before + 2.0);
}

fn finish_on_node(scene: &Scene, claim: &str, gib: i64) {
    scene.await_grown(claim, &format!("{gib}Gi"), gib * GIB);
    scene.patch_status(claim, json!({"capacity": {"storage": format!("{gib}Gi")}, "conditions": null}));
}

#[test]
fn a_claim_grows_once_for_each_set_of_figures_and_stops_at_its_limit() {
    let (scene, prometheus) = (scene_without_room(), Prometheus::start());
    let [name, unmarked] = [(); 2].map(|()| scene.volume());
    annotate(&scene, &scene.claim_path(&name), json!({LIMIT: " 3 GiB"}));
    let export = |gib, percent| {
        prometheus.export(&[series(&scene, &name, gib, percent), series(&scene, &unmarked, 1, 99)])
    };
    export(1, 85);
    grower(&scene, &prometheus, "--dry-run").await_log("dry run: would grow it from 1 GiB to 2 GiB");
    assert!(request(&scene, &name) == "1Gi" && !scene.pv(&name).to_string().contains("autogrown"));

    for (step, expected) in [("growth-noted", "1Gi"), ("growth-requested", "2Gi")] {
        grower(&scene, &prometheus, &format!("RBD_SIDECAR_TEST_FAULT={step}")).await_hold();
        assert_eq!(request(&scene, &name), expected);
    }
    let sidecar = grower(&scene, &prometheus, "--watch-claims");
    finish_on_node(&scene, &name, 2);
    await_pass(&sidecar);
    assert_eq!(
        (request(&scene, &name), sidecar.metric("autogrow_claims{state=\"growing\"}")),
        ("2Gi".into(), 1.0)
    );

    export(2, 85);
    scene.await_event(&name, "Autogrowing", "from 2 GiB to 3 GiB, since it has 298 MiB of 1.9 GiB free");
    finish_on_node(&scene, &name, 3);
    export(3, 85);
    scene.await_event(&name, "AutogrowRefused", "cannot grow within its limit of 3 GiB");
    await_pass(&sidecar);
    assert_eq!(
        sidecar
            .metric(&format!("autogrow_refused_claim{{claim=\"{}/{name}\",state=\"at_limit\"}}", scene.id)),
        1.0
    );
    assert_eq!([request(&scene, &name), request(&scene, &unmarked)], ["3Gi", "1Gi"]);

    // The image has more allocated than the file system says that it uses.
    scene.ceph.run(format!("rbd bench kube/{unmarked} --io-type write --io-size 4K --io-total 400K --io-pattern rand --rbd-cache=false"));
    prometheus.export(&[series(&scene, &unmarked, 1, 1)]);
    let table = scene.command(&format!("volumes --usage --prometheus {}", prometheus.url)).ok();
    assert!(
        table.contains("FILE SYSTEM") && table.contains("`fstrim` on its file system would free up to"),
        "{table}"
    );
    drop(prometheus);
    wait_until("the silence", || sidecar.metric("autogrow_source_silent_seconds") > 1.0);
}

#[test]
fn the_most_urgent_claim_gets_the_room_that_the_pool_has() {
    let ceph = Ceph::private("");
    let (scene, prometheus) = (Scene::with(Kube::without_expander(), &ceph, |_| {}), Prometheus::start());
    annotate(&scene, &format!("namespaces/{}", scene.id), json!({LIMIT: "9Gi", UNCHECKED: "true"}));
    let [full, fuller] = [(); 2].map(|()| scene.volume());
    prometheus.export(&[series(&scene, &full, 1, 85), series(&scene, &fuller, 1, 95)]);
    let sidecar = grower(&scene, &prometheus, "");
    scene.await_event(&fuller, "AutogrowRefused", "the room in its pool is unknown");
    drop(sidecar);

    ceph.run(format!("ceph osd pool set-quota kube max_bytes {}", 3 * GIB / 2));
    ceph.start_manager("");
    let sidecar = grower(&scene, &prometheus, "");
    scene.await_event(
        &full,
        "AutogrowRefused",
        "too little for 1 GiB more beside the 1 GiB of the last hour",
    );
    drop(sidecar);
    let status = Run::of(&mut Sidecar::command(&format!(
        "status --prometheus {} --kubeconfig {}",
        prometheus.url, scene.kube.config
    )))
    .stdout;
    let row = |start: &str| {
        status.lines().find(|line| line.starts_with(start)).unwrap_or_else(|| panic!("{status}"))
    };
    assert_has(row(&format!("{}/{fuller}", scene.id)), "95%");
    assert_has(&status, " times");
    let sidecar = grower(&scene, &prometheus, "");
    await_pass(&sidecar);
    assert_eq!(
        (
            [request(&scene, &full), request(&scene, &fuller)],
            sidecar.metric("autogrow_claims{state=\"pool\"}")
        ),
        (["1Gi", "2Gi"].map(String::from), 1.0)
    );
    drop(sidecar);

    ceph.run("ceph osd set-nearfull-ratio 0.00001");
    ceph.scribble(&format!("kube/{full}"), 8);
    wait_until("Ceph's flag", || ceph.run("ceph osd pool ls detail").contains("nearfull"));
    ceph.run("ceph osd pool set-quota kube max_bytes 0");
    let _sidecar = grower(&scene, &prometheus, "");
    scene.await_event(&full, "AutogrowRefused", "near full");
    assert_eq!(request(&scene, &full), "1Gi");
}

#[test]
fn replicas_grow_to_one_size_within_their_quota_and_a_bad_value_grows_nothing() {
    let (scene, prometheus) = (scene_without_room(), Prometheus::start());
    let names = ["data-db-0", "data-db-1", "data-db-2"];
    for name in names {
        scene.volume_with(|_, claim| claim["metadata"]["name"] = name.into());
    }
    let set = format!("/apis/apps/v1/{}", scene.path("statefulsets"));
    let mut manifest = super::snapshot_sets::stateful_set(&["data"]);
    manifest["metadata"]["annotations"] =
        json!({LIMIT: "9Gi", "rbd-sidecar/autogrow-by": "20", "rbd-sidecar/autogrow-together": "yes"});
    scene.kube.create(&set, manifest);
    let [hard, used] = ["5Gi", "3Gi"].map(|size| json!({"requests.storage": size}));
    scene
        .kube
        .create(&scene.path("resourcequotas"), json!({"metadata": {"name": "q"}, "spec": {"hard": hard}}));
    scene.kube.patch(&scene.path("resourcequotas/q/status"), json!({"status": {"hard": hard, "used": used}}));
    prometheus.export(&[series(&scene, names[0], 1, 85), series(&scene, names[1], 1, 5)]);

    let sidecar = grower(&scene, &prometheus, "");
    wait_until("the refusal", || sidecar.metric("autogrow_claims{state=\"bad_settings\"}") == 3.0);
    sidecar.await_log("on its StatefulSet, rbd-sidecar/autogrow-by is");
    let audit = Run::of(&mut Sidecar::command(&format!(
        "audit -o json --ceph-timeout 1s --kubeconfig {}",
        scene.kube.config
    )));
    let findings =
        rows(&serde_json::from_str::<Value>(&audit.stdout).unwrap()["findings"], &["kind", "object"]);
    assert!(findings.contains(&format!("bad-autogrow statefulset/{}/db", scene.id)), "{findings:?}");
    assert_eq!(request(&scene, names[0]), "1Gi");

    annotate(&scene, &format!("{set}/db"), json!({"rbd-sidecar/autogrow-by": "20%"}));
    wait_until("the quota to refuse", || sidecar.metric("autogrow_claims{state=\"quota\"}") == 1.0);
    scene.kube.delete(&scene.path("resourcequotas/q"));
    wait_until("one size", || names.map(|name| request(&scene, name)) == ["2Gi"; 3]);
}

#[test]
fn a_claim_that_another_autoscaler_has_or_that_is_being_rolled_back_is_left_alone() {
    let (scene, prometheus) = (scene_without_room(), Prometheus::start());
    annotate(&scene, &scene.class_path(), json!({LIMIT: "9Gi"}));
    let [theirs, mixed] = [(); 2].map(|()| scene.volume());
    annotate(&scene, &scene.claim_path(&theirs), json!({"resize.topolvm.io/storage_limit": "5Gi"}));
    scene.command(&format!("snapshot create pvc/{mixed} good")).ok();
    scene.kill_at("rolling-back", &format!("snapshot rollback pvc/{mixed} good"), || {});
    prometheus.export(&[series(&scene, &theirs, 1, 95), series(&scene, &mixed, 1, 95)]);
    let _sidecar = grower(&scene, &prometheus, "");
    scene.await_event(&theirs, "AutogrowRefused", "pvc-autoresizer");
    scene.await_event(&mixed, "AutogrowRefused", "rollback");
    assert_eq!([request(&scene, &theirs), request(&scene, &mixed)], ["1Gi"; 2]);
}

/// The API server stands in for a Prometheus behind a proxy that asks for a token. It knows no queries.
#[test]
fn the_token_goes_only_to_a_server_that_the_ca_has_signed() {
    let scene = scene_without_room();
    let config = kube::config::Kubeconfig::read_from(&scene.kube.config).unwrap();
    let server = config.clusters[0].cluster.clone().unwrap();
    let (url, ca) = (server.server.unwrap(), server.certificate_authority.unwrap());
    let folder = scratch();
    let file = folder.path().join("token");
    let ask = |token: &str, flags: &str, answer: &str| {
        std::fs::write(&file, token).unwrap();
        let flags = format!("--autogrow {url} --prometheus-token-file {} {flags}", file.display());
        assert_has(scene.sidecar(&flags).await_log("no figures, so nothing grows"), answer);
    };
    let token =
        serde_json::to_value(&config.auth_infos[0]).unwrap()["user"]["token"].as_str().unwrap().to_owned();
    ask(&format!("{token}\n"), &format!("--prometheus-ca {ca}"), "404");
    ask("wrong", &format!("--prometheus-ca {ca}"), "401");
    ask(&token, "", "certificate");
}

#[test]
fn another_clusters_series_grow_nothing() {
    let (scene, prometheus) = (scene_without_room(), Prometheus::start());
    let name = scene.volume();
    annotate(&scene, &scene.class_path(), json!({LIMIT: "9Gi"}));
    let series = |labels, used| kubelet_series(&format!("{}/{name}", scene.id), labels, GIB, used);
    prometheus.export(&[series(r#",node="a-stranger""#, GIB)]);
    let sidecar = grower(&scene, &prometheus, "");
    await_pass(&sidecar);
    prometheus.export(&[series(r#",cluster="ours""#, 0), series(r#",cluster="theirs""#, GIB)]);
    sidecar.await_log("several clusters (cluster=ours, cluster=theirs)");
    let labelled = grower(&scene, &prometheus, "--prometheus-label cluster=ours");
    await_pass(&labelled);
    assert_eq!(
        (request(&scene, &name), labelled.metric("autogrow_claims{state=\"watched\"}")),
        ("1Gi".into(), 1.0)
    );
    prometheus.export(&[series(r#",cluster="ours""#, GIB), series(r#",cluster="theirs""#, 0)]);
    wait_until("the growth", || request(&scene, &name) == "2Gi");

    let token = format!("serve --autogrow {} --prometheus-token-file {}", prometheus.url, scene.kube.config);
    Run::of(&mut Sidecar::command(&token)).fails(2, "https://");
}
