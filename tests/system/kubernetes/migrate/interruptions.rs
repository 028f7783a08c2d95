//! Runs that are killed, or that meet another writer.

use std::sync::atomic::Ordering::SeqCst;

use super::Site;
use super::node::Node;
use crate::harness::*;

const BEFORE_THE_NEW_VOLUME: [&str; 6] = ["save", "retain", "delete", "remove-finalizers", "evict", "rename"];

/// The controllers would delete the image of a Released volume at once.
#[test]
fn a_run_that_is_killed_at_any_step_is_finished_by_the_next() {
    let site = Site::shared();
    let image = site.provision_by_hand("db");
    let controllers = site.watcher("--provisioner ceph.com/rbd --trash-period 0s");
    controllers.await_ready();
    let later = [
        ("write-journal", "remove-journal"),
        ("create", "create"),
        ("restore-policy", "restore-policy"),
        ("finish", "finish"),
    ];
    Node::run(&site, |node| {
        site.workload("statefulsets", "db", |_| {});
        site.await_ready_pods(1);
        node.take_history();
        for (step, step_back) in BEFORE_THE_NEW_VOLUME.map(|step| (step, step)).into_iter().chain(later) {
            for (step, flag, driver) in [(step, "--rename", "csi"), (step_back, "--undo", "in-tree")] {
                let flags = format!("--apply --restart-pods {flag}");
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
                if driver == "csi" {
                    site.assert_moved("db", &site.resolve(&site.pv_of("db")));
                }
            }
            site.assert_in_tree("db", &image);
        }
    });
}

#[test]
fn a_killed_move_can_be_taken_back_and_the_audit_knows_of_it() {
    let site = Site::shared();
    let image = site.provision("data");
    for step in ["write-journal", "retain", "delete", "remove-finalizers", "create"] {
        site.kill_after(step, "--apply");
        site.migrate("").is(7, &["data unfinished"]);
        if step == "remove-finalizers" {
            let ours = site.findings().into_iter().filter(|finding| finding.to_string().contains(&image));
            let ours = Vec::from_iter(ours.map(|finding| json!([finding["kind"], finding["object"]])));
            assert_eq!(ours, [json!(["unfinished-move", format!("pv/{}", site.volume_name("data"))])]);
        }
        site.migrate("--apply --undo").is(0, &["data moved"]);
        site.assert_in_tree("data", &image);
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
        let mut first = site.start("--apply --restart-pods");
        first.await_log("OldPods");
        site.run("--apply --undo").fails(7, "another run");

        drop(first);
        node.is_slow_to_stop.store(false, SeqCst);
        site.migrate("--apply --restart-pods").is(0, &["db moved"]);
    });
    site.assert_moved("db", &image);
}

#[test]
fn another_volume_that_takes_the_name_is_not_touched() {
    let site = Site::shared();
    let (image, name) = (site.provision("data"), site.volume_name("data"));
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
    let run = site.start_until("remove-finalizers", "--apply");
    site.kube.delete(&site.claim_path("data"));
    let outcome = run.finish().is(0, &["data moved"]);
    assert_has(outcome.entries()["data"]["notes"].to_string(), "keeps Retain");
    assert_eq!(site.pv_of("data")["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(site.resolve(&site.pv_of("data")), image);
}
