//! Unfinished work on an image shows at every door.

use std::io::Read;

use super::migrate::Site;
use crate::harness::*;
use crate::safety_snapshots::age;

/// What `info`, `volumes`, `audit`, `migrate` and the claim's events say, each of which must have the kind's time.
#[track_caller]
fn assert_shown_everywhere(site: &Site, image: &str, kind: &str, finding: &str) {
    let alone = Sidecar::start(site.ceph, "");
    let condition = alone.cli(format!("info {image} -o json")).json()["image"]["conditions"][0].clone();
    assert_eq!(condition["kind"], kind);
    let since = format!("began at {}", condition["start_time"].as_str().unwrap());
    assert_has(alone.cli(format!("info {image}")).ok(), &since);

    let volumes = site.command("volumes").ok();
    assert!(volumes.contains(kind) && volumes.contains(&since), "{volumes}");
    assert_eq!(site.command("volumes -o json").json()["volumes"][0]["conditions"][0], condition);
    let object = format!("pv/{}", site.volume_name("data"));
    let findings = site.findings();
    let found = findings.iter().find(|found| found["kind"] == finding && found["object"] == object);
    assert_has(found.unwrap_or_else(|| panic!("{findings:?}"))["detail"].as_str().unwrap(), &since);
    let outcome = site.migrate("--apply").is(5, &["data left IMAGE_UNFINISHED"]);
    assert_has(outcome.entries()["data"]["obstacles"].to_string(), &since);
    let _watcher = site.watcher("--size-check-interval 1s");
    let event =
        site.await_event(&format!("data,involvedObject.namespace={}", site.id), "ImageUnfinished", &since);
    assert_has(event, condition["message"].as_str().unwrap());
}

fn rollback(site: &Site, snapshot: &str) -> String {
    format!("snapshot rollback --claim {}/data {snapshot} --kubeconfig {}", site.id, site.kube.config)
}

fn await_no_watcher(site: &Site, image: &str) {
    wait_until("the dead client's watch to go", || {
        site.ceph.run(format!("rbd status {image}")).contains("none")
    });
}

#[test]
fn a_rollback_that_was_cut_short_stays_visible_until_somebody_settles_it() {
    let site = Site::shared();
    let ceph = site.ceph;
    let image = site.provision("data");
    ceph.run(format!("rbd snap create {image}@s"));
    let before = ceph.fill(&image);
    let mut command = Sidecar::until("rolling-back", &rollback(&site, "s"));
    // Two of one kind could reach it as one.
    ["INT", "HUP"].iter().for_each(|name| signal(command.0.id(), name));
    wait_until("the command to end", || {
        signal(command.0.id(), "TERM");
        command.0.try_wait().unwrap().is_some()
    });
    let mut said = String::new();
    command.0.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(command.0.wait().unwrap().code() == Some(7) && said.contains("part old and part new"), "{said}");
    await_no_watcher(&site, &image);
    assert_shown_everywhere(&site, &image, "rollback-unfinished", "unfinished-rollback");

    // Weeks pass, in which a pod uses the volume. The advice warns, and a repeat loses none of them.
    let sidecar = Sidecar::start(ceph, "");
    let weeks = ceph.fill(&image);
    assert_has(sidecar.cli(format!("info {image}")).ok(), "a rollback overwrites all later writes");
    let first = ceph.snapshots(&image).remove(1);
    age(ceph, &image, &first);
    let repeat = sidecar.cli(format!("snapshot rollback {image}@s -o json")).json();
    let renewed = &repeat["first_safety_snapshot"];
    let has_a_week = renewed["expire_time"].as_str() >= repeat["safety_snapshot"]["expire_time"].as_str();
    assert!(renewed["name"] == first && has_a_week, "{repeat}");
    assert_has(sidecar.cli(format!("info {image}")).ok(), "Unfinished:   none");
    ceph.assert_holds(&format!("{image}@{first}"), &before);
    let mixture = repeat["safety_snapshot"]["name"].as_str().unwrap();
    assert_has(sidecar.cli(format!("snapshot rollback {image}@{mixture}")).ok(), "It is not whole");
    ceph.assert_holds(&image, &weeks);

    ceph.run(format!("rbd snap rm --no-progress {image}@s"));
    assert_has(sidecar.cli(format!("info {image}")).ok(), "a snapshot that is now deleted");
    sidecar.cli(format!("snapshot create {image}@t")).fails(5, "ROLLBACK_UNFINISHED");
    assert_has(sidecar.cli(format!("snapshot abandon-rollback {image}")).ok(), "its data stays");
    assert_eq!(sidecar.cli(format!("snapshot abandon-rollback {image} -o json")).json()["abandoned"], false);
    ceph.assert_holds(&image, &weeks);
    site.migrate("--apply").is(0, &["data moved"]);
}

#[test]
fn one_interruption_lets_a_rollback_end_or_keeps_it_from_beginning() {
    let site = Site::shared();
    let ceph = site.ceph;
    let image = site.provision("data");
    let old = ceph.fill(&image);
    ceph.run(format!("rbd snap create {image}@s"));
    let new = ceph.fill(&image);
    for (step, expected) in [("before-confirm", &new), ("rolling-back", &old)] {
        let mut command = Sidecar::until(step, &rollback(&site, "s"));
        signal(command.0.id(), "INT");
        command.await_line("Interrupted");
        command.0.stdin.take();
        assert_has(command.await_line("error"), "is whole");
        assert_eq!(command.0.wait().unwrap().code(), Some(7));
        ceph.assert_holds(&image, expected);
    }
}

#[test]
fn a_flatten_that_was_killed_is_shown() {
    let site = Site::shared();
    let ceph = site.ceph;
    let image = site.provision("data");
    let parent = site.ceph.image("layering");
    ceph.run(format!("rbd rm --no-progress {image}"));
    ceph.run(format!("rbd snap create {parent}@s"));
    let mut doomed = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=flattening");
    let flatten = format!("clone {parent}@s {image} --flatten");
    let call = doomed.background(&flatten);
    doomed.await_hold();
    doomed.kill();
    call.join().unwrap();
    Outsider::start(ceph, "kube/").forget(&doomed);
    await_no_watcher(&site, &image);
    assert_shown_everywhere(&site, &image, "flatten-unfinished", "unfinished-flatten");

    Sidecar::start(ceph, "").cli(flatten).ok();
    assert_eq!(site.command("volumes -o json").json()["volumes"][0]["state"], "bound");
}

#[test]
fn a_moved_volume_whose_journal_entry_is_gone_is_not_called_moved() {
    let site = Site::shared();
    let image = site.provision("data");
    site.migrate("--apply").is(0, &["data moved"]);
    // As after `--undo`, and a restore of Kubernetes to before that.
    site.ceph.run(format!("rados -p kube rm csi.volume.{}", &image[image.len() - 36..]));
    site.migrate("").is(7, &["data unfinished"]);
    site.migrate("--apply").is(0, &["data moved"]);
    site.assert_moved("data", &image);
}

#[test]
fn a_move_is_seen_whichever_namespace_has_its_record() {
    let site = Site::shared();
    let image = site.provision_by_hand("data");
    let elsewhere = Scene::new(site.kube);
    let line = site.command_line(&format!("--apply --state-namespace {}", elsewhere.id));
    let kill_after = |step| {
        drop(Sidecar::until(step, &line));
        site.kube.delete(&format!(
            "/apis/coordination.k8s.io/v1/{}",
            elsewhere.path("leases/rbd-sidecar-migrate")
        ));
    };
    kill_after("mark");
    assert_shown_everywhere(&site, &image, "move-unfinished", "unfinished-move");

    kill_after("remove-finalizers");
    wait_until("the PV to go", || site.pv_of("data").is_null());
    let chart = site
        .watcher(&format!("--ceph-conf {} --ceph-user kube --state-namespace {}", site.ceph.conf, site.id));
    chart.await_ready();
    for sidecar in [&chart, &Sidecar::start(site.ceph, "")] {
        assert_has(sidecar.cli(format!("delete {image}")).fails(5, "IMAGE_BOUND"), "a move of volume");
    }
    Run::of(&mut Sidecar::command(&line)).ok();
    assert_eq!(chart.cli(format!("info {image} -o json")).json()["image"]["conditions"], json!([]));
}
