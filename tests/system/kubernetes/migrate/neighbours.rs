//! Moves beside a delete, an `undelete`, an attacher and a copy of the cluster.

use super::Site;
use super::node::Node;
use super::site::{STORAGE, control_plane};
use crate::harness::*;

fn provisioner(site: &Site) -> Sidecar {
    let sidecar = site.sidecar(&format!("--provisioner ceph.com/rbd --state-namespace {}", site.id));
    sidecar.await_log("controllers started");
    sidecar
}

fn delete(site: &Site, claim: &str) {
    site.kube.delete(&site.claim_path(claim));
    wait_until("the PV to go", || site.pv_of(claim).is_null());
}

#[test]
fn no_volume_is_made_for_the_image_of_a_claim_that_was_deleted_just_before() {
    let site = Site::shared();
    let _provisioner = provisioner(&site);
    let image = site.provision("data");
    let run = site.start_until("surveyed", "--apply");
    delete(&site, "data");
    run.finish().is(5, &["data left IMAGE_MISSING"]);
    assert_eq!([site.pv_of("data"), site.saved_record("data")], [Value::Null, Value::Null]);
    site.command("undelete pvc/data").ok();
    site.assert_in_tree("data", &image);
}

#[test]
fn a_volume_waits_for_its_undelete_to_finish() {
    let site = Site::shared();
    let _provisioner = provisioner(&site);
    let image = site.provision("data");
    delete(&site, "data");
    site.kill_at("create-volume", "undelete pvc/data", || {});
    site.await_bound("data");
    site.migrate("--apply").is(5, &["data left IMAGE_UNFINISHED"]);

    // A run that looks in another namespace cannot know.
    site.migrate(&format!("--apply --state-namespace {}-other", site.id)).is(0, &["data moved"]);
    assert_has(site.command("undelete pvc/data").ok(), "is back");
    site.assert_moved("data", &image);
}

#[test]
fn a_copy_of_the_cluster_leaves_the_journal_that_the_first_needs() {
    let site = Site::shared();
    let other = control_plane(Kube::DEFAULT);
    let image = site.provision("data");
    let copy = Site::new(&other);
    let name = site.volume_name("data");
    copy.provision_with("data", |volume, _| {
        volume["metadata"]["name"] = name.clone().into();
        volume["spec"]["rbd"]["image"] = image["kube/".len()..].into();
    });
    site.migrate("--apply").is(0, &["data moved"]);
    copy.migrate("--apply").is(0, &["data moved"]);
    let outcome = copy.migrate("--apply --undo").is(0, &["data moved"]);
    assert_has(outcome.entries()["data"]["notes"].to_string(), "a copy of this cluster may need that");
    assert_eq!(copy.pv(&name)["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    site.assert_moved("data", &image);
}

#[test]
fn a_record_from_before_a_restore_does_not_take_the_journal_away() {
    let site = Site::shared();
    let image = site.provision("data");
    site.kill_after("write-journal", "--apply");
    // What the rest of the move has done to Ceph, in a cluster that this one is an older copy of.
    site.ceph.run(site.ceph.header(&image).replace('#', "rmxattr") + " rbd-sidecar.move");
    site.migrate("--apply --undo").is(0, &["data moved"]);
    assert!(site.journal(&format!("csi.volume.{}", &image[image.len() - 36..]), "csi.imageid").is_some());
}

#[test]
fn an_image_is_not_renamed_for_a_volume_from_a_backup() {
    let site = Site::shared();
    let [old_name, _] = ["full", "static"].map(|claim| site.provision_by_hand(claim));
    site.migrate("--apply --rename pvc/full").is(0, &["full moved"]);
    site.migrate("--apply pvc/static").is(0, &["static moved"]);
    for claim in ["full", "static"] {
        let mut volume = site.pv_of(claim);
        let name = site.volume_name(claim);
        site.kube.delete(&format!("persistentvolumes/{name}"));
        site.patch_pv(&name, json!({"metadata": {"finalizers": null}}));
        volume["metadata"] = json!({"name": name, "annotations": volume["metadata"]["annotations"]});
        site.kube.create("persistentvolumes", volume);
        wait_until("the binding", || {
            [site.pv(&name), site.claim(claim)].iter().all(|it| it["status"]["phase"] == "Bound")
        });
    }
    site.migrate("--apply --undo pvc/full").is(5, &["full left IN_TREE_UNAVAILABLE"]);
    site.migrate("--apply --rename").is(5, &["full moved", "static left IMAGE_SHARED"]);

    // The first cluster moves back.
    site.ceph.run(format!("rbd rename {} {old_name}", site.resolve(&site.pv_of("full"))));
    site.migrate("--apply pvc/full").is(7, &["full unfinished IMAGE_MISSING"]);
    assert!(site.ceph.exists(&old_name));
}

/// Stands in for ceph-csi 3.15's attacher, which cannot detach a volume whose PV is gone.
#[test]
fn a_volume_that_an_attacher_holds_moves_back() {
    let site = Site::shared();
    let image = site.provision("db");
    let name = site.volume_name("db");
    site.migrate("--apply").is(0, &["db moved"]);
    Node::run(&site, |node| {
        site.workload("statefulsets", "db", |_| {});
        site.await_ready_pods(1);
        let finalizer = "external-attacher/rbd-csi-ceph-com";
        let path = format!("{STORAGE}/volumeattachments");
        site.patch_pv(&name, json!({"metadata": {"finalizers": ["kubernetes.io/pv-protection", finalizer]}}));
        let spec =
            json!({"attacher": site.driver, "nodeName": site.id, "source": {"persistentVolumeName": name}});
        site.kube.create(&path, json!({"metadata": {"name": name, "finalizers": [finalizer]}, "spec": spec}));
        node.take_history();

        let mut run = site.start("--apply --undo --restart-pods");
        run.await_log("Wait(Node)");
        assert!(site.pv(&name).is_null() && site.kube.get(&format!("{path}/{name}")).is_object());
        site.kube.delete(&format!("{path}/{name}"));
        run.finish().is(0, &["db moved"]);
        assert_eq!(site.kube.get(&format!("{path}/{name}")), Value::Null);
        assert_eq!(node.take_history(), ["stop db-0", "start db-0 in-tree"]);
    });
    site.assert_in_tree("db", &image);
}
