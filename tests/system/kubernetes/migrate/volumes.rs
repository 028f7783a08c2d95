//! What a volume becomes, and what it is again after `--undo`.

use std::process::Command;

use super::Site;
use crate::harness::*;

/// What people and tools have set, without what the API server adds.
fn content(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let mut spec = object["spec"].clone();
    spec["claimRef"]["resourceVersion"] = Value::Null;
    json!([metadata["labels"], metadata["annotations"], spec])
}

#[test]
fn the_plan_changes_nothing_and_the_new_volume_is_a_faithful_copy() {
    let site = Site::shared();
    let zone = json!([{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}]);
    let image = site.provision_with("data", |volume, claim| {
        volume["metadata"]["labels"] = json!({"tier": "gold"});
        claim["metadata"]["labels"] = json!({"app": "db"});
        volume["metadata"]["annotations"]["example.com/backup"] = "nightly".into();
        volume["spec"]["accessModes"] = json!(["ReadOnlyMany", "ReadWriteOnce"]);
        volume["spec"]["mountOptions"] = json!(["discard"]);
        volume["spec"]["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": zone}});
        volume["spec"]["rbd"]["fsType"] = "xfs".into();
    });
    site.provision("other");
    let (data, old, claim) = (site.ceph.fill(&image), site.pv_of("data"), site.claim("data"));

    let plan = site.run("-l app=db").ok();
    for part in [&format!("{}/data", site.id), "csi, Retain", "Nothing was changed"] {
        assert_has(&plan, part);
    }
    site.assert_in_tree("data", &image);
    assert_eq!(site.pv_of("data"), old);

    let line = site.command_line("pvc/data --apply").replace("RBD_SIDECAR_KUBECONFIG=", "--kubeconfig ");
    // `script` gives it a terminal.
    let line = line.replace("RBD_SIDECAR_STATE_NAMESPACE=", "--state-namespace ");
    let mut script = Command::new("script");
    script.args(["-qec", &format!("stty cols 100 rows 40; {SIDECAR} {line}"), "/dev/null"]);
    assert_has(Run::of(script.env("TERM", "xterm").env("CEPH_CONF", "/dev/null")).ok(), "Moving volumes");
    site.assert_moved("data", &image);

    let id = &site.id;
    let uuid = &image[image.len() - 36..];
    let pool_id =
        site.ceph.attempt("ceph osd map kube any --format json").json()["pool_id"].as_u64().unwrap();
    let mut expected = old.clone();
    let secret = json!({"name": "csi", "namespace": id});
    expected["metadata"]["annotations"] = json!({
        "example.com/backup": "nightly", "pv.kubernetes.io/provisioned-by": site.driver,
        "volume.kubernetes.io/provisioner-deletion-secret-name": "csi",
        "volume.kubernetes.io/provisioner-deletion-secret-namespace": id,
    });
    expected["spec"].as_object_mut().unwrap().remove("rbd");
    expected["spec"]["accessModes"] = json!(["ReadWriteOnce", "ReadOnlyMany"]);
    expected["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
    expected["spec"]["csi"] = json!({
        "driver": site.driver, "volumeHandle": format!("0001-000a-{id}-{pool_id:016x}-{uuid}"), "fsType": "xfs",
        "nodeStageSecretRef": secret, "controllerExpandSecretRef": secret,
        "volumeAttributes": {
            "clusterID": id, "pool": "kube", "journalPool": "kube", "imageFeatures": "layering",
            "imageName": image.replace("kube/", ""),
        },
    });
    assert_eq!(content(&site.pv_of("data")), content(&expected));
    let image_id = site.ceph.info(&image)["id"].as_str().unwrap().to_owned();
    for (key, value) in [("volname", &site.volume_name("data")), ("imageid", &image_id), ("volume.owner", id)]
    {
        assert_eq!(site.journal(&format!("csi.volume.{uuid}"), &format!("csi.{key}")).as_ref(), Some(value));
    }
    let now = site.claim("data");
    assert_eq!((content(&now), &now["metadata"]["uid"]), (content(&claim), &claim["metadata"]["uid"]));
    assert_eq!(now["status"]["capacity"], claim["status"]["capacity"]);
    assert_has(
        site.events_from("rbd-sidecar", "data").concat(),
        "ClaimLost says that data is lost, but none is",
    );
    assert!(!site.saved_record("data").to_string().contains(&site.ceph.key));
    site.migrate("").is(0, &["data moved", "other ready"]);

    // ceph-csi grows it, and takes a snapshot, which is a clone.
    site.ceph.run(format!("rbd resize {image} --size 2G"));
    site.patch_pv(&site.volume_name("data"), json!({"spec": {"capacity": {"storage": "2Gi"}}}));
    site.patch_status("data", json!({"capacity": {"storage": "2Gi"}}));
    site.ceph.run(format!("rbd snap create {image}@s"));
    site.ceph.run(format!("rbd clone --rbd-default-clone-format 2 {image}@s kube/csi-snap-{uuid}"));
    site.ceph.run(format!("rbd snap rm {image}@s"));
    let back = site.migrate("--undo --apply pvc/data").is(0, &["data moved"]);
    assert_has(back.entries()["data"]["notes"].to_string(), format!("csi-snap-{uuid}"));
    site.assert_in_tree("data", &image);
    let mut expected = old;
    expected["spec"]["capacity"]["storage"] = "2Gi".into();
    assert_eq!(content(&site.pv_of("data")), content(&expected));
    assert_ne!(site.ceph.attempt(format!("rados -p kube stat csi.volume.{uuid}")).code, 0);
    site.ceph.assert_holds(&image, &data);
}

#[test]
fn every_kind_of_volume_moves_and_comes_back() {
    let site = Site::shared();
    site.provision_with("block", |volume, claim| {
        volume["spec"]["volumeMode"] = "Block".into();
        claim["spec"]["volumeMode"] = "Block".into();
    });
    site.provision_with("read-only", |volume, _| volume["spec"]["rbd"]["readOnly"] = true.into());
    site.provision_with("classless", |volume, claim| {
        volume["spec"]["storageClassName"] = "".into();
        claim["spec"]["storageClassName"] = "".into();
    });
    site.provision_with("keyring", |volume, claim| {
        volume["spec"]["rbd"]["secretRef"].take();
        volume["spec"]["storageClassName"] = "gone".into();
        claim["spec"]["storageClassName"] = "gone".into();
    });
    site.provision_with("under-migration", |volume, _| {
        volume["metadata"]["annotations"] = json!({
            "pv.kubernetes.io/provisioned-by": "rbd.csi.ceph.com", "rbd.csi.ceph.com/volume-handle": "old", "clusterID": site.id,
        });
        volume["spec"]["rbd"]["monitors"] = json!([""]);
        volume["spec"]["rbd"]["secretRef"]["name"] = "csi".into();
    });
    let flat = site.provision("flat");
    site.ceph.run(format!("rbd rm {flat}"));
    site.ceph.run(format!("rbd create {flat} --size 1G --image-feature exclusive-lock"));
    let by_hand = site.provision_by_hand("static");
    site.provision_with("released", |volume, _| {
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into()
    });
    site.kube.delete(&site.claim_path("released"));
    wait_until("the release", || site.pv_of("released")["status"]["phase"] == "Released");
    let (mut spare, _) = site.provisioned_objects("pv");
    spare["spec"]["accessModes"] = json!(["ReadOnlyMany"]);
    site.kube.create("persistentvolumes", spare);

    let kinds = [
        ("block", "csi Delete", ""),
        ("read-only", "csi Delete", ""),
        ("classless", "csi Delete", ""),
        ("keyring", "csi Delete", ""),
        ("under-migration", "csi Delete", ""),
        ("flat", "csi Delete", "lacks layering"),
        ("static", "static Retain", "--rename makes it a full one"),
        ("released", "csi Retain", ""),
        ("pv", "csi Delete", "mounts it read-only"),
    ];
    let before = kinds.map(|(name, ..)| site.pv_of(name));
    let targets = kinds.map(|(name, ..)| format!("pv/{}", site.volume_name(name))).join(" ");
    let all_moved = kinds.map(|(name, ..)| format!("{name} moved"));
    let all_moved = all_moved.each_ref().map(String::as_str);
    let outcome = site.migrate(&format!("--apply --keep-delete-policy {targets}")).is(0, &all_moved);
    for ((name, becomes, note), old) in kinds.into_iter().zip(&before) {
        let entry = outcome.entries()[name];
        let new = site.pv_of(name);
        let policy = &new["spec"]["persistentVolumeReclaimPolicy"];
        assert_eq!(format!("{} {policy}", entry["becomes"]["kind"]).replace('"', ""), becomes, "{name}");
        assert_has(entry["notes"].to_string(), note);
        assert_eq!(site.resolve(&new), site.resolve(old));
        let fs_type = if name == "block" { Value::Null } else { "ext4".into() };
        assert_eq!(new["spec"]["csi"]["fsType"], fs_type);
        assert_eq!(new["spec"]["csi"]["readOnly"], old["spec"]["rbd"]["readOnly"]);
        assert_eq!(new["spec"]["volumeMode"], old["spec"]["volumeMode"]);
    }
    wait_until("the phases", || site.pv_of("released")["status"]["phase"] == "Released");

    let expander = site.watcher(&format!("--csi-config-map {id}/{id}", id = site.id));
    site.request("static", "2Gi");
    wait_until("the static volume to grow", || site.conditions("static") == ["FileSystemResizePending"]);
    assert_eq!(site.ceph.size(&by_hand), 2 * GIB);
    drop(expander);

    site.migrate(&format!("--undo --apply {targets}")).is(0, &all_moved);
    for ((name, ..), old) in kinds.into_iter().zip(&before).filter(|((name, ..), _)| *name != "static") {
        assert_eq!(content(&site.pv_of(name)), content(old), "{name}");
    }
    assert_eq!(site.pv_of("static")["spec"]["capacity"]["storage"], "2Gi");
}

#[test]
fn a_renamed_image_becomes_a_full_volume_and_gets_its_name_back() {
    let site = Site::shared();
    let image = site.provision_by_hand("data");
    let data = site.ceph.fill(&image);

    let outcome = site.migrate("--apply --rename").is(0, &["data moved"]);
    let renamed = outcome.entries()["data"]["becomes"]["image"].as_str().unwrap();
    assert!(renamed.starts_with("kube/csi-vol-") && !site.ceph.exists(&image));
    site.assert_moved("data", renamed);
    site.ceph.assert_holds(renamed, &data);

    site.migrate("--apply --undo").is(0, &["data moved"]);
    site.assert_in_tree("data", &image);
    site.ceph.assert_holds(&image, &data);
}

#[test]
fn a_class_as_people_paste_it_is_good_enough() {
    let site = Site::shared();
    site.csi_class(|parameters| {
        for part in ["name", "namespace"] {
            let value =
                parameters.remove(&format!("csi.storage.k8s.io/controller-expand-secret-{part}")).unwrap();
            parameters.insert(format!("csi.storage.k8s.io/controller-publish-secret-{part}"), value);
        }
        parameters.extend([("fsType".into(), "ext4".into()), ("encrypted".into(), "true".into())]);
    });
    site.provision("full");
    site.provision_by_hand("static");
    site.class(|class| class["volumeBindingMode"] = "WaitForFirstConsumer".into());
    let outcome =
        site.migrate("--apply --replace-classes").is(0, &["full moved", "static moved", "class moved"]);
    assert_has(outcome.entries()["full"]["notes"].to_string(), "no Secret for expansion");
    let secrets_of = |claim| {
        let source = site.pv_of(claim)["spec"]["csi"].take();
        Vec::from_iter(
            source
                .as_object()
                .unwrap()
                .keys()
                .filter_map(|field| Some(field.strip_suffix("SecretRef")?.to_owned())),
        )
    };
    assert_eq!(secrets_of("static"), ["nodeStage"]);
    assert_eq!(secrets_of("full").len(), 3);
    let class = site.kube.get(&site.class_path());
    assert_eq!(
        json!([class["volumeBindingMode"], class["parameters"]["fsType"], class["parameters"]["encrypted"]]),
        json!(["Immediate", null, null])
    );
    for note in ["does not encrypt", "binds at once"] {
        assert_has(outcome.entries()["class"]["notes"].to_string(), note);
    }
}

#[test]
fn a_static_volume_becomes_a_full_one_with_rename() {
    let site = Site::shared();
    let image = site.provision_by_hand("data");
    let data = site.ceph.fill(&image);
    site.migrate("--apply").is(0, &["data moved"]);
    let as_static = site.pv_of("data");

    // One that is taken back is static again, and not in-tree.
    let mut run = site.start_until("remove-finalizers", "--apply --rename");
    let client = site.ceph.open(&image);
    run.release_hold();
    run.await_log("Watchers");
    run.signal("INT");
    run.finish().is(5, &["data left STOPPED"]);
    assert_eq!(content(&site.pv_of("data")), content(&as_static));
    client.close();

    for step in ["write-journal", "rename"] {
        site.kill_after(step, "--apply --rename");
    }
    let outcome = site.migrate("--apply --rename").is(0, &["data moved"]);
    let renamed = outcome.entries()["data"]["becomes"]["image"].as_str().unwrap();
    site.assert_moved("data", renamed);
    site.ceph.assert_holds(renamed, &data);
    site.migrate("--apply --undo").is(0, &["data moved"]);
    site.assert_in_tree_with("data", &image, "Retain");
}

/// Kubelet grows a file system only while the claim's capacity is below the PV's.
pub fn keeps_a_pending_resize(site: &Site) {
    let image = site.provision("grown");
    let expander = site.watcher("");
    site.request("grown", "2Gi");
    site.await_grown("grown", "2Gi", 2 * GIB);
    drop(expander);

    site.migrate("--apply pvc/grown").is(0, &["grown moved"]);
    site.assert_moved("grown", &image);
    assert_eq!(site.pv_of("grown")["spec"]["capacity"]["storage"], "2Gi");
    assert_eq!(site.claim("grown")["status"]["capacity"]["storage"], "1Gi");
    assert_eq!(site.conditions("grown"), ["FileSystemResizePending"]);
}

#[test]
fn a_file_system_that_has_yet_to_grow_still_will() {
    keeps_a_pending_resize(&Site::shared());
}

#[test]
fn bad_input_is_named() {
    let site = Site::shared();
    site.run("pvc/absent").fails(3, "pvc/absent does not exist");
    site.run("statefulset/absent").fails(3, "statefulset/absent does not exist");
    site.run("pv/absent").fails(3, "pv/absent has no volume");
    site.run("--storage-class mistyped").fails(3, "no StorageClass \"mistyped\"");
    site.run(&format!("--storage-class {}", site.id)).ok();
    let elsewhere = site.command_line("").replace(&format!("-n {}", site.id), "-n mistyped");
    Run::of(&mut Sidecar::command(&elsewhere)).fails(3, "no namespace \"mistyped\"");
    site.csi_class(|parameters| parameters.retain(|name, _| !name.contains("node-stage")));
    site.run("").fails(2, "no parameter csi.storage.k8s.io/node-stage-secret-name");
    site.run("data").fails(2, "write it as pvc/NAME");
    site.run("--storage-class ''").fails(2, "--storage-class");
    site.run("--delete-local-data").fails(2, "--restart-pods");
    for (class, part) in [("absent", "does not exist"), (&site.id, "no parameter clusterID")] {
        let line = format!("migrate {} --csi-class {class}", site.cluster_flags());
        Run::of(&mut Sidecar::command(&line)).fails(2, part);
    }
}
