//! What `audit` still finds once the PVs have moved.

use std::collections::BTreeSet;

use super::Site;
use crate::harness::*;

pub fn names_every_workload(site: &Site, cron_version: &str) {
    let id = &site.id;
    let inline = |name: &str| {
        let mut template = site.pod_template(name, &[]);
        template["spec"]["volumes"] =
            json!([{"name": "a", "rbd": {"monitors": ["127.0.0.1:1"], "image": name}}]);
        template
    };
    let scaled_down =
        |name| json!({"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": inline(name)});
    let job = |name| {
        let mut spec = json!({"template": inline(name)});
        spec["template"]["spec"]["restartPolicy"] = "Never".into();
        spec
    };
    let with_class = |name, class: &str| {
        let mut spec = scaled_down(name);
        spec["template"] = site.pod_template(name, &[]);
        spec["volumeClaimTemplates"] = json!([claim_json("data", class, "1Gi")]);
        spec
    };
    let mut expected = BTreeSet::from([format!("storageclass/{id}")]);
    for (group, kind, name, spec) in [
        ("apis/apps/v1", "deployment", "a", scaled_down("a")),
        ("apis/apps/v1", "replicaset", "b", scaled_down("b")),
        ("apis/apps/v1", "statefulset", "c", scaled_down("c")),
        ("apis/apps/v1", "statefulset", "d", with_class("d", id)),
        ("apis/apps/v1", "statefulset", "fine", with_class("fine", &format!("{id}-csi"))),
        (
            "apis/apps/v1",
            "daemonset",
            "e",
            json!({"selector": {"matchLabels": {"app": "e"}}, "template": inline("e")}),
        ),
        ("api/v1", "replicationcontroller", "f", json!({"replicas": 0, "template": inline("f")})),
        ("apis/batch/v1", "job", "g", job("g")),
        (
            &format!("apis/{cron_version}"),
            "cronjob",
            "h",
            json!({"schedule": "@daily", "jobTemplate": {"spec": job("h")}}),
        ),
    ] {
        site.kube.create(
            &format!("/{group}/namespaces/{id}/{kind}s"),
            json!({"metadata": {"name": name}, "spec": spec}),
        );
        expected.extend((name != "fine").then(|| format!("{kind}/{id}/{name}")));
    }
    wait_until("the Deployment's ReplicaSet", || {
        site.kube.get(&site.apps_path("replicasets"))["items"][1].is_object()
    });

    let found: BTreeSet<_> = site
        .findings()
        .iter()
        .filter(|finding| finding["kind"] == "blocks-upgrade")
        .filter_map(|finding| {
            Some(finding["object"].as_str().filter(|object| object.contains(id))?.to_owned())
        })
        .collect();
    assert_eq!(found, expected);
}

#[test]
fn every_kind_of_workload_can_block_the_upgrade() {
    names_every_workload(&Site::shared(), "batch/v1");
}
