//! The replacement for `ceph.com/rbd`.

use crate::harness::*;

pub const FLAG: &str = "--provisioner ceph.com/rbd";

/// Returns the claim's name, and the image that it would get.
pub fn order(scene: &Scene, edit: impl FnOnce(&mut Value)) -> (String, String) {
    let name = unique();
    let mut claim = claim_json(&name, &scene.id, "1G");
    edit(&mut claim);
    let uid = scene.kube.create(&scene.path("persistentvolumeclaims"), claim)["metadata"]["uid"].clone();
    (name, format!("kube/kubernetes-dynamic-pvc-{}", uid.as_str().unwrap()))
}

/// A volume that the old provisioner made.
pub fn inherited(scene: &Scene, edit: impl FnOnce(&mut Value)) -> String {
    scene.volume_with(|volume, _| {
        volume["metadata"]["annotations"] = json!({"pv.kubernetes.io/provisioned-by": "ceph.com/rbd", "rbdProvisionerIdentity": "a-random-one"});
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
        edit(volume);
    })
}

pub fn has_our_finalizer(scene: &Scene, claim: &str) -> bool {
    scene.claim(claim)["metadata"].to_string().contains("\"rbd-sidecar/provisioning")
}

/// Also run on the other versions.
pub fn provisions_and_deletes_like_the_old_provisioner(kube: &Kube) {
    let port = Ceph::shared().lab.port;
    let scene = Scene::with(kube, Ceph::shared(), |class| {
        class["mountOptions"] = json!(["discard"]);
        for (name, value) in [
            ("monitors", &*format!("localhost:{port}")),
            ("DataPool", "data"),
            ("fsType", "xfs"),
            ("userId", "node"),
            ("userSecretNamespace", "default"),
            ("imageFormat", "2"),
        ] {
            class["parameters"][name] = value.into();
        }
    });
    let _sidecar = scene.watcher(FLAG);
    for (mode, file_system) in [("Filesystem", json!("xfs")), ("Block", Value::Null)] {
        let (claim, image) = order(&scene, |claim| claim["spec"]["volumeMode"] = mode.into());
        let name = scene.await_bound(&claim);
        let volume = scene.pv(&name);
        let info = scene.ceph.info(&image);
        let spec = &volume["spec"];
        let annotations = &volume["metadata"]["annotations"];
        assert_eq!(name, format!("pvc-{}", scene.claim(&claim)["metadata"]["uid"].as_str().unwrap()));
        assert_eq!(
            json!([info["size"], info["features"], info["data_pool"]]),
            json!([954 * MIB, ["layering", "data-pool"], "data"])
        );
        assert_eq!(
            json!([annotations["pv.kubernetes.io/provisioned-by"], annotations["rbdProvisionerIdentity"]]),
            json!(["ceph.com/rbd", "ceph.com/rbd"])
        );
        assert_eq!(
            json!([
                spec["capacity"]["storage"],
                spec["volumeMode"],
                spec["mountOptions"],
                spec["persistentVolumeReclaimPolicy"],
                spec["rbd"]["fsType"]
            ]),
            json!(["954Mi", mode, ["discard"], "Delete", file_system])
        );
        assert_eq!(
            json!([spec["rbd"]["monitors"], spec["rbd"]["user"], spec["rbd"]["secretRef"]]),
            json!([[format!("127.0.0.1:{port}")], "node", {"name": scene.id, "namespace": "default"}])
        );
        scene.await_event(&claim, "Provisioning", &image);
        scene.await_event(&claim, "ProvisioningSucceeded", &name);

        scene.request(&claim, "2Gi");
        scene.await_grown(&claim, "2Gi", 2 * GIB);
        kube.delete(&scene.claim_path(&claim));
        wait_until("the PV to go", || scene.pv(&name).is_null());
        assert!(!scene.ceph.exists(&image));
    }
}

#[test]
fn claims_are_provisioned_grown_and_deleted() {
    provisions_and_deletes_like_the_old_provisioner(Kube::shared());
}

#[test]
fn a_claim_may_wait_for_its_consumer_and_its_volume_may_be_retained() {
    let scene = Scene::with(Kube::shared(), Ceph::shared(), |class| {
        (class["volumeBindingMode"], class["reclaimPolicy"]) =
            ("WaitForFirstConsumer".into(), "Retain".into())
    });
    let _sidecar = scene.sidecar(FLAG);
    let schedule = |claim: &str| {
        scene.kube.patch(
            &scene.claim_path(claim),
            json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "a"}}}),
        );
        scene.await_bound(claim)
    };
    let (waiting, waiting_image) = order(&scene, |claim| {
        claim["metadata"]["annotations"] = json!({"volume.kubernetes.io/storage-provisioner": "ceph.com/rbd"})
    });
    let (claim, image) = order(&scene, |_| {});
    let volume = schedule(&claim);
    assert!(!scene.ceph.exists(&waiting_image));

    scene.kube.delete(&scene.claim_path(&claim));
    wait_until("the release", || scene.pv(&volume)["status"]["phase"] == "Released");
    schedule(&waiting);
    assert!(scene.ceph.exists(&image) && !scene.pv(&volume).is_null());
}

#[test]
fn what_it_cannot_honour_is_refused_and_a_forged_annotation_is_ignored() {
    let scene = Scene::new(Kube::shared());
    let foreign = Scene::with(Kube::shared(), Ceph::shared(), |class| {
        class["provisioner"] = "example.com/other".into()
    });
    let _sidecar = scene.sidecar(&format!("{FLAG} --storage-class {}", foreign.id));
    let (_, forged) = order(&foreign, |claim| {
        claim["metadata"]["annotations"] = json!({"volume.kubernetes.io/storage-provisioner": "ceph.com/rbd"})
    });
    let assert_refused = |(claim, image): (String, String), part| {
        scene.await_event(&claim, "ProvisioningFailed", part);
        assert!(!scene.ceph.exists(&image) && !has_our_finalizer(&scene, &claim));
        claim
    };
    for (field, value, part) in [
        ("selector", json!({"matchLabels": {"a": "b"}}), "selector"),
        ("dataSource", json!({"kind": "PersistentVolumeClaim", "name": "a"}), "data source"),
        ("accessModes", json!(["ReadWriteMany"]), "ReadWriteMany"),
        ("resources", json!({"requests": {"storage": "65Ti"}}), "--max-image-size"),
    ] {
        assert_refused(order(&scene, |claim| claim["spec"][field] = value), part);
    }
    for (name, value, part) in [
        ("replicas", "3", "invalid option \"replicas\""),
        ("imageFormat", "1", "imageFormat"),
        ("pool", "absent", "POOL_NOT_FOUND"),
    ] {
        scene.class(|class| class["parameters"][name] = value.into());
        let claim = assert_refused(order(&scene, |_| {}), part);
        scene.class(|_| {});
        scene.await_bound(&claim);
    }
    assert!(!scene.ceph.exists(&forged));
}

#[test]
fn a_crash_at_any_step_leaks_no_image_and_makes_no_second_one() {
    let ceph = Ceph::private("");
    let scene = Scene::with(Kube::shared(), &ceph, |_| {});
    let crash_at = |step: &str, cause: &mut dyn FnMut()| {
        let doomed = scene.sidecar(&format!("{FLAG} RBD_SIDECAR_TEST_FAULT={step}"));
        cause();
        doomed.await_hold();
    };
    let is_empty = |volume: &str| ceph.run("rbd ls kube").is_empty() && scene.pv(volume).is_null();
    for step in ["finalizer-set", "image-created", "volume-created"] {
        for is_deleted_meanwhile in [false, true] {
            let mut ordered = Default::default();
            crash_at(step, &mut || ordered = order(&scene, |_| {}));
            let (claim, image): (String, String) = ordered;
            if !is_deleted_meanwhile {
                let _successor = scene.sidecar(FLAG);
                scene.await_bound(&claim);
                wait_until("the finalizer to go", || !has_our_finalizer(&scene, &claim));
                assert_eq!(format!("kube/{}", ceph.run("rbd ls kube").trim()), image);
                drop(_successor);
                crash_at("image-deleted", &mut || scene.kube.delete(&scene.claim_path(&claim)));
            } else {
                scene.kube.delete(&scene.claim_path(&claim));
            }
            let _successor = scene.sidecar(FLAG);
            wait_until("everything to go", || {
                scene.claim(&claim).is_null() && is_empty(&image.replace("kube/kubernetes-dynamic-", ""))
            });
        }
    }
}

#[test]
fn an_image_is_kept_while_it_is_in_use_shared_unreachable_or_not_ours() {
    let csi = super::static_csi::Csi::new(Kube::shared());
    let scene = &csi.0;
    // Pool and monitors come from the PV, whatever the class says now.
    scene.class(|class| {
        (class["parameters"]["pool"], class["parameters"]["monitors"]) = ("data".into(), "127.0.0.1:1".into())
    });
    let _sidecar = scene.sidecar(&format!("{FLAG} --trash-period 7d --ceph-timeout 2s"));
    let [busy, shared, missing] = [(); 3].map(|()| inherited(scene, |_| {}));
    let unreachable = inherited(scene, |volume| {
        volume["spec"]["rbd"]["monitors"] = json!([format!("127.0.0.1:{}", closed_port())])
    });
    let foreign = inherited(scene, |volume| {
        volume["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"] = "example.com/other".into()
    });
    let writer = scene.ceph.open(&format!("kube/{busy}"));
    let twin = unique();
    // Without --csi-config-map its cluster is unknown, so it may be the same.
    csi.bind(&twin, |volume, _| volume["spec"]["csi"]["volumeHandle"] = shared.clone().into());
    scene.ceph.run(format!("rbd rm kube/{missing}"));
    [&foreign, &busy, &shared, &missing, &unreachable]
        .iter()
        .for_each(|name| scene.kube.delete(&scene.claim_path(name)));

    scene.await_event(&missing, "VolumeDeleted", "already missing");
    for (name, part) in [(&busy, "IMAGE_IN_USE"), (&shared, &twin), (&unreachable, "CLUSTER_UNREACHABLE")] {
        scene.await_event(name, "VolumeFailedDelete", part);
        scene.assert_untouched(name);
    }
    writer.close();
    scene.unbind(&twin);
    wait_until("the PVs to go", || [&busy, &shared, &missing].iter().all(|name| scene.pv(name).is_null()));
    assert!([busy, shared].iter().all(|name| scene.ceph.trash("kube").contains(name)));
    scene.assert_untouched(&foreign);
}

#[test]
fn it_waits_while_the_old_provisioner_renews_its_lock() {
    let name = format!("{}.example.com/rbd", unique());
    let scene =
        Scene::with(Kube::shared(), Ceph::shared(), |class| class["provisioner"] = name.clone().into());
    let lock = name.replace('/', "-");
    scene.kube.create(&scene.path("endpoints"), json!({"metadata": {"name": lock}}));
    let renew = |seconds: u32| {
        let record = json!({"holderIdentity": "old", "leaseDurationSeconds": seconds, "renewTime": jiff::Timestamp::now()});
        scene.kube.patch(&scene.path(&format!("endpoints/{lock}")), json!({"metadata": {"annotations": {"control-plane.alpha.kubernetes.io/leader": record.to_string()}}}));
    };
    renew(3600);
    let _sidecar = scene.sidecar(&format!("--provisioner {name}"));
    let (claim, image) = order(&scene, |_| {});
    scene.await_event(&claim, "WaitingForOldProvisioner", &lock);
    assert!(!scene.ceph.exists(&image));
    renew(2);
    scene.await_bound(&claim);
}

#[test]
fn retain_stops_a_delete_that_has_not_begun_to_write() {
    let scene = Scene::new(Kube::shared());
    let mut sidecar = scene.sidecar(&format!("{FLAG} RBD_SIDECAR_TEST_FAULT=before-confirm"));
    let name = inherited(&scene, |_| {});
    scene.kube.delete(&scene.claim_path(&name));
    sidecar.await_hold();
    scene.patch_pv(&name, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    wait_until("the cancellation", || {
        sidecar.metric("operations_total{operation=\"delete\",outcome=\"CANCELLED\"}") == 1.0
    });
    sidecar.release_hold();
    sidecar.await_log("outcome=\"CANCELLED\"");
    scene.assert_untouched(&name);
}

#[test]
fn a_claim_whose_class_was_replaced_in_mid_provisioning_says_how_to_free_it() {
    let scene = Scene::with(Kube::shared(), Ceph::shared(), |class| {
        class["parameters"]["dataPool"] = "absent".into()
    });
    let _sidecar = scene.sidecar(FLAG);
    let (claim, _) = order(&scene, |_| {});
    scene.await_event(&claim, "ProvisioningFailed", "POOL_NOT_FOUND");
    scene.class(|class| (class["provisioner"], class["parameters"]) = ("rbd.csi.ceph.com".into(), json!({})));
    scene.kube.delete(&scene.claim_path(&claim));
    scene.await_event(&claim, "ProvisioningCleanupFailed", "remove the finalizer");
    scene.class(|_| {});
    wait_until("the claim to go", || scene.claim(&claim).is_null());
}

#[test]
fn a_new_volume_gets_the_monitors_that_replaced_those_of_its_class() {
    let retired = format!("127.0.0.1:{}", closed_port());
    let scene = Scene::with(Kube::shared(), Ceph::shared(), |class| {
        class["parameters"]["monitors"] = retired.clone().into()
    });
    let _sidecar = scene.sidecar(&format!(
        "{FLAG} --monitor-map {retired}={}@{}",
        scene.ceph.monitor,
        scene.ceph.run("ceph fsid")
    ));
    let volume = scene.await_bound(&order(&scene, |_| {}).0);
    assert_eq!(scene.pv(&volume)["spec"]["rbd"]["monitors"], json!([scene.ceph.monitor]));
}
