//! `rbd-sidecar audit`.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::provisioner::{FLAG, order};
use crate::harness::*;

#[test]
fn every_kind_of_trouble_is_found_and_nothing_is_changed() {
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off");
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

/// Each as `KIND: DETAIL`, and whole.
fn findings_of(kube: &Kube) -> Vec<(String, Value)> {
    let line = format!("audit -o json --ignore blocks-upgrade --kubeconfig {}", kube.config);
    let report: Value = serde_json::from_str(&Run::of(&mut Sidecar::command(&line)).stdout).unwrap();
    let describe = |finding: &Value| format!("{}: {}", finding["kind"].as_str().unwrap(), finding["detail"]);
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| (describe(finding), finding.clone()))
        .collect()
}

#[test]
fn findings_give_the_real_cause_and_name_their_claim() {
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "");
    let scene = Scene::with(&kube, &ceph, |_| {});
    let healthy = Scene::with(&kube, &ceph, |_| {});
    let _expander = healthy.watcher("");
    let unmounted = healthy.volume();
    healthy.request(&unmounted, "2Gi");
    healthy.await_event(&unmounted, "FileSystemResizeRequired", "");

    let resources = [
        "persistentvolumes",
        "persistentvolumeclaims",
        "persistentvolumeclaims/status",
        "storageclasses",
        "events",
        "endpoints",
    ];
    kube.grant(&scene.id, json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]));
    let _sidecar =
        scene.watcher(&format!("{FLAG} --kubeconfig {}", kube.config_as(&scene.id, "system:authenticated")));
    let volume = scene.volume_with(|_, claim| claim["metadata"]["name"] = "data-db-0".into());
    scene.request("data-db-0", "2Gi");
    scene.await_event("data-db-0", "VolumeResizeFailed", "forbidden");
    scene.await_event(&order(&scene, |_| {}).0, "ProvisioningFailed", "forbidden");
    let template =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template, "volumeClaimTemplates": [claim_json("data", &scene.id, "1Gi")]});
    kube.create(
        &format!("/apis/apps/v1/{}", scene.path("statefulsets")),
        json!({"metadata": {"name": "db"}, "spec": spec}),
    );
    scene.volume_with(|volume, _| volume["spec"]["rbd"]["user"] = "client.kube".into());
    scene.secret("crowded", json!({"key": ceph.key, "user": "kube"}));
    scene.volume_with(|volume, _| volume["spec"]["rbd"]["secretRef"] = json!({"name": "crowded"}));
    // The reason for `unmountable`.
    assert_ne!(ceph.attempt(format!("rbd ls kube --id client.kube --key={}", ceph.key)).code, 0);

    let mut found = findings_of(&kube);
    let forbidden = format!("reading Secret {0}/{0} is forbidden", scene.id);
    found.sort_by(|a, b| a.0.cmp(&b.0));
    let expected = [
        ["expansion-stuck", &forbidden],
        ["provisioning-stuck", &forbidden],
        ["template-too-small", "1 GiB, and its claims for up to 2 GiB"],
        ["unmountable", "entries that differ"],
        ["unmountable", "client.kube"],
        ["waiting-for-mount", "a node has yet"],
    ];
    let lines = Vec::from_iter(found.iter().map(|(line, _)| line));
    assert!(
        lines.len() == expected.len()
            && lines.iter().zip(expected).all(|(line, parts)| parts.iter().all(|part| line.contains(part))),
        "{lines:#?}"
    );
    assert!(!found[5].1["remedy"].to_string().contains("serve"));
    let fields = ["claim", "workloads", "volume", "volume_kind", "requested_bytes", "size_bytes"]
        .map(|name| &found[0].1[name]);
    assert_eq!(
        json!(fields),
        json!([format!("{}/data-db-0", scene.id), ["statefulset/db"], volume, "in-tree", 2 * GIB, GIB])
    );
}

#[test]
fn a_volume_that_is_provisioned_during_the_audit_is_no_orphan() {
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "");
    let scene = Scene::with(&kube, &ceph, |_| {});
    let is_reached = Arc::new(AtomicBool::new(false));
    let is_held = Arc::new(AtomicBool::new(true));
    let gateway = Gateway::to(&kube, {
        let is_reached = is_reached.clone();
        let is_held = is_held.clone();
        move |uri| {
            // The audit lists pods after the PVs, and before the images.
            if uri.path().ends_with("/pods") {
                is_reached.store(true, SeqCst);
                tokio::task::block_in_place(|| wait_until("the provisioner", || !is_held.load(SeqCst)));
            }
            Treatment::Pass
        }
    });
    let line = format!("audit --ignore blocks-upgrade --kubeconfig {}", gateway.config);
    let audit = std::thread::spawn(move || Run::of(&mut Sidecar::command(&line)));
    wait_until("the audit to have listed the PVs", || is_reached.load(SeqCst));
    let provisioner = scene.sidecar(FLAG);
    scene.await_bound(&order(&scene, |_| {}).0);
    drop(provisioner);
    let half_way = scene.sidecar(&format!("{FLAG} RBD_SIDECAR_TEST_FAULT=image-created"));
    order(&scene, |_| {});
    half_way.await_hold();
    is_held.store(false, SeqCst);
    assert_has(audit.join().unwrap().ok(), "Findings: 0. Unchecked: 0.");
}
