//! `undelete` of claims whose PVs are still there, where no sidecar has ever run, and with `--replace`.

use super::csi_cluster::rows;
use super::provisioner::inherited;
use crate::harness::*;

fn release(scene: &Scene, name: &str) {
    let volume = scene.await_bound(name);
    scene.kube.delete(&scene.claim_path(name));
    wait_until("the release", || {
        scene.claim(name).is_null() && scene.pv(&volume)["status"]["phase"] == "Released"
    });
}

fn policy(scene: &Scene, volume: &str) -> Value {
    scene.pv(volume)["spec"]["persistentVolumeReclaimPolicy"].take()
}

/// A claim of a name that has been another's, on a new volume that would be deleted with it.
fn successor(scene: &Scene, name: &str) -> String {
    let volume = scene.ceph.image("layering").replace("kube/", "");
    let (mut manifest, mut claim) = scene.objects(&volume);
    manifest["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
    claim["metadata"]["name"] = name.into();
    scene.bind(manifest, claim);
    volume
}

#[test]
fn every_released_volume_comes_back_whatever_its_policy() {
    let scene = Scene::new(Kube::shared());
    let [retained, doomed, emptied] = [scene.volume(), inherited(&scene, |_| {}), scene.volume()];
    let data = scene.ceph.fill(&format!("kube/{doomed}"));
    [&retained, &doomed, &emptied].iter().for_each(|name| release(&scene, name));
    scene.ceph.run(format!("rbd rm --no-progress kube/{emptied}"));
    let listed = scene.command("undelete --list -o json").json();
    assert_eq!(rows(&listed["claims"], &["state"]), ["being-deleted", "released"]);

    let run = scene
        .command(&format!("undelete pvc/{retained} pvc/{doomed} pvc/{emptied} --delete-timeout 1s -o json"));
    assert!(run.code == 3 && run.stderr.matches("waiting 1s").count() == 1, "{run:?}");
    assert_eq!(
        rows(&serde_json::from_str::<Value>(&run.stdout).unwrap()["claims"], &["outcome"]),
        ["back", "back", "left"]
    );
    assert_eq!(
        [&retained, &doomed].map(|name| policy(&scene, &scene.await_bound(name))),
        ["Retain", "Delete"]
    );
    scene.ceph.assert_holds(&format!("kube/{doomed}"), &data);
    assert_has(scene.command(&format!("undelete pvc/{doomed}")).ok(), "already");
}

#[test]
fn a_failed_volume_comes_back_and_a_selector_does_not_guess_at_its_labels() {
    let scene = Scene::new(Kube::shared());
    // The controller manager has no `rbd` to delete it with.
    let name =
        scene.volume_with(|volume, _| volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into());
    scene.kube.delete(&scene.claim_path(&name));
    wait_until("the failure", || scene.pv(&name)["status"]["phase"] == "Failed");
    for selector in ["app=db", "app!=web"] {
        let run = scene.command(&format!("undelete -l {selector} --yes --delete-timeout 1s"));
        assert!(run.code == 5 && run.stdout.contains("labels are unknown"), "{run:?}");
    }
    scene.command(&format!("undelete pvc/{name} --delete-timeout 1s")).ok();
    assert_eq!(scene.await_bound(&name), name);
}

#[test]
fn a_delete_that_had_begun_is_waited_out_before_the_claim_is_called_back() {
    let scene = Scene::new(Kube::shared());
    for (removal, code) in [("trash mv", 0), ("rm --no-progress", 3)] {
        let name = inherited(&scene, |_| {});
        release(&scene, &name);
        let mut run = scene.start_until("retain", &format!("undelete pvc/{name} --delete-timeout 1s"));
        assert_eq!(policy(&scene, &name), "Retain");
        scene.ceph.run(format!("rbd {removal} kube/{name}"));
        scene.kube.delete(&format!("persistentvolumes/{name}"));
        run.0.stdin.take();
        assert_eq!(run.0.wait().unwrap().code(), Some(code));
        assert_eq!(
            [scene.claim(&name).is_null(), !scene.ceph.exists(&format!("kube/{name}"))],
            [code != 0; 2]
        );
    }
    assert_eq!(scene.command("undelete --list -o json").json()["claims"], json!([]));
}

#[test]
fn replacing_keeps_both_volumes_through_a_kill_at_any_step() {
    let scene = Scene::new(Kube::shared());
    wait_until("the ServiceAccount", || !scene.kube.get(&scene.path("serviceaccounts/default")).is_null());
    for step in ["begin", "reserve", "keep-replaced", "delete-replaced", "create-claim"] {
        let name = scene.volume();
        release(&scene, &name);
        let newer = successor(&scene, &name);
        let command = format!("undelete pvc/{name} --replace");
        if step == "begin" {
            scene.command(&format!("undelete pvc/{name}")).fails(4, "--replace");
            let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
            scene.kube.create(&scene.path("pods"), json!({"metadata": {"name": "db"}, "spec": {"containers": [{"name": "a", "image": "a"}], "volumes": volumes}}));
            scene.command(&command).fails(5, "a pod has the claim");
            scene.kube.delete(&scene.path("pods/db"));
        }
        scene.kill_at(step, &command, || {});
        if step == "delete-replaced" {
            // As Argo CD would.
            wait_until("the claim to go", || scene.claim(&name).is_null());
            scene.kube.create(&scene.path("persistentvolumeclaims"), claim_json(&name, &scene.id, "1Gi"));
            assert_eq!(scene.await_bound(&name), name);
        }
        scene.command(&command).ok();
        assert_has(scene.command(&command).ok(), "already");
        assert_eq!(
            (scene.await_bound(&name), policy(&scene, &newer)),
            (name.clone(), "Retain".into()),
            "{step}"
        );
        wait_until("the release", || scene.pv(&newer)["status"]["phase"] == "Released");

        if step == "create-claim" {
            let listed = &scene.command(&format!("undelete --list pvc/{name} -o json")).json()["claims"][0];
            assert_eq!(listed["state"], "replaced");
            scene.command(&format!("{command} --id {}", listed["id"].as_str().unwrap())).ok();
            assert_eq!(scene.await_bound(&name), newer);
        }
    }
}
