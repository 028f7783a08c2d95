//! `rbd-sidecar audit`.

use std::collections::BTreeSet;
use std::process::Command;

use crate::harness::*;

#[test]
fn every_kind_of_trouble_is_found_and_nothing_is_changed() {
    let (ceph, kube) = (Ceph::private(""), Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off"));
    let scene = Scene::with(&kube, &ceph, |_| {});
    let line =
        format!("audit --ceph-timeout 2s --kubeconfig {}", kube.config_as("auditor", "system:masters"));
    let audit = |flags: &str| Run::of(&mut Sidecar::command(&format!("{line} {flags}")));

    let healthy = scene.volume();
    assert_has(audit("--ignore blocks-upgrade").ok(), "Volumes: 1. Findings: 0. Unchecked: 0.");
    let dead = scene.volume_with(|volume, _| {
        volume["spec"]["rbd"]["monitors"] = json!([format!("127.0.0.1:{}", closed_port())])
    });
    let run = audit("--ignore blocks-upgrade");
    assert!(run.code == 9 && run.stdout.contains("CLUSTER_UNREACHABLE") && run.stderr.is_empty(), "{run:?}");

    let [stuck, missing, larger] = [(); 3].map(|()| scene.volume());
    scene.request(&stuck, "2Gi");
    ceph.run(format!("rbd rm kube/{missing}"));
    ceph.run(format!("rbd resize kube/{larger} --size 3G"));
    let original = scene.volume();
    let twin = scene.volume_with(|volume, _| volume["spec"]["rbd"]["image"] = original.clone().into());
    let shared = scene
        .volume_with(|volume, _| volume["spec"]["accessModes"] = json!(["ReadWriteOnce", "ReadWriteMany"]));
    let classless = scene.volume_with(|volume, claim| {
        (volume["spec"]["storageClassName"], claim["spec"]["storageClassName"]) = ("".into(), "".into())
    });
    scene.secret("wrong", json!({"key": WRONG_KEY}));
    let [wrong, absent] = ["wrong", "absent"].map(|name| {
        scene.volume_with(|volume, _| volume["spec"]["rbd"]["secretRef"] = json!({"name": name}))
    });
    let released =
        scene.volume_with(|volume, _| volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into());
    kube.delete(&scene.claim_path(&released));
    wait_until("the deletion to fail", || scene.pv(&released)["status"]["phase"] == "Failed");
    let [orphan, inline] =
        [1, 2].map(|n| format!("kubernetes-dynamic-pvc-00000000-0000-0000-0000-00000000000{n}"));
    [&orphan, &inline].iter().for_each(|name| drop(ceph.run(format!("rbd create kube/{name} --size 1"))));
    let volumes =
        json!([{"name": "a", "rbd": {"monitors": [ceph.monitor], "pool": "kube", "image": inline}}]);
    kube.create("namespaces/default/pods", json!({"metadata": {"name": "inline"}, "spec": {"containers": [{"name": "a", "image": "a"}], "volumes": volumes}}));

    let images = ceph.run("rbd ls kube");
    let run = audit("-o json");
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let findings = report["findings"].as_array().unwrap();
    let found: BTreeSet<_> = findings
        .iter()
        .map(|finding| format!("{} {}", text(&finding["kind"]), text(&finding["object"])))
        .collect();
    let mut expected = BTreeSet::from([
        format!("expansion-stuck pvc/{}/{stuck}", scene.id),
        format!("image-missing pv/{missing}"),
        format!("size-mismatch pv/{larger}"),
        format!("shared-image pv/{original}"),
        format!("shared-image pv/{twin}"),
        format!("shared-file-system pv/{shared}"),
        format!("expansion-forbidden pv/{classless}"),
        format!("bad-secret pv/{wrong}"),
        format!("bad-secret pv/{absent}"),
        format!("pending-deletion pv/{released}"),
        format!("orphan-image image/kube/{orphan}"),
        "blocks-upgrade pod/default/inline".into(),
        format!("blocks-upgrade storageclass/{}", scene.id),
    ]);
    let all = [
        &healthy, &dead, &stuck, &missing, &larger, &original, &twin, &shared, &classless, &wrong, &absent,
        &released,
    ];
    expected.extend(all.map(|name| format!("blocks-upgrade pv/{name}")));
    assert_eq!((run.code, found), (8, expected));
    assert!(findings.iter().all(|finding| text(&finding["remedy"]).ends_with('.')));
    let unchecked: BTreeSet<_> =
        report["unchecked"].as_array().unwrap().iter().map(|entry| text(&entry["object"])).collect();
    assert_eq!(unchecked, [format!("pv/{dead}"), format!("pv/{classless}")].into());
    assert_eq!(report["secrets"], json!([{"namespace": scene.id, "name": scene.id}]));

    // `script` gives it a terminal.
    let on_terminal = Run::of(
        Command::new("script")
            .args(["-qec", &format!("stty cols 100 rows 40; {SIDECAR} {line}"), "/dev/null"])
            .env("TERM", "xterm")
            .env("CEPH_CONF", "/dev/null"),
    );
    for part in [
        "Checking volumes",
        "expansion-stuck (1)",
        "it asks for 2 GiB and has 1 GiB",
        "the API server refuses to enlarge",
        "Remedy:",
    ] {
        assert_has(&on_terminal.stdout, part);
    }
    assert_eq!((kube.writes_by("auditor"), ceph.run("rbd ls kube")), (vec![], images));
}
