//! `rbd-sidecar undelete`, and the records that the server keeps for it.

use super::provisioner::{FLAG, inherited};
use crate::harness::*;

fn provisioner(scene: &Scene, period: &str) -> Sidecar {
    let sidecar = scene.sidecar(&format!("{FLAG} --trash-period {period} --state-namespace {}", scene.id));
    sidecar.await_log("controllers started");
    sidecar
}

fn delete(scene: &Scene, claim: &str) {
    let volume = scene.await_bound(claim);
    scene.kube.delete(&scene.claim_path(claim));
    wait_until("the PV to go", || scene.pv(&volume).is_null());
}

/// Returns the name of its volume.
fn provision(scene: &Scene, name: &str) -> String {
    let mut claim = claim_json(name, &scene.id, "1Gi");
    claim["metadata"]["labels"] = json!({"app": "db"});
    claim["metadata"]["annotations"] = json!({"example.com/backup": "daily"});
    let owner = scene.kube.get(&format!("namespaces/{}", scene.id))["metadata"].clone();
    claim["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Namespace", "name": owner["name"], "uid": owner["uid"]}]);
    scene.kube.create(&scene.path("persistentvolumeclaims"), claim);
    scene.await_bound(name)
}

fn listed(scene: &Scene, flags: &str) -> Vec<Value> {
    scene.command(&format!("undelete --list -o json {flags}")).json()["claims"].as_array().unwrap().clone()
}

/// Also run on the other versions.
pub fn brings_a_claim_back(kube: &Kube) {
    let scene = Scene::with(kube, Ceph::shared(), |class| class["mountOptions"] = json!(["discard"]));
    let sidecar = provisioner(&scene, "7d");
    let name = format!("{}/data", scene.id);
    let volume = provision(&scene, "data");
    scene.patch_pv(&volume, json!({"metadata": {"labels": {"zone": "a"}}}));
    let image = scene.image_of(&volume);
    let mut old_volume = scene.pv(&volume);
    let old_claim = scene.claim("data");
    let data = scene.ceph.fill(&image);
    delete(&scene, "data");

    scene.await_event(&volume, "VolumeDeleted", &format!("of claim {name} to the trash"));
    assert_has(sidecar.await_log("outcome=\"trashed\""), format!("claim=\"{name}\""));
    let trash = Sidecar::start(scene.ceph, "").cli("list kube --trash -o json").json();
    let entry =
        trash["trash_entries"].as_array().unwrap().iter().find(|entry| entry["claim"] == name).unwrap();
    let [found] = &listed(&scene, "-l app=db")[..] else { panic!("not one claim is listed") };
    assert_eq!(
        [&found["claim"], &found["id"], &found["expire_time"]],
        [&entry["claim"], &entry["id"], &entry["expire_time"]]
    );
    assert_eq!(listed(&scene, "-l app=web").len(), 0);

    assert_has(scene.command("undelete pvc/data").ok(), format!("Claim {name} is back"));
    scene.ceph.assert_holds(&image, &data);
    let mut new_volume = scene.pv(&volume);
    let claim = scene.claim("data");
    assert_eq!(new_volume["spec"]["claimRef"].take()["uid"], claim["metadata"]["uid"]);
    old_volume["spec"]["claimRef"].take();
    assert_eq!(
        [&new_volume["spec"], &new_volume["metadata"]["labels"]],
        [&old_volume["spec"], &old_volume["metadata"]["labels"]]
    );
    assert_eq!(
        [&claim["spec"], &claim["metadata"]["labels"]],
        [&old_claim["spec"], &old_claim["metadata"]["labels"]]
    );
    assert_eq!(
        json!([
            claim["status"]["phase"],
            claim["metadata"]["annotations"]["example.com/backup"],
            claim["metadata"]["ownerReferences"]
        ]),
        json!(["Bound", "daily", null])
    );
    assert_has(scene.command("undelete pvc/data").ok(), "already");
    assert_eq!(listed(&scene, "").len(), 0);
}

#[test]
fn a_deleted_claim_comes_back_with_its_data_and_settings() {
    brings_a_claim_back(Kube::shared());
}

#[test]
fn a_run_that_is_killed_at_any_step_is_finished_by_the_next() {
    let kube = Kube::private(Kube::DEFAULT, "");
    let scene = Scene::new(&kube);
    let _sidecar = provisioner(&scene, "7d");
    let volume = provision(&scene, "data");
    let image = scene.image_of(&volume);
    let data = scene.ceph.fill(&image);
    for step in ["begin", "restore-image", "create-claim", "create-volume", "restore-policy"] {
        delete(&scene, "data");
        scene.kill_at(step, "undelete pvc/data", || {});
        assert_eq!(listed(&scene, "")[0]["state"], "unfinished", "{step}");
        if step == "restore-image" {
            let audit = Run::of(&mut Sidecar::command(
                &scene.line("audit").replace(&format!("-n {}", scene.id), "--ceph-timeout 1s"),
            ));
            let is_orphan = audit.stdout.contains(&format!("image/{image}"));
            assert!(audit.stdout.contains("unfinished-undelete") && !is_orphan, "{audit:?}");
        }
        if step == "create-volume" {
            assert_eq!(scene.pv(&volume)["spec"]["persistentVolumeReclaimPolicy"], "Retain");
        }
        scene.command("undelete pvc/data").ok();
        assert_eq!(scene.claim("data")["status"]["phase"], "Bound");
        scene.ceph.assert_holds(&image, &data);
    }
}

#[test]
fn a_name_that_is_taken_ambiguous_or_purged_is_refused() {
    let scene = Scene::new(Kube::shared());
    let _sidecar = provisioner(&scene, "7d");
    scene.command("undelete pvc/data").fails(3, "no record");
    let first = scene.image_of(&provision(&scene, "data"));
    let data = scene.ceph.fill(&first);
    let id = scene.ceph.info(&first)["id"].as_str().unwrap().to_owned();
    delete(&scene, "data");
    let second =
        scene.ceph.info(&scene.image_of(&provision(&scene, "data")))["id"].as_str().unwrap().to_owned();
    scene.command("undelete pvc/data").fails(4, "--as");
    assert!(!scene.ceph.exists(&first));

    delete(&scene, "data");
    assert_has(scene.command("undelete pvc/data").fails(5, &id), &second);
    scene.ceph.run(format!("rbd trash rm kube/{second} --force"));
    scene.command(&format!("undelete pvc/data --id {second}")).fails(3, "purged");
    scene.command("undelete pvc/data --as old-data").fails(5, "deleted again later");
    scene.command(&format!("undelete pvc/data --as old-data --id {id}")).ok();
    scene.ceph.assert_holds(&scene.image_of(&scene.await_bound("old-data")), &data);
}

#[test]
fn a_claim_that_went_unseen_is_made_from_its_volume_and_its_record_expires() {
    let scene = Scene::new(Kube::shared());
    let [unseen, expiring] = [(); 2].map(|()| inherited(&scene, |_| {}));
    scene.kube.delete(&scene.claim_path(&unseen));
    wait_until("the release", || scene.pv(&unseen)["status"]["phase"] == "Released");
    let sidecar = provisioner(&scene, "7d");
    wait_until("the PV to go", || scene.pv(&unseen).is_null());
    assert_has(scene.command(&format!("undelete pvc/{unseen}")).ok(), "without its labels");
    scene.assert_untouched(&scene.await_bound(&unseen));

    drop(sidecar);
    let _sidecar = provisioner(&scene, "3s");
    let record = scene.path(&format!(
        "configmaps/deleted-claim-{}",
        scene.claim(&expiring)["metadata"]["uid"].as_str().unwrap()
    ));
    scene.kube.delete(&scene.claim_path(&expiring));
    wait_until("the record", || !scene.kube.get(&record).is_null());
    wait_until("the record to expire", || scene.kube.get(&record).is_null());
    assert_eq!(
        scene.kube.get(&scene.path("configmaps?labelSelector=rbd-sidecar/record"))["items"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_claim_that_is_there_gets_its_image_back_from_the_trash() {
    let scene = Scene::new(Kube::shared());
    let _sidecar = provisioner(&scene, "7d");
    let volume = provision(&scene, "data");
    let image = scene.image_of(&volume);
    let data = scene.ceph.fill(&image);
    delete(&scene, "data");
    scene.command("undelete pvc/data").ok();
    // As after a second delete, and a restore of Kubernetes to before that.
    Sidecar::start(scene.ceph, "").cli(format!("delete {image} --trash-period 7d")).ok();
    assert_has(scene.command("undelete pvc/data").ok(), "its image was in the trash");
    scene.ceph.assert_holds(&image, &data);
}

#[test]
fn a_delete_needs_no_right_to_write_the_record() {
    let scene = Scene::new(Kube::shared());
    let resources =
        ["persistentvolumes", "persistentvolumeclaims", "storageclasses", "events", "endpoints", "secrets"];
    let rules = json!([
        {"apiGroups": ["*"], "resources": resources, "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]},
    ]);
    scene.kube.grant(&scene.id, rules);
    let config = scene.kube.config_as(&scene.id, "system:authenticated");
    let sidecar = scene.sidecar(&format!("{FLAG} --trash-period 7d --kubeconfig {config}"));
    let name = inherited(&scene, |_| {});
    delete(&scene, &name);
    assert_has(sidecar.await_log("cannot record the volume"), "forbidden");
    Sidecar::start(scene.ceph, "").cli(format!("restore kube/{name}")).ok();
}

#[test]
fn every_claim_of_a_burst_that_outruns_the_request_rate_is_recorded() {
    let scene = Scene::new(Kube::shared());
    let sidecar = provisioner(&scene, "7d");
    let names = Vec::from_iter((0..60).map(|number| format!("data-{number}")));
    for name in &names {
        scene.kube.create(&scene.path("persistentvolumeclaims"), claim_json(name, &scene.id, "1Mi"));
    }
    let volumes = Vec::from_iter(names.iter().map(|name| scene.await_bound(name)));
    drop(sidecar);
    let flags = format!("{FLAG} --trash-period 7d --state-namespace {} --kube-api-qps 20", scene.id);
    let sidecar = scene.sidecar(&flags);
    sidecar.await_log("controllers started");
    scene.kube.delete(&scene.path("persistentvolumeclaims"));
    volumes.iter().for_each(|volume| wait_until("the PV to go", || scene.pv(volume).is_null()));
    assert_eq!(listed(&scene, "").len(), names.len());
}

#[test]
fn an_earlier_claim_that_is_back_under_another_name_does_not_answer_for_a_later_one() {
    let scene = Scene::new(Kube::shared());
    let _sidecar = provisioner(&scene, "7d");
    provision(&scene, "data");
    delete(&scene, "data");
    scene.command("undelete pvc/data --as old-data").ok();
    scene.command("undelete pvc/data").fails(4, &format!("as {}/old-data", scene.id));

    provision(&scene, "data");
    delete(&scene, "data");
    let id = listed(&scene, "")[0]["id"].as_str().unwrap().to_owned();
    Sidecar::start(scene.ceph, "").cli(format!("purge kube --id {id}")).ok();
    scene.command("undelete pvc/data").fails(3, "purged");
}

#[test]
fn a_claim_is_not_called_back_without_the_secret_that_mounts_it() {
    let scene = Scene::with(Kube::shared(), Ceph::shared(), |class| {
        class["parameters"]["userSecretName"] = "mount".into()
    });
    let _sidecar = provisioner(&scene, "7d");
    let image = scene.image_of(&provision(&scene, "data"));
    delete(&scene, "data");
    scene.command("undelete pvc/data").fails(6, &format!("Secret {}/mount does not exist", scene.id));
    assert!(scene.claim("data").is_null() && !scene.ceph.exists(&image));
    scene.secret("mount", json!({"key": scene.ceph.key}));
    scene.command("undelete pvc/data").ok();
}

#[test]
fn a_sidecar_whose_clock_is_ahead_drops_no_record_of_an_image_in_the_trash() {
    let scene = Scene::new(Kube::shared());
    let sidecar = provisioner(&scene, "7d");
    for name in ["kept", "purged"] {
        provision(&scene, name);
        delete(&scene, name);
    }
    drop(sidecar);
    let id = listed(&scene, "")[1]["id"].as_str().unwrap().to_owned();
    Sidecar::start(scene.ceph, "").cli(format!("purge kube --id {id}")).ok();
    let records = || {
        scene.kube.get(&scene.path("configmaps?labelSelector=rbd-sidecar/record"))["items"]
            .as_array()
            .unwrap()
            .len()
    };
    let mut ahead = provisioner(&scene, &format!("1s {}", wrong_clock("+8d")));
    wait_until("the sweep", || records() < 2);
    ahead.stop();
    scene.command("undelete pvc/kept").ok();
}
