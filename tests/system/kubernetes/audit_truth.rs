//! The audit calls nothing an orphan that has a use, and passes nothing that it has not looked at.

use super::provisioner::inherited;
use super::static_csi::Csi;
use crate::harness::*;

/// The exit code, and a line for each finding and each unchecked object.
pub fn audit(scene: &Scene, flags: &str) -> (i32, Vec<String>) {
    let line = format!(
        "audit -o json --ignore blocks-upgrade --state-namespace {} --kubeconfig {} {flags}",
        scene.id, scene.kube.config
    );
    let run = Run::of(&mut Sidecar::command(&line));
    let report: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"));
    let describe = |entry: &Value| {
        let field = |name: &str| entry[name].as_str();
        format!(
            "{} {} {}",
            field("kind").unwrap_or("unchecked"),
            field("object").unwrap(),
            field("detail").or(field("why")).unwrap()
        )
    };
    (
        run.code,
        ["findings", "unchecked"]
            .iter()
            .flat_map(|list| report[list].as_array().unwrap())
            .map(describe)
            .collect(),
    )
}

#[track_caller]
pub fn assert_report((code, lines): (i32, Vec<String>), expected_code: i32, parts: &[&str]) {
    let matches =
        lines.len() == parts.len() && lines.iter().zip(parts).all(|(line, part)| line.contains(part));
    assert!(code == expected_code && matches, "{code} {lines:#?} is not {expected_code} {parts:#?}");
}

fn image_named(ceph: &Ceph, pool: &str, prefix: &str) -> (String, String) {
    let name = format!("{prefix}{}", uuid::Uuid::new_v4());
    ceph.run(format!("rbd create {pool}/{name} --size 1G --image-feature layering"));
    (format!("{pool}/{name}"), name)
}

#[test]
fn no_live_image_is_called_an_orphan() {
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off");
    let scene = Scene::with(&kube, &ceph, |_| {});
    let csi = Csi::with(&kube, &ceph);
    let (_, flex) = image_named(&ceph, "kube", "pvc-");
    let options = json!({"pool": "kube", "image": flex, "clusterNamespace": "rook-ceph"});
    let source = json!({"driver": "ceph.rook.io/rook-ceph", "options": options});
    let mut spec =
        json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "flexVolume": source});
    kube.create("persistentvolumes", json!({"metadata": {"name": flex}, "spec": spec}));
    // With topology pools, or after a rename, the name in the PV is not that of the image's pool.
    let topology = csi.managed_volume("data");
    assert_report(audit(&scene, &csi.flag()), 9, &["it is a FlexVolume"]);
    assert_report(audit(&scene, ""), 9, &["give --csi-config-map", "it is a FlexVolume"]);
    let listed = csi.0.command(&format!("volumes -o json {}", csi.flag())).json();
    assert_eq!(
        [&listed["volumes"][0]["image"], &listed["volumes"][0]["state"]],
        [&format!("kube/{topology}"), "bound"]
    );
    let delete_flex = || {
        kube.delete(&format!("persistentvolumes/{flex}"));
        wait_until("the PV to go", || scene.pv(&flex).is_null());
    };
    delete_flex();
    spec["flexVolume"]["options"]["pool"] = "renamed-since".into();
    kube.create("persistentvolumes", json!({"metadata": {"name": flex}, "spec": spec}));
    assert_report(audit(&scene, &csi.flag()), 9, &["has an image of this name", "it is a FlexVolume"]);
    delete_flex();
    let writer = ceph.open(&format!("kube/{flex}"));
    assert_report(audit(&scene, &csi.flag()), 9, &["has it open"]);
    writer.close();
    assert_report(audit(&scene, &csi.flag()), 8, &[&format!("orphan-image image/kube/{flex}")]);
    ceph.run(format!("rbd rm --no-progress kube/{flex}"));

    // Kubernetes has been restored to before `migrate --rename`.
    let volume = scene.volume();
    let renamed = format!("kube/csi-vol-{}", uuid::Uuid::new_v4());
    ceph.run(format!("rbd rename kube/{volume} {renamed}"));
    ceph.add_to_journal(&renamed, &volume);
    assert_report(
        audit(&scene, &csi.flag()),
        8,
        &[&format!("image-renamed image/{renamed}"), "image-missing"],
    );
    ceph.run(format!("rbd rename {renamed} kube/{volume}"));
    assert_report(audit(&scene, &csi.flag()), 0, &[]);

    ceph.run(format!("rados -p kube rm csi.volume.{}", &topology["csi-vol-".len()..]));
    assert_report(audit(&scene, &csi.flag()), 8, &[&format!("journal-missing pv/{topology}")]);
    ceph.run(format!("rbd rm --no-progress kube/{topology}"));
    assert_report(audit(&scene, &csi.flag()), 8, &[&format!("image-missing pv/{topology}")]);
}

#[test]
fn the_exit_code_says_whether_something_is_wrong_or_was_not_looked_at() {
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off");
    let empty = Run::of(&mut Sidecar::command(&format!("audit --kubeconfig {}", kube.config)));
    assert!(empty.code == 9 && empty.stdout.contains("no pool was searched"), "{empty:?}");

    let scene = Scene::with(&kube, &ceph, |_| {});
    let watcher = scene.watcher("");
    let grown = scene.volume();
    scene.request(&grown, "2Gi");
    scene.await_grown(&grown, "2Gi", 2 * GIB);
    drop(watcher);
    assert_report(audit(&scene, ""), 0, &["waiting-for-mount"]);
    let audit = || audit(&scene, "--ignore waiting-for-mount");

    let doomed = inherited(&scene, |_| {});
    ceph.run(format!("rbd snap create kube/{doomed}@keep"));
    kube.delete(&scene.claim_path(&doomed));
    wait_until("the release", || scene.pv(&doomed)["status"]["phase"] == "Released");
    assert_report(audit(), 8, &["cannot be deleted: it has snapshots \"keep\""]);
    ceph.run(format!("rbd snap rm --no-progress kube/{doomed}@keep"));
    assert_report(audit(), 8, &["pending-deletion"]);
    kube.delete(&format!("persistentvolumes/{doomed}"));
    wait_until("the PV to go", || scene.pv(&doomed).is_null());

    scene.kill_at("drafted", &format!("grow pvc/{grown} --size +1Gi"), || {});
    assert_report(audit(), 8, &[&format!("unfinished-grow pvc/{}/{grown} `grow --size +1Gi`", scene.id)]);
    kube.delete(&scene.path(&format!("configmaps/growth-{}.pvc.{grown}", scene.id)));

    // The second has come back without its class too.
    for (name, class) in [("restored", &*scene.id), ("without-class", "gone")] {
        let mut claim = claim_json(name, class, "1Gi");
        claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        if class == "gone" {
            claim["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"] =
                "ceph.com/rbd".into();
        }
        claim["spec"]["volumeName"] = "gone".into();
        kube.create(&scene.path("persistentvolumeclaims"), claim);
        wait_until("the claim to be Lost", || scene.claim(name)["status"]["phase"] == "Lost");
    }
    assert_report(audit(), 8, &["/restored its volume gone does not exist", "claim-lost"]);
    let rows = scene.command("volumes").ok();
    assert_eq!(rows.lines().filter(|row| row.contains(" lost ")).count(), 2, "{rows}");
}
