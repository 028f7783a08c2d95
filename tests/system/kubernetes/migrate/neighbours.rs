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
    for (claim, is_killed) in [("live", false), ("killed", true)] {
        let (image, flags) = (site.provision(claim), "--apply");
        let run = if is_killed {
            site.kill_after("save", flags);
            None
        } else {
            Some(site.start_until("save", flags))
        };
        delete(&site, claim);
        run.unwrap_or_else(|| site.start(flags)).finish().is(5, &[&format!("{claim} left IMAGE_MISSING")]);
        assert_eq!([site.pv_of(claim), site.saved_record(claim)], [Value::Null, Value::Null]);
        site.command(&format!("undelete pvc/{claim}")).ok();
        site.assert_in_tree(claim, &image);
        site.unbind_claim(claim);
    }
}

#[test]
fn a_volume_waits_for_its_undelete_to_finish() {
    let site = Site::shared();
    let (_provisioner, image) = (provisioner(&site), site.provision("data"));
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
    let (site, other) = (Site::shared(), control_plane(Kube::DEFAULT));
    let (image, copy) = (site.provision("data"), Site::new(&other));
    let name = site.volume_name("data");
    copy.provision_with("data", |volume, _| {
        (volume["metadata"]["name"], volume["spec"]["rbd"]["image"]) =
            (name.clone().into(), image["kube/".len()..].into());
    });
    site.migrate("--apply").is(0, &["data moved"]);
    copy.migrate("--apply").is(0, &["data moved"]);
    let outcome = copy.migrate("--apply --undo").is(0, &["data moved"]);
    assert_has(outcome.entries()["data"]["notes"].to_string(), "a copy of this cluster may need that");
    site.assert_moved("data", &image);
}

#[test]
fn a_volume_from_a_backup_leaves_the_journal_too_and_a_repeat_mends_what_a_twin_has_undone() {
    let site = Site::shared();
    let old_name = site.provision_by_hand("data");
    site.migrate("--apply --rename").is(0, &["data moved"]);
    let image = site.resolve(&site.pv_of("data"));
    site.ceph.run(format!("rbd rename {image} {old_name}"));
    site.ceph.run(format!("rados -p kube rm csi.volume.{}", &image[image.len() - 36..]));
    site.migrate("").is(7, &["data unfinished"]);
    site.migrate("--apply").is(0, &["data moved"]);
    site.assert_moved("data", &image);

    let (mut volume, name) = (site.pv_of("data"), site.volume_name("data"));
    site.kube.delete(&format!("persistentvolumes/{name}"));
    site.patch_pv(&name, json!({"metadata": {"finalizers": null}}));
    volume["metadata"] = json!({"name": name, "annotations": volume["metadata"]["annotations"]});
    site.kube.create("persistentvolumes", volume);
    wait_until("the binding", || {
        [site.pv(&name), site.claim("data")].iter().all(|it| it["status"]["phase"] == "Bound")
    });
    site.migrate("--apply --undo").is(5, &["data left IN_TREE_UNAVAILABLE"]);
    site.assert_moved("data", &image);
}

/// Stands in for ceph-csi 3.15's attacher, which cannot detach a volume whose PV is gone.
#[test]
fn a_volume_that_an_attacher_holds_moves_back() {
    let site = Site::shared();
    let (image, name) = (site.provision("db"), site.volume_name("db"));
    site.migrate("--apply").is(0, &["db moved"]);
    Node::run(&site, |node| {
        site.workload("statefulsets", "db", |_| {});
        site.await_ready_pods(1);
        let (finalizer, path) =
            ("external-attacher/rbd-csi-ceph-com", format!("{STORAGE}/volumeattachments"));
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
