//! A claim in place of an image, and `volumes --usage`.

use super::static_csi::Csi;
use crate::harness::*;

fn line(scene: &Scene, command: &str) -> String {
    format!("{command} --kubeconfig {}", scene.kube.config_as(&scene.id, "system:masters"))
}

fn alone(scene: &Scene, command: &str) -> Run {
    Run::of(&mut Sidecar::command(&line(scene, command)))
}

/// Its node is cut off, so Ceph knows of no client.
fn add_pod_on_a_lost_node(scene: &Scene, claim: &str) {
    let volumes = json!([{"name": "a", "persistentVolumeClaim": {"claimName": claim}}]);
    let spec = json!({"nodeName": "lost", "containers": [{"name": "a", "image": "a"}], "volumes": volumes});
    scene.kube.create(&scene.path("pods"), json!({"metadata": {"name": "db-0"}, "spec": spec}));
}

#[test]
fn a_claim_is_snapshotted_and_rolled_back_with_no_sidecar() {
    let csi = Csi::new(Kube::without_expander());
    let scene = &csi.0;
    let secret = json!({"name": scene.id, "namespace": scene.id});
    for name in
        [scene.volume_with(|volume, _| volume["spec"]["rbd"]["secretRef"] = secret), csi.volume(|_, _| {})]
    {
        let image = scene.image_of(&name);
        let claim = format!("{}/{name}", scene.id);
        let run = |command: &str| alone(scene, &format!("{} {}", command.replace('#', &claim), csi.flag()));
        let data = scene.ceph.fill(&image);
        assert_eq!(
            run("snapshot create --claim # s").ok(),
            format!("Created snapshot {image}@s (claim {claim}), 1 GiB\n")
        );
        scene.ceph.scribble(&image, 1);
        run("snapshot rollback --claim # s --restore-size").fails(2, "--allow-bound");
        assert_has(
            run("snapshot rollback --claim #@s").ok(),
            format!("rollback -n {} pvc/{name} before-rollback-", scene.id),
        );
        scene.ceph.assert_holds(&image, &data);
        assert_eq!(run("snapshot list --claim # -o json").json()["snapshots"][0]["name"], "s");
        assert_has(
            run("snapshot delete --claim # @absent").fails(3, "SNAPSHOT_NOT_FOUND"),
            format!("claim {claim}: "),
        );
        for snapshot in scene.ceph.snapshots(&image) {
            run(&format!("snapshot delete --claim # @{snapshot}")).ok();
        }
        assert_eq!(scene.ceph.snapshots(&image), [""; 0]);

        let info = run("info --claim # -o json").json();
        assert_eq!([&info["claim"], &info["image"]["id"]], [&json!(claim), &scene.ceph.info(&image)["id"]]);
        assert_eq!(run("usage --claim # -o json").json()["allocated_bytes"], scene.ceph.allocated(&image));
    }
    assert_eq!(scene.kube.writes_by(&scene.id), [""; 0]);
}

#[test]
fn every_command_takes_a_claim_as_kubectl_names_it() {
    let scene = Scene::new(Kube::without_expander());
    let name = scene.volume();
    let image = scene.image_of(&name);
    let run = |command: &str| alone(&scene, &command.replace('#', &name).replace('%', &scene.id));
    let data = scene.ceph.fill(&image);
    run("snapshot create -n % pvc/# s").ok();
    let scribbled = scene.ceph.fill(&image);
    let rolled_back = run("snapshot rollback pvc/#@s --namespace %").ok();
    scene.ceph.assert_holds(&image, &data);
    let way_back =
        rolled_back.lines().find_map(|line| line.split_once("To go back:   rbd-sidecar ")).unwrap().1;
    run(way_back).ok();
    scene.ceph.assert_holds(&image, &scribbled);
    for command in ["info", "usage", "snapshot list", "snapshot abandon-rollback"] {
        let by_flag = run(&format!("{command} --claim %/# -o json")).json();
        assert_eq!(by_flag["claim"], format!("{}/{name}", scene.id));
        assert_eq!(run(&format!("{command} -n % persistentvolumeclaim/# -o json")).json(), by_flag);
    }

    // With a snapshot's name beside it, it can only be a claim, and the namespace is the context's.
    let config = scene.kube.config_as(&format!("{}-home", scene.id), "system:masters");
    let at_home = std::fs::read_to_string(&config)
        .unwrap()
        .replace("user: admin}", &format!("user: admin, namespace: {}}}", scene.id));
    std::fs::write(&config, at_home).unwrap();
    Run::of(&mut Sidecar::command(&format!("snapshot delete pvc/{name} s --kubeconfig {config}"))).ok();
    assert!(!scene.ceph.snapshots(&image).contains(&"s".into()));

    run("info pvc/#").fails(7, &format!("If you mean the claim {name}, add -n NAMESPACE"));
    run("info -n % kube/#").fails(2, "is no claim");
    run("info -n % pvc/absent").fails(3, "no such claim");
    let refusal = Run::of(&mut Sidecar::command("resize -n shop pvc/data --size 2Gi"))
        .fails(2, "`grow` enlarges a claim");
    assert!(!refusal.contains(" -- "), "{refusal}");
}

#[test]
fn a_claim_keeps_the_servers_policy_and_leads_only_to_its_own_idle_volume() {
    let scene = Scene::new(Kube::without_expander());
    let id = &scene.id;
    let name = scene.volume();
    let sidecar = Sidecar::launch("--read-only");
    sidecar.cli(line(&scene, &format!("info --claim {id}/{name}"))).ok();
    sidecar.cli(line(&scene, &format!("snapshot create --claim {id}/{name} s"))).fails(6, "READ_ONLY");

    let rollback = format!("snapshot rollback --claim {id}/{name} s");
    alone(&scene, &format!("RBD_SIDECAR_READ_ONLY=true {rollback}")).fails(6, "READ_ONLY");
    alone(&scene, &format!("RBD_SIDECAR_ALLOW_POOL=data {rollback}")).fails(6, "POOL_NOT_ALLOWED");

    add_pod_on_a_lost_node(&scene, &name);
    alone(&scene, &rollback).fails(5, "in use by pod db-0");

    let mut thief = claim_json("thief", id, "1Gi");
    thief["spec"]["volumeName"] = name.clone().into();
    scene.kube.create(&scene.path("persistentvolumeclaims"), thief);
    alone(&scene, &format!("snapshot create --claim {id}/thief s")).fails(5, "not bound");
    alone(&scene, &format!("info --claim {id}/absent")).fails(3, "no such claim");

    scene.class(|class| class["parameters"] = json!({"monitors": scene.ceph.monitor}));
    let own = format!(
        "RBD_SIDECAR_CEPH_CONF={} RBD_SIDECAR_CEPH_USER=kube info --claim {id}/{name}",
        scene.ceph.conf
    );
    alone(&scene, &format!("info --claim {id}/{name}")).fails(5, "no Secret is named");
    alone(&scene, &own).ok();
    sidecar.cli(line(&scene, &own)).fails(5, "add --direct");
    assert_eq!(scene.ceph.snapshots(&scene.image_of(&name)), [""; 0]);
}

#[test]
fn a_rollback_waits_for_the_pods_of_every_claim_that_has_the_image() {
    let scene = Scene::new(Kube::without_expander());
    let name = scene.volume();
    let namesake_in = |pool: &str| {
        let other = Scene::new(scene.kube);
        let claim = other.volume_with(|volume, _| {
            (volume["spec"]["rbd"]["pool"], volume["spec"]["rbd"]["image"]) =
                (pool.into(), name.clone().into())
        });
        add_pod_on_a_lost_node(&other, &claim);
        format!("{}/{claim}", other.id)
    };
    let snapshot = |verb: &str| alone(&scene, &format!("snapshot {verb} --claim {}/{name} s", scene.id));
    snapshot("create").ok();
    namesake_in("data");
    snapshot("rollback").ok();

    let sharer = namesake_in("kube");
    let data = scene.ceph.fill(&scene.image_of(&name));
    snapshot("rollback").fails(5, &format!("in use by pod db-0 of claim {sharer};"));
    scene.ceph.assert_holds(&scene.image_of(&name), &data);
}

#[test]
fn a_claim_of_ceph_csi_leads_to_the_pool_with_the_id_in_its_handle() {
    let ceph = Ceph::private("");
    let csi = Csi::with(Kube::without_expander(), &ceph);
    let scene = &csi.0;
    let name = csi.managed_volume("kube");
    let create = |snapshot| format!("snapshot create --claim {}/{name} {snapshot} {}", scene.id, csi.flag());
    alone(scene, &create("before")).ok();

    ceph.run(format!("rbd create data/{name} --size 8"));
    ceph.run("ceph osd pool rename kube kube-old");
    ceph.run("ceph osd pool rename data kube");
    ceph.run("ceph auth caps client.kube mon profile~rbd osd profile~rbd");

    let sidecar = Sidecar::launch("");
    alone(scene, &create("alone")).ok();
    sidecar.cli(line(scene, &create("served"))).ok();
    assert_eq!(ceph.snapshots(&format!("kube-old/{name}")), ["before", "alone", "served"]);
    assert_eq!(ceph.snapshots(&format!("kube/{name}")), [""; 0]);
}

#[test]
fn a_claim_of_ceph_csi_is_rolled_back_only_if_the_journal_has_it_for_that_volume() {
    let csi = Csi::new(Kube::without_expander());
    let scene = &csi.0;
    let name = csi.managed_volume("kube");
    let sidecar = Sidecar::launch("");
    let image = format!("kube/{name}");
    scene.ceph.run(format!("rbd snap create {image}@s"));
    let rollback = format!("snapshot rollback --claim {}/{name} s {}", scene.id, csi.flag());
    for (volume, code) in [("that-of-another-cluster", 5), (&name, 0)] {
        scene.ceph.add_to_journal(&image, volume);
        assert_eq!([alone(scene, &rollback).code, sidecar.cli(line(scene, &rollback)).code], [code; 2]);
    }
}

#[test]
fn an_image_that_takes_the_place_of_the_checked_one_is_not_rolled_back() {
    let csi = Csi::new(Kube::without_expander());
    let scene = &csi.0;
    let name = csi.managed_volume("kube");
    let image = format!("kube/{name}");
    let other = scene.ceph.image("layering");
    scene.ceph.run(format!("rbd snap create {other}@s"));
    let data = scene.ceph.fill(&other);
    // The pods are listed between the check of the pool and the rollback.
    let gateway = Gateway::to(scene.kube, {
        let renames = [format!("rbd rename {image} {image}-old"), format!("rbd rename {other} {image}")];
        move |uri| {
            if uri.path().ends_with("/pods") {
                renames.iter().for_each(|rename| drop(Ceph::shared().run(rename)));
            }
            Treatment::Pass
        }
    });
    let rollback = format!(
        "snapshot rollback --claim {}/{name} s {} --kubeconfig {}",
        scene.id,
        csi.flag(),
        gateway.config
    );
    Run::of(&mut Sidecar::command(&rollback)).fails(5, "IMAGE_ID_MISMATCH");
    scene.ceph.assert_holds(&image, &data);
}

#[test]
fn volumes_shows_a_bar_for_each_claim() {
    let scene = Scene::new(Kube::without_expander());
    let image = scene.image_of(&scene.volume());
    scene.ceph.run(format!("rbd resize --no-progress {image} --size 32 --allow-shrink"));
    scene.ceph.scribble(&image, 8);
    assert_has(scene.command("volumes --usage").ok(), "32 MiB  8 MiB      [###-------]  25%");
    assert_eq!(scene.command("volumes --usage -o json").json()["volumes"][0]["allocated_bytes"], 8 * MIB);
}
