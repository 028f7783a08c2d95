//! Whoever uses an image keeps it from harm, with no flag and at every door.

use super::provisioner::{FLAG, inherited};
use super::static_csi::Csi;
use crate::harness::*;

fn server(scene: &Scene, flags: &str) -> Sidecar {
    let own = format!("--ceph-conf {} --ceph-user kube --state-namespace {}", scene.ceph.conf, scene.id);
    let sidecar = scene.watcher(&format!("{own} {flags}"));
    sidecar.await_ready();
    sidecar
}

fn in_trash(ceph: &Ceph, name: &str) -> bool {
    ceph.trash("kube").iter().any(|entry| entry == name)
}

#[test]
fn a_server_with_a_controller_protects_bound_volumes_and_uses_the_trash() {
    let scene = Scene::new(Kube::shared());
    let ceph = scene.ceph;
    let sidecar = server(&scene, "");
    let bound = scene.volume();
    sidecar.cli(format!("delete kube/{bound}")).fails(5, "IMAGE_BOUND");

    let [trashed, removed] = [(); 2].map(|()| ceph.image("layering"));
    let entry = sidecar.cli(format!("delete {trashed} -o json")).json()["trash_entry"].clone();
    let time = |field: &str| entry[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    assert_eq!(time("expire_time") - time("delete_time"), 7 * 86400);
    assert_has(sidecar.cli(format!("delete {removed} --trash-period 0")).ok(), "Removed");
    assert_has(
        server(&scene, "--trash-period 0").cli(format!("delete {}", ceph.image("layering"))).ok(),
        "Removed",
    );
    assert_has(
        server(&scene, "--protect-bound=false").cli(format!("delete kube/{bound}")).ok(),
        "no space is freed",
    );
    assert_has(sidecar.cli("list kube --trash").ok().lines().next().unwrap(), "OURS");

    let old = format!("kube/{}", unique());
    Run::of(
        ceph.command(format!("rbd create {old} --size 1 --image-format 1")).env("RBD_FORCE_ALLOW_V1", "1"),
    )
    .ok();
    let advice = sidecar.cli(format!("delete {old}")).fails(5, "format 1");
    sidecar.cli(advice.split('`').nth(1).unwrap().replace("rbd-sidecar ", "")).ok();
    assert!(!ceph.exists(&old));
}

#[test]
fn a_server_purges_the_pools_of_its_classes_but_keeps_the_image_of_a_volume_that_has_come_back() {
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off");
    let scene = Scene::with(&kube, &ceph, |_| {});
    let [back, gone] = [(); 2].map(|()| inherited(&scene, |_| {}));
    let image = format!("kube/{back}");
    let backup = scene.backup(&back);
    let data = ceph.fill(&image);
    let provisioner = scene.sidecar(&format!("{FLAG} --trash-period 5s"));
    for name in [&back, &gone] {
        kube.delete(&scene.claim_path(name));
        wait_until("the PV to go", || scene.pv(name).is_null());
    }
    drop(provisioner);
    scene.restore(&backup);

    let _server = scene.watcher("--purge-interval 1s --size-check-interval 1s");
    wait_until("the purge, with no further delete", || !in_trash(&ceph, &gone));
    let event = scene.await_event(&back, "ImageInTrash", "rbd-sidecar restore");
    let restore = event.split('`').nth(1).unwrap();
    let audit = Run::of(&mut Sidecar::command(&format!("audit --kubeconfig {}", kube.config)));
    assert!(audit.code == 8 && audit.stdout.contains(restore), "{audit:?}");

    // One that knows no Kubernetes, or another, has the first one's mark to go by.
    let alone = Sidecar::start(&ceph, "");
    let id = restore.rsplit_once(' ').unwrap().1;
    let elsewhere = Scene::with(Kube::shared(), &ceph, |_| {});
    for sidecar in [&server(&scene, "--protect-bound=false"), &alone, &server(&elsewhere, "")] {
        wait_until("the entry to expire and be kept", || {
            sidecar.cli("purge kube").stdout.contains("IMAGE_BOUND")
        });
        sidecar.cli(format!("purge kube --id {id}")).fails(5, "IMAGE_BOUND");
    }
    alone.cli(restore.replace("rbd-sidecar ", "")).ok();
    ceph.assert_holds(&image, &data);
}

#[test]
fn an_entry_whose_name_has_passed_to_a_volumes_new_image_is_purged() {
    let scene = Scene::new(Kube::shared());
    let sidecar = server(&scene, "");
    let name = scene.volume();
    let id = scene.ceph.info(&format!("kube/{name}"))["id"].as_str().unwrap().to_owned();
    sidecar.cli(format!("delete kube/{name} --allow-bound")).ok();
    sidecar.cli(format!("purge kube --id {id}")).fails(5, "IMAGE_BOUND");
    sidecar.cli(format!("create kube/{name} --size 1Gi")).ok();
    sidecar.cli(format!("purge kube --id {id}")).ok();
    scene.assert_untouched(&name);
}

#[test]
fn ceph_csis_journal_keeps_an_image_from_another_cluster() {
    let scene = Scene::new(Kube::shared());
    let ceph = scene.ceph;
    let name = format!("kubernetes-dynamic-pvc-{}", uuid::Uuid::new_v4());
    let image = format!("kube/{name}");
    ceph.run(format!("rbd create {image} --size 1G --image-feature layering"));
    let data = ceph.fill(&image);
    let volume = inherited(&scene, |volume| volume["spec"]["rbd"]["image"] = name.clone().into());
    // The new cluster began as a copy of ours, so its PV has the same name.
    let entry = ceph.add_to_journal(&image, &volume);
    ceph.run(format!("rbd snap create {image}@old"));
    let by_claim =
        format!("snapshot rollback --claim {}/{volume} old --kubeconfig {}", scene.id, scene.kube.config);
    Run::of(&mut Sidecar::command(&by_claim)).fails(5, "with --claim in that cluster");
    ceph.run(format!("rbd snap rm --no-progress {image}@old"));
    let provisioner = scene.sidecar(FLAG);
    scene.kube.delete(&scene.claim_path(&volume));
    scene.await_event(&volume, "VolumeFailedDelete", &format!("journal has it as volume {volume}"));
    drop(provisioner);

    for sidecar in [Sidecar::start(ceph, ""), server(&scene, "")] {
        for command in ["delete #", "resize # --size 1Mi --allow-shrink"] {
            sidecar.cli(command.replace('#', &image)).fails(5, "IMAGE_BOUND");
        }
        sidecar.cli(format!("snapshot create {image}@s")).ok();
        sidecar.cli(format!("snapshot rollback {image}@s")).fails(5, "with --claim in that cluster");
        sidecar.cli(format!("snapshot delete {image}@s")).ok();
    }
    ceph.assert_holds(&image, &data);

    let sidecar = Sidecar::start(ceph, "");
    let id = ceph.info(&image)["id"].as_str().unwrap().to_owned();
    sidecar.cli(format!("delete {image} --allow-bound --trash-period 1h")).ok();
    sidecar.cli(format!("purge kube --id {id}")).fails(5, "journal");
    sidecar.cli(format!("purge kube --id {id} --allow-bound")).ok();
    // The entry now stands for whichever image has the name, and for no other with that UUID.
    ceph.run(format!("rbd create {image}-2 --size 1"));
    ceph.run(format!("rbd rename {image}-2 kube/other-{}", &entry["csi.volume.".len()..]));
    sidecar.cli(format!("delete kube/other-{}", &entry["csi.volume.".len()..])).ok();
}

#[test]
fn a_volume_that_is_trashed_by_hand_keeps_its_safety_snapshot() {
    let ceph = Ceph::private("");
    let kube = Kube::shared();
    let csi = Csi::with(kube, &ceph);
    let sidecar = server(&csi.0, &csi.flag());
    let image = format!("kube/{}", csi.managed_volume("kube"));
    for verb in ["create", "rollback", "delete"] {
        sidecar.cli(format!("snapshot {verb} {image}@s")).ok();
    }
    let id = ceph.info(&image)["id"].as_str().unwrap().to_owned();
    ceph.run(format!("rbd trash mv {image}"));
    sidecar.cli("purge kube").ok();
    ceph.run(format!("rbd trash restore kube/{id}"));
    assert_eq!(ceph.snapshots(&image).len(), 1);
}

#[test]
fn a_rollback_waits_for_pods_and_nodes_by_claim_and_by_name() {
    let scene = Scene::new(Kube::without_expander());
    let sidecar = server(&scene, "");
    let name = scene.volume();
    let (kube, image) = (scene.kube, format!("kube/{name}"));
    sidecar.cli(format!("snapshot create {image}@s")).ok();
    let data = scene.ceph.fill(&image);
    let by_claim = format!("snapshot rollback --claim {}/{name} s --kubeconfig {}", scene.id, kube.config);
    let both_ways = |flags: &str| {
        [
            Run::of(&mut Sidecar::command(&format!("{by_claim} {flags}"))),
            sidecar.cli(format!("snapshot rollback {image}@s {flags}")),
        ]
    };
    let refused = |part: &str| {
        for run in both_ways("").into_iter().chain(both_ways("--restore-size --allow-bound")) {
            assert_has(run.fails(5, part), "IMAGE_IN_USE");
        }
    };
    let claim = json!({"name": "a", "persistentVolumeClaim": {"claimName": name}});
    let inline = json!({"name": "a", "rbd": {"monitors": ["127.0.0.1:1"], "pool": "kube", "image": name}});
    for (pod, node, volume) in [("running", "a", &claim), ("successor", "", &claim), ("inline", "a", &inline)]
    {
        let spec =
            json!({"nodeName": node, "containers": [{"name": "a", "image": "a"}], "volumes": [volume]});
        kube.create(&scene.path("pods"), json!({"metadata": {"name": pod}, "spec": spec}));
        refused(pod);
        kube.patch(&scene.path(&format!("pods/{pod}/status")), json!({"status": {"phase": "Succeeded"}}));
    }
    // A pod that was deleted by force has left only this behind.
    let status = json!({"volumesInUse": [format!("kubernetes.io/rbd/kube:{name}")]});
    kube.create("nodes", json!({"metadata": {"name": scene.id}, "status": status}));
    refused(&format!("node {} still lists it", scene.id));
    scene.ceph.assert_holds(&image, &data);

    kube.delete(&format!("nodes/{}", scene.id));
    both_ways("").into_iter().for_each(|run| drop(run.ok()));
}

#[test]
fn what_may_not_be_read_stops_the_call_and_is_named() {
    let scene = Scene::new(Kube::without_expander());
    let kube = scene.kube;
    let user = unique();
    let name = scene.volume();
    let grant = |resources: Value| {
        kube.grant(&user, json!([{"apiGroups": ["", "storage.k8s.io"], "resources": resources, "verbs": ["get", "list", "watch"]}]));
    };
    grant(json!(["persistentvolumes", "persistentvolumeclaims", "storageclasses", "secrets"]));
    let config = kube.config_as(&user, "system:authenticated");
    let sidecar = server(&scene, &format!("--kubeconfig {config}"));
    let loose = scene.ceph.image("layering");
    sidecar.cli(format!("snapshot create kube/{name}@s")).ok();
    let by_claim = format!("snapshot rollback --claim {}/{name} s --kubeconfig {config}", scene.id);

    assert_has(sidecar.cli(format!("delete {loose}")).fails(6, "KUBERNETES_FORBIDDEN"), "list configmaps");
    for resource in ["configmaps", "pods", "nodes"] {
        let is_named = |run: Run| run.code == 6 && run.stderr.contains(&format!("list {resource}"));
        wait_until(&format!("a refusal that names {resource}"), || {
            let runs = [
                sidecar.cli(format!("snapshot rollback kube/{name}@s")),
                Run::of(&mut Sidecar::command(&by_claim)),
            ];
            assert!(runs.iter().all(|run| run.code == 6), "{runs:?}");
            runs.into_iter().all(is_named)
        });
        grant(json!([resource]));
    }
    sidecar.cli(format!("delete {loose}")).ok();
    wait_until("the last right to count", || {
        sidecar.cli(format!("snapshot rollback kube/{name}@s")).code == 0
    });
}

#[test]
fn a_missing_right_and_a_broken_kubeconfig_are_not_worth_trying_again() {
    let kube = Kube::shared();
    let folder = scratch();
    let broken = folder.path().join("broken").display().to_string();
    std::fs::write(&broken, "clusters: [").unwrap();
    let stranger = folder.path().join("stranger").display().to_string();
    std::fs::write(
        &stranger,
        std::fs::read_to_string(&kube.config).unwrap().replace("{token: ", "{token: wrong"),
    )
    .unwrap();
    let nobody = kube.config_as(&unique(), "system:authenticated");
    for command in [
        "audit",
        "volumes",
        "undelete --list",
        "undelete pvc/a",
        "grow pvc/a --size 1Gi",
        "info --claim a/b",
        "migrate --csi-class a --csi-config-map a/b",
    ] {
        let run = |config: &str| Run::of(&mut Sidecar::command(&format!("{command} --kubeconfig {config}")));
        run(&nobody).fails(6, "forbidden");
        run(&stranger).fails(6, "Unauthorized");
        run(&broken).fails(2, "cannot use the kubeconfig");
    }
}
