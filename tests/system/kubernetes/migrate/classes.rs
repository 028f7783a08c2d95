//! `--replace-classes`, and the tools that then go on unchanged.

use std::process::Command;

use super::Site;
use super::node::Node;
use crate::harness::*;

const FLAGS: &str = "--apply --replace-classes";

fn content(mut class: Value) -> Value {
    class["metadata"] = class["metadata"]["annotations"].take();
    class
}

#[test]
fn a_class_is_replaced_once_nothing_needs_the_old_one() {
    let site = Site::shared();
    let id = &site.id;
    let first = format!("{FLAGS} pvc/first");
    site.class(|class| {
        class["metadata"]["annotations"] = json!({"storageclass.kubernetes.io/is-default-class": "true"});
        class["reclaimPolicy"] = "Retain".into();
        class["mountOptions"] = json!(["discard"]);
        class["allowedTopologies"] = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}]);
        class["parameters"]["dataPool"] = "cold".into();
        class["parameters"]["fsType"] = "xfs".into();
    });
    let old = site.kube.get(&site.class_path());
    for name in ["first", "second"] {
        site.provision(name);
    }
    site.migrate(&first).is(5, &["first moved", "class left VOLUMES_REMAIN"]);
    site.kube.create(&site.path("persistentvolumeclaims"), claim_json("new", id, "1Gi"));
    wait_until("the claim to be handed to its provisioner", || {
        !site.claim("new")["metadata"]["annotations"].is_null()
    });
    site.migrate(FLAGS).is(5, &["first moved", "second moved", "class left PROVISIONING"]);
    site.kube.delete(&site.claim_path("new"));
    wait_until("the claim to go", || site.claim("new").is_null());
    assert_eq!(site.kube.get(&site.class_path()), old);

    let mut expected = content(old.clone());
    expected["provisioner"] = site.driver.clone().into();
    expected["parameters"] = site.kube.get(&format!("{}-csi", site.class_path()))["parameters"].take();
    for (name, value) in [("pool", "kube"), ("dataPool", "cold"), ("csi.storage.k8s.io/fstype", "xfs")] {
        expected["parameters"][name] = value.into();
    }
    let all_moved = ["first moved", "second moved", "class moved"];
    for step in ["class-saved", "class-deleted", "class-created"] {
        site.kill_after(step, FLAGS);
        if step == "class-deleted" {
            site.kube.create(&site.path("persistentvolumeclaims"), claim_json("meanwhile", "", "1Gi"));
        }
        let outcome = site.migrate(FLAGS).is(0, &all_moved);
        assert_eq!(content(site.kube.get(&site.class_path())), expected);
        if step == "class-deleted" {
            assert_has(
                outcome.entries()["class"]["notes"].to_string(),
                format!("{id}/meanwhile has no class"),
            );
        }
        site.kill_after(step, "--apply --undo");
        site.migrate("--apply --undo").is(0, &all_moved);
        assert_eq!(content(site.kube.get(&site.class_path())), content(old.clone()));
    }
    let records = site.kube.get(&site.path("configmaps?labelSelector=rbd-sidecar/record"));
    assert_eq!(records["items"], json!([]));
}

#[test]
fn helm_upgrades_an_unchanged_chart_after_the_move() {
    let site = Site::shared();
    let chart = scratch();
    let id = &site.id;
    let mut claim = claim_json("web", id, "1Gi");
    claim["apiVersion"] = "v1".into();
    claim["kind"] = "PersistentVolumeClaim".into();
    let workload = |kind, name, claims| {
        let spec =
            json!({"selector": {"matchLabels": {"app": name}}, "template": site.pod_template(name, claims)});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    let mut set = workload("StatefulSet", "db", &[]);
    set["spec"]["volumeClaimTemplates"] = json!([claim_json("data", id, "1Gi")]);
    let objects = format!("{claim}\n---\n{}\n---\n{set}\n", workload("Deployment", "web", &["web"]));
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    std::fs::write(chart.path().join("templates/all.yaml"), objects.replace("}}", "} }")).unwrap();
    std::fs::write(chart.path().join("Chart.yaml"), "apiVersion: v2\nname: app\nversion: 1.0.0\n").unwrap();
    let helm = |verb| {
        let mut helm = Command::new("helm");
        helm.args([verb, "app"]).arg(chart.path()).args([
            "--wait",
            "-n",
            id,
            "--kubeconfig",
            &site.kube.config,
        ]);
        Run::of(&mut helm).ok()
    };

    Node::run(&site, |node| {
        let provisioner = site.sidecar("--provisioner ceph.com/rbd");
        helm("install");
        drop(provisioner);
        site.migrate(&format!("{FLAGS} --restart-pods"))
            .is(0, &["data-db-0 moved", "web moved", "class moved"]);
        let claim = site.claim("web");
        node.take_history();

        assert_has(helm("upgrade"), "REVISION: 2");
        assert_eq!((site.claim("web"), node.take_history()), (claim, vec![]));
        site.kube.patch(&site.apps_path("statefulsets/db"), json!({"spec": {"replicas": 2}}));
        wait_until("a new replica's claim to go to ceph-csi", || {
            site.claim("data-db-1")["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"]
                == site.driver
        });
    });
}
