//! However a run ends, it has put each PV back or names the volume.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::Site;
use super::site::{Running, control_plane};
use crate::harness::*;

/// A run that has taken the PV of the claim `data` away, and waits for the client that it returns.
fn waiting_run(site: &Site, image: &str, flags: &str) -> (Running, Writer) {
    let mut run = site.start_until("remove-finalizers", &format!("--apply {flags}"));
    let client = site.ceph.open(image);
    run.release_hold();
    run.await_log("Watchers");
    (run, client)
}

/// As the namespace controller would, which the lab does not run.
fn empty(site: &Site, namespace: &str) {
    site.kube.delete(&format!("namespaces/{namespace}/configmaps"));
    site.kube.delete(&format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"));
}

#[test]
fn a_run_whose_namespace_is_deleted_writes_its_record_again_or_puts_the_volume_back() {
    let site = Site::shared();
    let image = site.provision("data");
    let state = format!("{}-state", site.id);
    let (run, client) = waiting_run(&site, &image, &format!("--state-namespace {state}"));
    let record = format!("namespaces/{state}/configmaps/moved-volume-{}", site.volume_name("data"));
    let has_record = || !site.kube.get(&record).is_null();
    empty(&site, &state);
    wait_until("the record to be back", has_record);

    site.kube.delete(&format!("namespaces/{state}"));
    empty(&site, &state);
    let outcome = run.finish().is(5, &["data left FAILED"]);
    assert_has(outcome.entries()["data"]["obstacles"].to_string(), "its record is gone");
    site.assert_in_tree("data", &image);
    client.close();
}

#[test]
fn a_claim_that_has_lost_its_volume_and_its_record_is_named() {
    let site = Site::shared();
    let image = site.provision_with("data", |volume, claim| {
        volume["spec"]["storageClassName"] = "".into();
        claim["spec"]["storageClassName"] = "".into();
    });
    let other = site.provision("other");
    site.kill_after("remove-finalizers", "--apply pvc/data");
    wait_until("the claim to be Lost", || site.claim("data")["status"]["phase"] == "Lost");
    let outcome = site.migrate("--apply pvc/other").is(0, &["other moved"]);
    assert_eq!(outcome.report["unfinished_elsewhere"], json!([site.volume_name("data")]));
    site.kube.delete(&site.path(&format!("configmaps/moved-volume-{}", site.volume_name("data"))));
    site.migrate("--apply").is(5, &["data left CLAIM_LOST", "other moved"]);
    site.assert_moved("other", &other);
    assert!(site.ceph.exists(&image));
}

#[test]
fn a_run_outlasts_a_pause_of_the_api_server_and_hands_over_if_that_lasts() {
    let kube = control_plane(Kube::DEFAULT);
    let site = Site::new(&kube);
    let image = site.provision("data");
    let (mut run, client) = waiting_run(&site, &image, "RBD_SIDECAR_TEST_WAITS=request=5s,lease=10s");
    kube.lab.run("signal kube-apiserver STOP");
    run.await_log_lines("cannot renew the Lease", 2);
    kube.lab.run("signal kube-apiserver CONT");
    client.close();
    run.finish().is(0, &["data moved"]);
    site.assert_moved("data", &image);

    let (run, _client) = waiting_run(&site, &image, "--undo --timeout 6s");
    kube.lab.run("kill kube-apiserver");
    let outcome = run.finish().is(7, &["data unfinished TIMED_OUT TIMED_OUT"]);
    assert_eq!(outcome.entries()["data"]["last_copy"]["spec"]["csi"]["driver"], site.driver);
}

#[test]
fn a_connection_that_drops_puts_the_volume_back_and_a_second_signal_names_it() {
    let site = Site::shared();
    let image = site.provision("data");
    let (mut run, client) = waiting_run(&site, &image, "");
    // The kernel sends one, and the shell another.
    run.signal("HUP");
    run.await_log("interrupted");
    run.signal("HUP");
    run.finish().is(5, &["data left STOPPED"]);
    site.assert_in_tree("data", &image);
    client.close();

    let is_mute = Arc::new(AtomicBool::new(false));
    let gateway = Gateway::to(site.kube, {
        let is_mute = is_mute.clone();
        move |_| Treatment::MuteWhen(is_mute.clone())
    });
    let (mut run, _client) = waiting_run(&site, &image, &format!("--kubeconfig {}", gateway.config));
    is_mute.store(true, SeqCst);
    run.signal("INT");
    run.await_log("interrupted");
    run.signal("INT");
    let outcome = run.finish().is(7, &["data unfinished STOPPED"]);
    assert_has(outcome.report["failure"].to_string(), "stopped at once");
}

#[test]
fn a_list_that_fails_late_does_not_lose_the_report() {
    let site = Site::shared();
    site.provision("data");
    let is_broken = Arc::new(AtomicBool::new(false));
    let gateway = Gateway::to(site.kube, {
        let is_broken = is_broken.clone();
        move |uri| match is_broken.load(SeqCst) && uri.path().ends_with("/storageclasses") {
            true => Treatment::Answer(http::Response::builder().status(500).body(String::new()).unwrap()),
            false => Treatment::Pass,
        }
    });
    let run = site.start_until(
        "finish",
        &format!("--apply --replace-classes --timeout 5s --kubeconfig {}", gateway.config),
    );
    is_broken.store(true, SeqCst);
    let outcome = run.finish().is(7, &["data moved"]);
    assert_has(outcome.report["failure"].to_string(), "cannot list storageclasses");
}
