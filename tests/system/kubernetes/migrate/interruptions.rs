//! Runs that are killed, or that meet another writer.

use std::sync::atomic::Ordering::SeqCst;

use super::Site;
use super::node::Node;
use crate::harness::*;

const STEPS: [&str; 10] = [
    "save",
    "retain",
    "delete",
    "remove-finalizers",
    "evict",
    "rename",
    "write-journal",
    "create",
    "restore-policy",
    "finish",
];

/// The controllers would delete the image of a Released volume at once.
#[test]
fn a_run_that_is_killed_at_any_step_is_finished_by_the_next() {
    let site = Site::shared();
    let image = site.provision_by_hand("db");
    let controllers = site.watcher("--provisioner ceph.com/rbd --trash-period 0s");
    controllers.await_ready();

    Node::run(&site, |node| {
        site.workload("statefulsets", "db", |_| {});
        site.await_ready_pods(1);
        node.take_history();
        for step in STEPS {
            let step_back = if step == "write-journal" { "remove-journal" } else { step };
            for (step, flag, driver) in [(step, "--rename", "csi"), (step_back, "--undo", "in-tree")] {
                let flags = format!("--apply --restart-pods --keep-delete-policy {flag}");
                site.set_policy("db", "Delete");
                site.kill_after(step, &flags);
                let is_over = (step, driver) == ("finish", "in-tree");
                assert_eq!(site.saved_record("db").is_null(), is_over, "after {step}");
                site.migrate(&flags).is(0, &["db moved"]);
                site.await_ready_pods(1);
                assert_eq!(
                    node.take_history(),
                    ["stop db-0".into(), format!("start db-0 {driver}")],
                    "after {step}"
                );
                let policy = if ["retain", "delete", "create"].contains(&step) { "Retain" } else { "Delete" };
                assert_eq!(site.policy("db"), policy, "after {step}");
                if driver == "csi" {
                    site.set_policy("db", "Retain");
                    site.assert_moved("db", &site.resolve(&site.pv_of("db")));
                } else {
                    site.assert_in_tree_with("db", &image, policy);
                }
            }
        }
    });
}

#[test]
fn a_killed_move_can_be_taken_back_and_the_audit_knows_of_it() {
    let site = Site::shared();
    let image = site.provision("data");
    for step in ["write-journal", "retain", "delete", "remove-finalizers", "create"] {
        site.set_policy("data", "Delete");
        site.kill_after(step, "--apply");
        site.migrate("").is(7, &["data unfinished"]);
        if step == "remove-finalizers" {
            let ours = site.findings().into_iter().filter(|finding| finding.to_string().contains(&image));
            let ours = Vec::from_iter(ours.map(|finding| json!([finding["kind"], finding["object"]])));
            assert_eq!(ours, [json!(["unfinished-move", format!("pv/{}", site.volume_name("data"))])]);
        }
        site.migrate("--apply --undo").is(0, &["data moved"]);
        site.assert_in_tree_with(
            "data",
            &image,
            if ["retain", "delete"].contains(&step) { "Retain" } else { "Delete" },
        );
    }
}

#[test]
fn two_runs_exclude_each_other_and_a_dead_one_does_not() {
    let site = Site::shared();
    let image = site.provision("db");
    Node::run(&site, |node| {
        site.workload("statefulsets", "db", |_| {});
        site.await_ready_pods(1);
        node.is_slow_to_stop.store(true, SeqCst);
        let short_lease = "RBD_SIDECAR_TEST_WAITS=lease=8s";
        let mut first = site.start(&format!("{short_lease} --apply --restart-pods"));
        first.await_log("OldPods");
        site.run(&format!("{short_lease} --apply --undo")).fails(7, "another run");

        drop(first);
        node.is_slow_to_stop.store(false, SeqCst);
        site.migrate("--apply --restart-pods").is(0, &["db moved"]);
    });
    site.assert_moved("db", &image);
}

#[test]
fn another_volume_that_takes_the_name_is_not_touched() {
    let site = Site::shared();
    let image = site.provision("data");
    let name = site.volume_name("data");
    let run = site.start_until("remove-finalizers", "--apply");
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/a"}, "claimRef": {"namespace": "other", "name": "a"}});
    let other = site.kube.create("persistentvolumes", json!({"metadata": {"name": name}, "spec": spec}));
    run.finish().is(7, &["data unfinished NAME_TAKEN"]);
    assert_eq!(site.pv(&name)["spec"], other["spec"]);

    site.kube.delete(&format!("persistentvolumes/{name}"));
    wait_until("the other PV to go", || site.pv(&name).is_null());
    site.migrate("--apply").is(0, &["data moved"]);
    site.assert_moved("data", &image);
}

#[test]
fn the_image_of_a_claim_that_is_deleted_meanwhile_is_kept() {
    let site = Site::shared();
    let image = site.provision("data");
    let run = site.start_until("remove-finalizers", "--apply --keep-delete-policy");
    site.kube.delete(&site.claim_path("data"));
    let outcome = run.finish().is(0, &["data moved"]);
    assert_has(outcome.entries()["data"]["notes"].to_string(), "keeps Retain");
    assert_eq!(site.pv_of("data")["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(site.resolve(&site.pv_of("data")), image);
}

#[test]
fn a_volume_that_is_grown_after_the_gates_is_left() {
    let site = Site::shared();
    let image = site.provision("data");
    let run = site.start_until("retain", "--apply");
    site.patch_pv(&site.volume_name("data"), json!({"spec": {"capacity": {"storage": "2Gi"}}}));
    run.finish().is(5, &["data left STOPPED"]);
    site.assert_in_tree("data", &image);
}

#[test]
fn a_second_volume_that_is_made_for_the_image_meanwhile_keeps_it() {
    let site = Site::shared();
    let image = site.provision_by_hand("data");
    site.kill_after("remove-finalizers", "--apply --rename");
    let (mut rescue, _) = site.objects_for("rescue", &image.replace("kube/", ""));
    rescue["spec"]["persistentVolumeReclaimPolicy"] = "Retain".into();
    site.kube.create("persistentvolumes", rescue);
    site.migrate("--apply --rename").is(5, &["data left IMAGE_SHARED"]);
    assert_eq!(site.pv_of("data")["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(site.resolve(&site.pv_of("data")), image);
    assert!(site.ceph.exists(&image));
}

#[test]
fn a_volume_that_is_released_between_two_runs_keeps_its_image() {
    let site = Site::shared();
    let (mut volume, mut claim) = site.provisioned_objects("data");
    let name = site.volume_name("data");
    volume["spec"]["claimRef"] = json!({"namespace": site.id, "name": "data"});
    site.kube.create("persistentvolumes", volume);
    wait_until("the PV to be Available", || site.pv(&name)["status"]["phase"] == "Available");
    site.kill_after("create", "--apply --keep-delete-policy");
    claim["spec"]["volumeName"] = name.clone().into();
    site.kube.create(&site.path("persistentvolumeclaims"), claim);
    site.await_bound("data");
    site.kube.delete(&site.claim_path("data"));
    wait_until("the release", || site.pv(&name)["status"]["phase"] == "Released");
    site.migrate("--apply --keep-delete-policy").is(0, &["data moved"]);
    assert_eq!(site.pv(&name)["spec"]["persistentVolumeReclaimPolicy"], "Retain");
}

#[test]
fn a_volume_that_is_deleted_between_two_runs_does_not_come_back() {
    let site = Site::shared();
    let image = site.provision("data");
    site.kill_after("remove-finalizers", "--apply");
    site.kube.delete(&site.claim_path("data"));
    site.ceph.run(format!("rbd rm {image}"));
    site.migrate("--apply").is(5, &["data left IMAGE_MISSING"]);
    assert_eq!([site.pv_of("data"), site.saved_record("data")], [Value::Null, Value::Null]);
}

#[test]
fn no_pod_is_evicted_for_only_some_of_its_claims() {
    let site = Site::shared();
    let image = site.provision("db");
    site.provision_with("log", |volume, _| volume["metadata"]["finalizers"] = json!(["example.com/keep"]));
    Node::run(&site, |node| {
        site.workload("statefulsets", "db", |spec| {
            spec["template"] = site.pod_template("db", &["db", "log"])
        });
        site.await_ready_pods(1);
        node.take_history();
        site.migrate("--apply --restart-pods").is(5, &["db left STOPPED", "log left FOREIGN_FINALIZER"]);
        assert_eq!(node.take_history(), [""; 0]);
    });
    site.assert_in_tree("db", &image);
}

#[test]
fn an_image_that_a_workload_names_itself_is_not_renamed() {
    let site = Site::shared();
    let image = site.provision_by_hand("data");
    let inline =
        json!({"monitors": [site.ceph.monitor], "pool": "kube", "image": image.replace("kube/", "")});
    site.workload("deployments", "backup", |spec| {
        spec["replicas"] = 0.into();
        spec["template"]["spec"]["volumes"] = json!([{"name": "backup", "rbd": inline}]);
    });
    site.migrate("--apply --rename").is(5, &["data left IMAGE_SHARED"]);
    site.assert_in_tree("data", &image);
}

#[test]
fn the_image_is_protected_while_it_has_no_volume() {
    let site = Site::shared();
    let image = site.provision("data");
    site.kill_after("remove-finalizers", "--apply");
    let sidecar = site.watcher(&format!(
        "--protect-bound --ceph-conf {} --ceph-user kube --state-namespace {}",
        site.ceph.conf, site.id
    ));
    sidecar.await_ready();
    sidecar.cli(format!("delete {image}")).fails(5, &format!("claim {}/data", site.id));
    site.migrate("--apply").is(0, &["data moved"]);
}
