//! What `migrate` writes and the audit reads, judged by the real ceph-csi. `./dev` runs these only with CSI_BIN.

use super::Site;
use super::site::{STORAGE, control_plane};
use crate::harness::*;
use crate::kubernetes::audit_truth::{assert_report, audit};

fn with_ceph_csi(test: impl FnOnce(&Site)) {
    let ceph = Ceph::private("");
    let kube = control_plane(Kube::DEFAULT);
    ceph.lab.run("manager-up");
    let site = Site::of(Scene::with(&kube, &ceph, |_| {}));
    let mut csi = CephCsi::start(&ceph, &site.driver, &site.id);
    csi.start_sidecars(&kube);
    csi.start_snapshotters(&kube);
    test(&site);
}

/// Returns the PV that ceph-csi has made.
fn provision(site: &Site, edit: impl FnOnce(&mut Value)) -> Value {
    let name = unique();
    let mut claim = claim_json(&name, &site.id, "1Gi");
    edit(&mut claim);
    site.kube.create(&site.path("persistentvolumeclaims"), claim);
    site.pv(&site.await_bound(&name))
}

#[test]
fn every_class_that_we_write_provisions_a_claim() {
    with_ceph_csi(|site| {
        let waiting = json!({"volumeBindingMode": "WaitForFirstConsumer"});
        let zones =
            json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": "site", "values": [site.id]}]}]});
        for (pasted, old, has_topology, mode) in [
            (json!({}), json!({}), false, "Immediate"),
            (json!({"fsType": "ext4"}), json!({}), false, "Immediate"),
            (
                json!({"FSTYPE": "ext4", "encrypted": "true", "encryptionKMSID": "absent"}),
                zones,
                false,
                "Immediate",
            ),
            (json!({}), waiting.clone(), false, "Immediate"),
            (json!({}), waiting, true, "WaitForFirstConsumer"),
        ] {
            site.csi_class(|parameters| parameters.extend(pasted.as_object().unwrap().clone()));
            site.class(|class| {
                class.as_object_mut().unwrap().extend(old.as_object().unwrap().clone());
                class["parameters"]["fsType"] = "xfs".into();
            });
            site.register_driver(has_topology.then_some("site"));
            let before = site.kube.get(&site.class_path());
            let flags = format!("--apply --storage-class {}", site.id);
            site.migrate(&format!("{flags} --replace-classes")).is(0, &["class moved"]);
            assert_eq!(site.kube.get(&site.class_path())["volumeBindingMode"], mode);

            // The scheduler would set this.
            let node = has_topology.then(|| json!({"volume.kubernetes.io/selected-node": site.id}));
            let volume = provision(site, |claim| claim["metadata"]["annotations"] = json!(node));
            let source = &volume["spec"]["csi"];
            assert_eq!([&source["fsType"], &source["volumeAttributes"]["pool"]], ["xfs", "kube"]);

            site.migrate(&format!("{flags} --undo")).is(0, &["class moved"]);
            assert_eq!(site.kube.get(&site.class_path())["volumeBindingMode"], before["volumeBindingMode"]);
        }
        assert_eq!(site.kube.get(&format!("{STORAGE}/storageclasses"))["items"].as_array().unwrap().len(), 2);
    });
}

#[test]
fn snapshots_clones_and_a_parent_in_the_trash_are_healthy_until_a_snapshot_goes() {
    with_ceph_csi(|site| {
        let id = &site.id;
        site.kube.delete(&site.class_path());
        site.csi_class(|parameters| parameters["pool"] = "kube".into());
        let provision = |source: Value| {
            provision(site, |claim| {
                claim["spec"]["storageClassName"] = format!("{id}-csi").into();
                claim["spec"]["dataSource"] = source;
            })
        };
        let parent = provision(Value::Null);
        let claim = &parent["spec"]["claimRef"]["name"];
        site.ceph.fill(&site.resolve(&parent));
        let (api, version) = ("/apis/snapshot.storage.k8s.io/v1", "snapshot.storage.k8s.io/v1");
        let secret = "csi.storage.k8s.io/snapshotter-secret";
        site.kube.create(&format!("{api}/volumesnapshotclasses"), json!({
            "apiVersion": version, "kind": "VolumeSnapshotClass", "metadata": {"name": id}, "driver": site.driver, "deletionPolicy": "Delete",
            "parameters": {"clusterID": id, format!("{secret}-name"): "csi", format!("{secret}-namespace"): id},
        }));
        site.kube.create(
            &format!("{api}/{}", site.path("volumesnapshots")),
            json!({
                "apiVersion": version, "kind": "VolumeSnapshot", "metadata": {"name": "nightly"},
                "spec": {"volumeSnapshotClassName": id, "source": {"persistentVolumeClaimName": claim}},
            }),
        );
        wait_until("the snapshot", || {
            site.kube.get(&format!("{api}/{}", site.path("volumesnapshots/nightly")))["status"]["readyToUse"]
                == true
        });
        provision(
            json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "nightly"}),
        );
        provision(json!({"kind": "PersistentVolumeClaim", "name": claim}));
        site.kube.delete(&site.claim_path(claim.as_str().unwrap()));
        wait_until("the parent to be in the trash", || !site.ceph.trash("kube").is_empty());

        let config = site.kube.get(&site.path(&format!("configmaps/{id}")));
        site.kube.create(
            &site.path("configmaps"),
            json!({"metadata": {"name": "ceph-csi-config"}, "data": config["data"]}),
        );
        // This manager has no `rbd_support`, so ceph-csi may fail to finish that delete.
        assert_report(audit(site, "--ignore deletion-blocked"), 0, &[]);
        let images = site.ceph.run("rbd ls kube");
        let snapshot = images.lines().find(|name| name.starts_with("csi-snap-")).unwrap();
        site.ceph.run(format!("rbd snap rm kube/{snapshot}@{snapshot}"));
        assert_report(audit(site, "--ignore deletion-blocked"), 8, &["has lost its snapshot"]);
    });
}

#[test]
fn ceph_csi_grows_and_clones_a_moved_volume_and_deletes_it_only_if_asked() {
    with_ceph_csi(|site| {
        site.csi_class(|parameters| {
            parameters.retain(|name, _| !name.contains("expand"));
            parameters.extend([("encrypted".into(), "true".into()), ("fsType".into(), "ext4".into())]);
        });
        let [kept, doomed] = ["kept", "doomed"].map(|claim| site.provision(claim));
        let data = site.ceph.fill(&kept);
        site.migrate("--apply --keep-delete-policy pvc/doomed").is(0, &["doomed moved"]);
        site.migrate("--apply --replace-classes").is(0, &["kept moved", "doomed moved", "class moved"]);

        let source = json!({"kind": "PersistentVolumeClaim", "name": "kept"});
        site.ceph.assert_holds(
            &site.resolve(&provision(site, |claim| claim["spec"]["dataSource"] = source)),
            &data,
        );
        site.request("kept", "2Gi");
        wait_until("ceph-csi to grow it", || site.pv_of("kept")["spec"]["capacity"]["storage"] == "2Gi");

        for claim in ["kept", "doomed"] {
            site.kube.delete(&site.claim_path(claim));
        }
        wait_until("the one PV to go and the other to stay", || {
            site.pv_of("doomed").is_null() && site.pv_of("kept")["status"]["phase"] == "Released"
        });
        assert_eq!((site.ceph.exists(&doomed), site.ceph.size(&kept)), (false, 2 * GIB));
    });
}
