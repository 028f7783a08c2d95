//! `recover`, in a new control plane that has only the classes and their Secrets.

use super::csi_cluster::*;
use super::provisioner::FLAG;
use crate::harness::*;

on_both!(a_cluster_is_rebuilt_from_ceph_alone, what_is_in_doubt_is_left_until_the_user_chooses);

fn after_loss_of_etcd(old: &mut CsiCluster, test: impl FnOnce(&CsiCluster)) {
    let is_real = old.is_real();
    old.kill();
    test(&CsiCluster::install(&control_plane(), old.ceph, is_real));
}

fn a_cluster_is_rebuilt_from_ceph_alone(old: &mut CsiCluster) {
    let ceph = old.ceph;
    let [mut files, raw, mistaken] = ["files", "raw", "mistaken"].map(|name| old.provision(name));
    old.snapshot("nightly", "raw", &raw);
    files.data = ceph.format(&files.image);
    ceph.format(&mistaken.image);
    after_loss_of_etcd(old, |new| {
        let plan = new.report(0, "recover -A");
        let fields = ["claim", "volume_mode", "fs_type", "mode_guessed", "state"];
        let expected = [
            "shop/files Filesystem ext4 true ready",
            "shop/mistaken Filesystem ext4 true ready",
            "shop/raw Block null true ready",
        ];
        assert_eq!(rows(&plan["images"], &fields), expected);
        assert_has(new.run("recover -n shop").ok(), "Another living Kubernetes cluster may own");
        assert_eq!(new.report(0, "recover -n other")["images"], json!([]));
        assert_has(
            new.report(5, format!("recover {} --volume-mode Filesystem --apply", raw.image)).to_string(),
            "would format it",
        );
        assert_eq!(new.kube.get("persistentvolumes")["items"], json!([]));

        new.report(0, format!("recover {} --apply --claims", raw.image));
        assert_eq!(new.await_bound("raw"), raw.volume);
        assert_eq!(rows(&new.report(0, "recover -A --apply")["images"], &["state"]), ["created"; 2]);
        assert_eq!(new.report(0, "recover -A --apply")["images"], json!([]));
        new.order("files", Value::Null);
        assert_eq!(
            (new.await_bound("files"), new.pv(&files.volume)["spec"]["persistentVolumeReclaimPolicy"].take()),
            (files.volume.clone(), "Retain".into())
        );
        ceph.assert_holds(&new.await_provisioned("files").image, &files.data);

        let (mut volume, mut claim) = new.objects("mistaken");
        (volume["spec"]["volumeMode"], claim["spec"]["volumeMode"]) = ("Block".into(), "Block".into());
        volume["spec"]["rbd"].take();
        volume["spec"]["hostPath"] = json!({"path": "/dev/null"});
        new.bind(volume, claim);
        let findings = new.report(8, "audit --ignore orphan-image");
        assert_eq!(
            rows(&findings["findings"], &["kind", "object"]),
            [format!("reserved-elsewhere pv/{}", mistaken.volume)]
        );
        new.run("undelete -n shop pvc/mistaken --replace").ok();
        assert_eq!(new.await_bound("mistaken"), mistaken.volume);

        if new.is_real() {
            new.request("files", "2Gi");
            wait_until("ceph-csi to grow it", || ceph.size(&files.image) == 2 * GIB);
        }
        let snapshot = new.snapshot("again", "files", &files);
        ceph.assert_holds(&snapshot.image, &files.data);
        new.patch_pv(&mistaken.volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
        new.delete_claim("mistaken");
        new.await_gone(&mistaken.volume);
        wait_until("ceph-csi to finish", || !new.has_trace_of(&mistaken.image));
    });
}

fn what_is_in_doubt_is_left_until_the_user_chooses(old: &mut CsiCluster) {
    let ceph = old.ceph;
    let earlier = old.provision("twice");
    old.orphan("twice");
    let [later, open, forged, nameless, trashed, encrypted, mut renamed, foreign] =
        ["twice", "open", "forged", "nameless", "trashed", "encrypted", "renamed", "foreign"]
            .map(|name| old.provision(name));
    let aside = renamed.image.replace("kube/", "kube/old-");
    ceph.run(format!("rbd rename {} {aside}", renamed.image));
    renamed.image = aside;
    ceph.run(format!("rbd image-meta set {} csi.ceph.com/cluster/name green", foreign.image));
    ceph.run(format!("rbd image-meta set {} csi.storage.k8s.io/pvc/namespace bank", forged.image));
    ceph.run(format!("rbd image-meta remove {} csi.storage.k8s.io/pvc/name", nameless.image));
    ceph.run(format!("rbd image-meta set {} rbd.csi.ceph.com/encrypted encrypted", encrypted.image));
    ceph.run(format!("rbd trash mv {}", trashed.image));
    let _writer = ceph.open(&open.image);
    after_loss_of_etcd(old, |new| {
        let left = rows(&new.report(5, "recover -A --apply")["images"], &["image", "state", "why"]);
        for (volume, why) in [
            (&earlier, "all have this claim's name"),
            (&later, "all have this claim's name"),
            (&open, "has it open"),
            (&forged, "its metadata says claim bank/forged"),
            (&nameless, "it has no claim's name"),
            (&trashed, "is in the trash"),
            (&renamed, "another image's name or id"),
            (&foreign, "give --cluster-name"),
            (&encrypted, "its --class and its --volume-mode"),
        ] {
            assert_has(
                left.iter().find(|row| row.starts_with(&format!("{} left", volume.image))).unwrap(),
                why,
            );
        }
        assert_eq!(new.kube.get("persistentvolumes")["items"], json!([]));

        assert_has(
            new.report(5, format!("recover {} --class csi --volume-mode block", encrypted.image)).to_string(),
            "that encrypts",
        );
        new.report(0, format!("recover {} {} --apply --claims", later.image, open.image));
        new.report(0, format!("recover {} -n shop --as named --apply --claims", nameless.image));
        assert_eq!(
            ["twice", "open", "named"].map(|name| new.await_provisioned(name).image),
            [&later, &open, &nameless].map(|it| it.image.clone())
        );
        new.run(format!("recover {}", later.image)).fails(3, "has a PV");

        let plan = new.report(5, "recover -A --pool kube --cluster-name green --access-mode ReadOnlyMany");
        assert_has(
            rows(&plan["images"], &["claim", "access_mode", "state"]).join("\n"),
            "shop/foreign ReadOnlyMany ready",
        );
        let classes = "/apis/storage.k8s.io/v1/storageclasses";
        let mut class = new.kube.get(&format!("{classes}/csi"));
        class["metadata"] = json!({"name": "secret"});
        class["parameters"]["encrypted"] = "true".into();
        class["parameters"]["encryptionKMSID"] = "vault".into();
        new.kube.create(classes, class);
        let flags = "--class secret --volume-mode block --apply";
        new.report(5, format!("recover -A {flags}"));
        assert!(new.pv(&encrypted.volume).is_null());
        new.report(0, format!("recover {} {flags}", encrypted.image));
        let attributes = new.pv(&encrypted.volume)["spec"]["csi"]["volumeAttributes"].take();
        assert_eq!([&attributes["encrypted"], &attributes["encryptionKMSID"]], ["true", "vault"]);
    });
}

#[test]
fn our_provisioners_images_are_recovered_and_a_clone_does_not_pass_for_its_parent() {
    let ceph = Ceph::private("");
    let scene = Scene::with(Kube::without_expander(), &ceph, |_| {});
    let sidecar = scene.sidecar(FLAG);
    scene.kube.create(&scene.path("persistentvolumeclaims"), claim_json("data", &scene.id, "1Gi"));
    let volume = scene.await_bound("data");
    let (image, source) = (scene.image_of(&volume), scene.pv(&volume)["spec"]["rbd"].take());
    ceph.format(&image);
    drop(sidecar);
    let server = Sidecar::start(&ceph, "");
    server.cli(format!("snapshot create {image}@s")).ok();
    server.cli(format!("clone {image}@s kube/ours")).ok();
    ceph.run(format!("rbd clone {image}@s kube/theirs"));

    // Only the PV is lost.
    scene.patch_pv(&volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    scene.kube.delete(&format!("persistentvolumes/{volume}"));
    scene.patch_pv(&volume, json!({"metadata": {"finalizers": null}}));
    wait_until("the claim to be Lost", || scene.claim("data")["status"]["phase"] == "Lost");
    let report = scene.command(&format!("recover -A --class {} --apply -o json", scene.id)).json();
    let found = rows(&report["images"], &["image", "state", "why"]).join("\n");
    for part in [
        &format!("{image} created"),
        "kube/ours left it has no claim's name",
        "kube/theirs left it is a clone",
    ] {
        assert_has(&found, part);
    }
    assert_eq!(scene.await_bound("data"), volume);
    let mut now = scene.pv(&volume)["spec"]["rbd"].take();
    assert_eq!(now.as_object_mut().unwrap().remove("fsType"), Some("ext4".into()));
    assert_eq!(now, source);
}
