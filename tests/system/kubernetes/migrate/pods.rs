//! Volumes in use.

use std::sync::atomic::Ordering::SeqCst;

use super::Site;
use super::node::Node;
use crate::harness::*;

pub fn restarts_each_pod_once(site: &Site) {
    let claims = ["data-db-0", "logs-db-0", "data-db-1", "logs-db-1", "data-db-2", "web"];
    let images = claims.map(|claim| site.provision(claim));
    let all = |state| claims.map(|claim| format!("{claim} {state}"));
    Node::run(site, |node| {
        // The third replica is scaled down.
        site.stateful_set("db", 2, &["data", "logs"]);
        site.workload("deployments", "web", |_| {});
        site.await_ready_pods(3);
        site.budget("db", 1);
        node.take_history();

        let moved = all("moved");
        let moved = moved.each_ref().map(String::as_str);
        let outcome = site.migrate("--apply --restart-pods statefulset/db").is(0, &moved[..5]);
        assert_eq!(outcome.entries()["data-db-0"]["workloads"], json!(["statefulset/db"]));
        assert_eq!(
            node.take_history(),
            ["stop db-0", "start db-0 csi csi", "stop db-1", "start db-1 csi csi"]
        );

        let outcome = site.migrate("--apply --restart-pods").is(0, &moved);
        assert_eq!(outcome.entries()["web"]["workloads"], json!(["deployment/web"]));
        let history = node.take_history();
        assert!(history.len() == 2 && history[1].ends_with(" csi"), "{history:?}");
    });
    claims.iter().zip(&images).for_each(|(claim, image)| site.assert_moved(claim, image));
    for workload in ["statefulsets/db", "deployments/web"] {
        assert_eq!(
            site.kube.get(&site.apps_path(workload))["metadata"]["generation"],
            1,
            "{workload} was scaled"
        );
    }
}

#[test]
fn each_pod_restarts_once_and_the_next_waits_for_it() {
    restarts_each_pod_once(&Site::shared());
}

#[test]
fn after_a_pod_fails_to_come_back_no_other_is_evicted() {
    let site = Site::shared();
    let images = ["data-db-0", "data-db-1"].map(|claim| site.provision(claim));
    Node::run(&site, |node| {
        site.stateful_set("db", 2, &["data"]);
        site.await_ready_pods(2);
        node.take_history();
        node.fails_csi_mounts.store(true, SeqCst);

        let verdicts = ["data-db-0 unfinished POD_NOT_READY", "data-db-1 left STOPPED"];
        site.migrate("--apply --restart-pods --timeout 10s").is(7, &verdicts);
        site.assert_in_tree("data-db-1", &images[1]);
        assert_eq!(node.take_history(), ["stop db-0"]);

        site.migrate("--apply --restart-pods --undo pvc/data-db-0").is(0, &["data-db-0 moved"]);
        site.assert_in_tree("data-db-0", &images[0]);
        assert_eq!(node.take_history(), ["stop db-0", "start db-0 in-tree"]);
    });
}

#[test]
fn until_the_new_volume_exists_every_failure_puts_the_old_one_back() {
    const FLAGS: &str = "--apply --restart-pods";
    let site = Site::shared();
    let claims = ["data-db-0", "logs-db-0"];
    let mut images = Vec::new();
    images.extend(claims.map(|claim| site.provision(claim)));
    let is_back = |outcome: super::site::Outcome, reason: &str| {
        assert_eq!(outcome.code, 5, "{}", outcome.log);
        assert_has(outcome.report.to_string(), reason);
        claims.iter().zip(&images).for_each(|(claim, image)| site.assert_in_tree(claim, image));
        site.await_ready_pods(1);
    };
    Node::run(&site, |node| {
        site.stateful_set("db", 1, &["data", "logs"]);
        site.await_ready_pods(1);
        node.take_history();

        let run = site.start_until("delete", FLAGS);
        let budget = site.budget("db", 0);
        is_back(run.finish(), "EVICTION_REFUSED");
        site.await_event("data-db-0", "VolumeNotMigrated", "is back as it was");
        site.kube.delete(&budget);
        assert_eq!(node.take_history(), [""; 0]);

        node.is_slow_to_stop.store(true, SeqCst);
        let mut run = site.start(FLAGS);
        run.await_log("OldPods");
        run.signal("INT");
        let outcome = run.finish();
        node.is_slow_to_stop.store(false, SeqCst);
        is_back(outcome, "interrupted");
        assert_eq!(node.take_history(), ["stop db-0", "start db-0 in-tree in-tree"]);

        // The pod goes, and so do its watches, but the node may only be cut off.
        node.is_slow_to_stop.store(true, SeqCst);
        let mut run = site.start(&format!("{FLAGS} --timeout 8s"));
        run.await_log("OldPods");
        site.set_ready(&site.id, "Unknown");
        node.is_slow_to_stop.store(false, SeqCst);
        is_back(run.finish(), "for the node to be Ready");
        assert_eq!(node.take_history(), ["stop db-0", "start db-0 in-tree in-tree"]);
    });
}

#[test]
fn a_client_that_opens_the_image_meanwhile_keeps_the_new_volume_away() {
    let site = Site::shared();
    let image = site.provision("data");
    let mut run = site.start_until("remove-finalizers", "--apply");
    let client = site.ceph.open(&image);
    run.release_hold();
    run.await_log("Watchers");
    assert_eq!(site.pv_of("data"), Value::Null);
    drop(client.close());
    run.finish().is(0, &["data moved"]);
    site.assert_moved("data", &image);
}
