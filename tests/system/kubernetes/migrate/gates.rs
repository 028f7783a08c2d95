//! Each gate leaves its volume as it was, and lets the others move.

use super::Site;
use super::site::STORAGE;
use crate::harness::*;

/// Each of `verdicts` starts with a claim's name. The PVs of those that are left must not be written to.
#[track_caller]
fn assert_left(site: &Site, flags: &str, verdicts: &[&str]) -> super::site::Outcome {
    let left = || verdicts.iter().filter_map(|verdict| Some(verdict.split_once(" left")?.0));
    let before = Vec::from_iter(left().map(|name| site.pv_of(name)));
    let outcome = site.migrate(&format!("--apply {flags}")).is(5, verdicts);
    assert_eq!(Vec::from_iter(left().map(|name| site.pv_of(name))), before);
    assert!(left().all(|name| site.saved_record(name).is_null()));
    outcome
}

#[test]
fn a_volume_in_doubt_is_left() {
    let site = Site::shared();
    let ceph = site.ceph;
    let healthy = site.provision("healthy");
    ceph.run(format!("rbd rm {}", site.provision("missing")));
    ceph.run(format!("rbd resize {} --size 1M --allow-shrink", site.provision("small")));
    let original = site.provision("original").replace("kube/", "");
    site.provision_with("twin", |volume, _| volume["spec"]["rbd"]["image"] = original.into());
    let old = site.provision("old");
    ceph.run(format!("rbd rm {old}"));
    let mut create = ceph.command(format!("rbd create {old} --size 1G --image-format 1"));
    Run::of(create.env("RBD_FORCE_ALLOW_V1", "1")).ok();
    let taken = site.provision("uuid-taken");
    ceph.run(format!(
        "rados -p kube setomapval csi.volume.{} csi.volname another",
        &taken[taken.len() - 36..]
    ));
    site.provision("name-taken");
    let key = format!("csi.volume.{}", site.volume_name("name-taken"));
    ceph.run(format!("rados -p kube setomapval csi.volumes.default {key} {}", uuid::Uuid::nil()));
    site.provision("growing");
    site.request("growing", "2Gi");
    site.provision("released");
    site.kube.delete(&site.claim_path("released"));
    wait_until("the deletion to fail", || site.pv_of("released")["status"]["phase"] != "Bound");
    site.provision("deleted");
    site.kube.delete(&format!("persistentvolumes/{}", site.volume_name("deleted")));
    site.provision_with("many", |volume, _| {
        volume["spec"]["accessModes"] = json!(["ReadWriteOnce", "ReadWriteMany"])
    });
    site.provision_with("ephemeral", |_, claim| {
        claim["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": uuid::Uuid::nil(), "controller": true}]);
    });
    site.provision_with("held", |volume, _| volume["metadata"]["finalizers"] = json!(["example.com/backup"]));
    let managed = site.provision_with("managed", |volume, _| {
        volume["metadata"]["annotations"]["meta.helm.sh/release-name"] = "db".into();
    });
    let _client = ceph.open(&site.provision("open"));
    let listed = format!("kubernetes.io/rbd/{}", site.provision("listed").replace('/', ":"));
    let attached = json!([{"name": listed, "devicePath": ""}]);
    site.kube.patch(&format!("nodes/{}/status", site.id), json!({"status": {"volumesAttached": attached}}));

    let verdicts = [
        "healthy moved",
        "missing left IMAGE_MISSING",
        "small left IMAGE_TOO_SMALL",
        "original left IMAGE_SHARED",
        "twin left IMAGE_SHARED",
        "old left FORMAT_1",
        "uuid-taken left JOURNAL_TAKEN",
        "name-taken left JOURNAL_TAKEN",
        "growing left EXPANDING",
        "released left DELETING",
        "deleted left DELETING",
        "many left SHARED_FILE_SYSTEM",
        "ephemeral left EPHEMERAL_CLAIM",
        "held left FOREIGN_FINALIZER",
        "managed left MANAGED",
        "open left IN_USE_ELSEWHERE",
        "listed left IN_USE_ELSEWHERE",
    ];
    let outcome = assert_left(&site, "", &verdicts);
    site.assert_moved("healthy", &healthy);

    let text = site.run("pvc/managed").stdout;
    for part in ["Helm manages the PV", "--allow-managed", "kind: PersistentVolume", "volumeHandle: 0001-"] {
        assert_has(&text, part);
    }
    site.migrate("--apply --allow-managed pvc/managed").is(0, &["managed moved"]);
    site.assert_moved("managed", &managed);
    assert_eq!(outcome.entries()["managed"]["manifest"]["spec"]["csi"], site.pv_of("managed")["spec"]["csi"]);
}

#[test]
fn nothing_moves_to_a_ceph_csi_that_could_not_mount_it() {
    let site = Site::shared();
    let other = Ceph::private("");
    let id = &site.id;
    let kube = site.kube;
    let image = site.provision("data");
    let is_left = |flags: &str, reason: &str, part: &str| {
        let outcome = assert_left(&site, flags, &[&format!("data left {reason}")]);
        assert_has(outcome.entries()["data"]["obstacles"].to_string(), part);
    };

    other.run(format!("rbd create {image} --size 1G"));
    site.configure(json!({"monitors": [other.monitor]}));
    site.secret("csi", json!({"userID": "kube", "userKey": other.key}));
    is_left("", "WRONG_CLUSTER", "has fsid");
    site.configure(json!({"monitors": [site.ceph.monitor]}));
    is_left("", "CSI_SECRET_UNUSABLE", &format!("{id}/csi"));
    site.secret("csi", json!({"userID": "kube", "userKey": site.ceph.key}));
    site.configure(json!({"monitors": [site.ceph.monitor], "rbd": {"radosNamespace": "team"}}));
    is_left("", "WRONG_CLUSTER", "RADOS namespace");
    site.configure(json!({"monitors": [site.ceph.monitor]}));

    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "patch", "update", "delete"]},
        {"apiGroups": ["*"], "resources": ["leases", "configmaps"], "verbs": ["create"]},
    ]);
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    kube.create(&format!("{rbac}/clusterroles"), json!({"metadata": {"name": id}, "rules": rules}));
    let binding = json!({
        "metadata": {"name": id}, "roleRef": {"kind": "ClusterRole", "name": id}, "subjects": [{"kind": "Group", "name": id}],
    });
    kube.create(&format!("{rbac}/clusterrolebindings"), binding);
    is_left(&format!("--kubeconfig {}", kube.config_as("operator", id)), "CREATE_REFUSED", "cannot create");

    kube.delete(&format!("{STORAGE}/csinodes/{id}"));
    is_left("", "DRIVER_MISSING", "registered on no node");
    kube.delete(&format!("{STORAGE}/csidrivers/{}", site.driver));
    is_left("", "DRIVER_MISSING", "no CSIDriver");
    site.assert_in_tree("data", &image);
}

/// Schedules the pod with this label and calls it Ready. It opens nothing.
fn place(site: &Site, app: &str, count: usize, node: &str) {
    let pods = wait_for("the pods", || {
        let mut pods = site.pods();
        pods.retain(|pod| pod["metadata"]["labels"]["app"] == app);
        (pods.len() == count).then_some(pods)
    });
    for pod in pods {
        let name = pod["metadata"]["name"].as_str().unwrap();
        let path = site.path(&format!("pods/{name}"));
        if pod["spec"]["nodeName"].is_null() {
            site.kube.create(
                &format!("{path}/binding"),
                json!({"metadata": {"name": name}, "target": {"name": node}}),
            );
        }
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        site.kube.patch(&format!("{path}/status"), json!({"status": status}));
    }
}

#[test]
fn a_pod_that_might_not_come_back_is_not_evicted() {
    let site = Site::shared();
    let id = &site.id;
    let [dead, bare_node] = ["dead", "bare"].map(|name| format!("{}-{name}", site.id));
    for name in ["bare", "job", "pinned", "rolling", "scratch", "several", "guarded", "cut-off", "roaming"] {
        site.provision(name);
    }
    for name in ["writable", "reader"] {
        site.provision_with(name, |volume, claim| {
            volume["spec"]["accessModes"] = json!(["ReadOnlyMany"]);
            claim["spec"]["accessModes"] = json!(["ReadOnlyMany"]);
            volume["spec"]["rbd"]["readOnly"] = (name == "writable").into();
        });
    }
    site.workload("deployments", "reader", |spec| {
        spec["template"]["spec"]["containers"][0]["volumeMounts"][0]["readOnly"] = true.into()
    });
    for node in [&dead, &bare_node] {
        site.add_node(node);
    }
    site.set_ready(&dead, "Unknown");
    let taints = |key| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    site.kube.patch(&format!("nodes/{dead}"), taints("node.kubernetes.io/unreachable"));
    site.kube.patch(&format!("nodes/{bare_node}"), taints("special"));

    let job = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": uuid::Uuid::nil(), "controller": true}]);
    for (name, owners) in [("bare", Value::Null), ("job", job)] {
        let mut pod = site.pod_template(name, &[name]);
        pod["metadata"]["name"] = name.into();
        pod["metadata"]["ownerReferences"] = owners;
        site.kube.create(&site.path("pods"), pod);
    }
    let deployment = |name, field: &str, value: Value| {
        site.workload("deployments", name, |spec| spec["template"]["spec"][field] = value);
    };
    deployment("pinned", "nodeName", id.clone().into());
    deployment("roaming", "tolerations", json!([{"key": "special", "operator": "Exists"}]));
    let claim = json!({"name": "scratch", "persistentVolumeClaim": {"claimName": "scratch"}});
    deployment("scratch", "volumes", json!([claim, {"name": "b", "emptyDir": {}}]));
    for name in ["guarded", "cut-off", "writable"] {
        site.workload("deployments", name, |_| {});
    }
    site.workload("deployments", "several", |spec| spec["replicas"] = 2.into());
    site.workload("statefulsets", "rolling", |spec| spec["updateStrategy"] = json!({"type": "OnDelete"}));
    for name in ["bare", "job", "pinned", "roaming", "scratch", "guarded", "writable", "reader", "rolling"] {
        place(&site, name, 1, id);
    }
    place(&site, "several", 2, id);
    place(&site, "cut-off", 1, &dead);
    site.budget("guarded", 0);
    let template = json!({"metadata": {"annotations": {"version": "2"}}});
    site.kube.patch(&site.apps_path("statefulsets/rolling"), json!({"spec": {"template": template}}));

    let pods = site.pods();
    let verdicts = [
        "bare left POD_NOT_REPLACEABLE",
        "job left POD_NOT_REPLACEABLE",
        "pinned left POD_NOT_REPLACEABLE",
        "rolling left ROLLING_OUT",
        "scratch left LOCAL_DATA",
        "several left SEVERAL_PODS",
        "guarded left EVICTION_REFUSED",
        "cut-off left NODE_NOT_READY",
        "roaming left DRIVER_MISSING",
        "writable left MOUNTED_WRITABLE",
    ];
    let claims = verdicts.map(|verdict| format!("pvc/{}", verdict.split_once(' ').unwrap().0)).join(" ");
    assert_left(&site, &format!("--restart-pods {claims}"), &verdicts);
    assert_left(&site, "pvc/guarded", &["guarded left IN_USE"]);
    let flags = "--restart-pods --restart-all-pods --delete-local-data pvc/several pvc/scratch pvc/reader";
    site.migrate(flags).is(0, &["several ready", "scratch ready", "reader ready"]);
    assert_eq!(site.pods(), pods);
}

#[test]
fn a_volume_that_ceph_csi_would_fail_to_mount_is_left() {
    let site = Site::shared();
    site.provision_with("ext2", |volume, _| volume["spec"]["rbd"]["fsType"] = "ext2".into());
    site.ceph.run(format!("rbd feature enable {} exclusive-lock journaling", site.provision("journaling")));
    site.ceph.run(format!("rbd feature enable {} exclusive-lock object-map", site.provision("object-map")));
    site.ceph.run(format!("rbd feature enable {} exclusive-lock", site.provision("locking")));
    site.provision("plain");
    site.provision_with("shared", |volume, claim| {
        for spec in [&mut volume["spec"], &mut claim["spec"]] {
            spec["volumeMode"] = "Block".into();
            spec["accessModes"] = json!(["ReadWriteMany"]);
        }
    });
    site.csi_class(|parameters| {
        drop(parameters.insert("mapOptions".into(), "lock_on_read,queue_depth=1024".into()))
    });
    site.kube.patch(
        &format!("nodes/{}/status", site.id),
        json!({"status": {"nodeInfo": {"kernelVersion": "4.19.0"}}}),
    );
    let verdicts = [
        "ext2 left CANNOT_MOUNT",
        "journaling left CANNOT_MOUNT",
        "object-map left CANNOT_MOUNT",
        "locking moved",
        "plain left CANNOT_MOUNT",
        "shared left SHARED_BLOCK_DEVICE CANNOT_MOUNT",
    ];
    assert_left(&site, "", &verdicts);

    site.csi_class(|parameters| drop(parameters.insert("tryOtherMounters".into(), "true".into())));
    site.class(|class| class["parameters"]["fsType"] = "ext2".into());
    let names =
        ["journaling", "object-map", "locking", "plain", "shared"].map(|name| format!("{name} moved"));
    let mut verdicts = vec!["ext2 left CANNOT_MOUNT", "class left CANNOT_MOUNT VOLUMES_REMAIN"];
    verdicts.extend(names.iter().map(String::as_str));
    site.migrate("--apply --allow-shared-block --replace-classes").is(5, &verdicts);
}

#[test]
fn one_cause_is_printed_once_and_what_cannot_move_is_named() {
    let site = Site::shared();
    let dead = format!("127.0.0.1:{}", closed_port());
    for claim in ["a", "b", "c"] {
        site.provision_with(claim, |volume, _| volume["spec"]["rbd"]["monitors"] = json!([dead]));
        site.ceph.run(format!(
            "rbd resize {} --size 1M --allow-shrink",
            site.provision(&format!("small-{claim}"))
        ));
    }
    let (mut volume, claim) = site.provisioned_objects("flex");
    let options = json!({"pool": "kube", "image": volume["spec"]["rbd"].take()["image"]});
    volume["spec"]["flexVolume"] = json!({"driver": "ceph.rook.io/rook-ceph", "options": options});
    volume["spec"]["claimRef"] = json!({"namespace": site.id, "name": claim["metadata"]["name"]});
    site.kube.create("persistentvolumes", volume);
    let Run { code, stdout: plan, .. } = site.run("--ceph-timeout 1s");
    let id = &site.id;
    for part in [
        &format!("\n{id}/a, {id}/b, {id}/c\n"),
        &format!("\n{id}/small-a, {id}/small-b, {id}/small-c\n  image IMAGE has 1 MiB"),
        &dead,
        "--monitor-map",
        "left FLEX_VOLUME",
    ] {
        assert_eq!((code, plan.matches(part).count()), (5, 1), "{part:?} in {plan}");
    }
}
