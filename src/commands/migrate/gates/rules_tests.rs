use serde_json::{Value, json};

use super::rules::{Facts, Host, ScheduledPod};
use crate::commands::migrate::driver_objects::Registered;
use crate::commands::migrate::obstacle::ObstacleReason::{self, *};
use crate::commands::migrate::options::Permissions;
use crate::images::{Examined, JournalState};
use crate::kubernetes::api::fake;
use crate::kubernetes::objects::{Claim, Pod, Volume, VolumeManifest, Workload};
use crate::model::{Features, Layout, Watcher};

/// A bound 1 GiB volume that one pod of a StatefulSet uses, with `--restart-pods`.
struct World {
    volume: Value,
    claim: Value,
    pods: Vec<Value>,
    controller: Option<Workload>,
    node: Value,
    hosts: Vec<Host>,
    registered: Registered,
    image_size: u64,
    watchers: usize,
    journal: JournalState,
    permissions: Permissions,
    minor_version: u32,
}

impl World {
    fn new() -> Self {
        let size = json!({"storage": "1Gi"});
        let uid = uuid::Uuid::nil().to_string();
        let spec = json!({
            "accessModes": ["ReadWriteOnce"], "capacity": size, "persistentVolumeReclaimPolicy": "Delete",
            "claimRef": {"namespace": "n", "name": "a", "uid": uid}, "rbd": {"monitors": ["m"], "pool": "p", "image": "i"},
        });
        let pod = json!({
            "metadata": {"ownerReferences": [{"kind": "StatefulSet", "name": "db", "controller": true}]},
            "spec": {
                "nodeName": "one", "containers": [{"volumeMounts": [{"name": "v"}]}],
                "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "a"}}, {}],
            },
        });
        Self {
            volume: json!({"metadata": {"finalizers": ["kubernetes.io/pv-protection"]}, "spec": spec, "status": {"phase": "Bound"}}),
            claim: json!({"spec": {"volumeName": "v", "resources": {"requests": size}}, "status": {"phase": "Bound"}}),
            pods: vec![pod],
            controller: Some(Workload::default()),
            node: json!({}),
            hosts: vec![Host { node: "one".into(), is_ready: true }],
            registered: [("one".into(), false)].into(),
            image_size: 1 << 30,
            watchers: 1,
            journal: JournalState::Absent,
            permissions: Permissions { restart_pods: true, ..Permissions::default() },
            minor_version: 30,
        }
    }

    fn idle(&mut self) -> &mut Self {
        self.pods = vec![];
        self.hosts = vec![];
        self.watchers = 0;
        self
    }

    fn modes(&mut self, modes: &[&str]) -> &mut Self {
        self.volume["spec"]["accessModes"] = modes.into();
        self
    }

    fn shared_block(&mut self) -> &mut Self {
        self.modes(&["ReadWriteMany"]).volume["spec"]["volumeMode"] = "Block".into();
        self
    }

    /// The spec of a pod that mounts a ReadOnlyMany volume with `readOnly`.
    fn reader(&mut self) -> &mut Value {
        let spec = &mut self.modes(&["ReadOnlyMany"]).pods[0]["spec"];
        spec["containers"][0]["volumeMounts"][0]["readOnly"] = true.into();
        spec
    }

    fn expanding(&mut self) -> &mut Self {
        self.claim["spec"]["resources"]["requests"]["storage"] = "2Gi".into();
        self
    }

    fn second_pod(&mut self) -> &mut Self {
        self.pods.push(self.pods[0].clone());
        self
    }

    fn pod_volume(&mut self, kind: &str) -> &mut Self {
        self.pods[0]["spec"]["volumes"][1] = json!({kind: {}});
        self
    }

    fn labelled(&mut self, name: &str, value: &str) -> &mut Self {
        self.volume["metadata"]["labels"] = json!({name: value});
        self
    }

    fn finalizer(&mut self, name: &str) -> &mut Self {
        self.volume["metadata"]["finalizers"][0] = name.into();
        self
    }

    fn reasons(&self) -> Vec<ObstacleReason> {
        let user = |pod: &Value| ScheduledPod {
            pod: fake::stored::<Pod>("n/p", pod.clone()).record.clone(),
            controller: self.controller.clone(),
        };
        let volume = fake::stored::<Volume>("v", self.volume.clone());
        let claim = fake::stored::<Claim>("n/a", self.claim.clone());
        let facts = Facts {
            permissions: self.permissions,
            minor_version: self.minor_version,
            volume: &volume,
            object: &fake::stored::<VolumeManifest>("v", self.volume.clone()),
            claim: Some(&claim),
            users: &Vec::from_iter(self.pods.iter().map(user)),
            hosts: &self.hosts,
        };
        let layout = Layout {
            size: self.image_size,
            format: 2,
            features: Features::LAYERING,
            object_size: 1,
            data_pool: None,
        };
        let watchers = vec![Watcher { address: "a".into(), client_id: 1, cookie: 1 }; self.watchers];
        let examined = Examined {
            pool_id: 1,
            name: None,
            is_in_pool: true,
            watchers,
            children: vec![],
            journal: self.journal,
            conditions: vec![],
        };
        let placement =
            facts.placement(&[fake::stored("one", self.node.clone())], "csi", Some(&self.registered));
        let all = facts.obstacles().into_iter().chain(placement).chain(facts.image(&layout, &examined));
        all.map(|obstacle| obstacle.reason).collect()
    }
}

#[test]
fn each_gate_stops_what_it_should_and_no_more() {
    type Change = fn(&mut World);
    let cases: &[(Change, &[ObstacleReason])] = &[
        (|_| {}, &[]),
        (|w| w.permissions.restart_pods = false, &[InUse]),
        (|w| w.idle().permissions.restart_pods = false, &[]),
        (|w| w.idle().watchers = 1, &[InUseElsewhere]),
        (|w| w.pods.clear(), &[InUseElsewhere]),
        (|w| w.hosts[0].is_ready = false, &[NodeNotReady]),
        (|w| w.idle().hosts = vec![Host { node: "one".into(), is_ready: false }], &[NodeNotReady]),
        (|w| w.idle().registered.clear(), &[DriverMissing]),
        (|w| w.registered = [("two".into(), false)].into(), &[DriverMissing]),
        (|w| w.node["spec"]["taints"] = json!([{"key": "a", "effect": "NoSchedule"}]), &[PodNotReplaceable]),
        (|w| w.volume["metadata"]["deletionTimestamp"] = "now".into(), &[Deleting]),
        (|w| w.claim["metadata"]["deletionTimestamp"] = "now".into(), &[Deleting]),
        (|w| w.idle().volume["status"]["phase"] = "Released".into(), &[Deleting]),
        (|w| w.claim["status"]["phase"] = "Pending".into(), &[Binding]),
        (
            |w| w.claim["metadata"]["ownerReferences"] = json!([{"kind": "Pod", "controller": true}]),
            &[EphemeralClaim],
        ),
        (|w| _ = w.expanding(), &[Expanding]),
        (|w| w.expanding().minor_version = 31, &[]),
        (|w| _ = w.modes(&["ReadWriteMany"]), &[SharedFileSystem]),
        (|w| _ = w.shared_block(), &[SharedBlockDevice]),
        (|w| w.shared_block().permissions.allow_shared_block = true, &[]),
        (|w| _ = w.shared_block().modes(&["ReadWriteMany", "ReadWriteOnce"]), &[]),
        (|w| _ = w.reader(), &[]),
        (|w| w.reader()["initContainers"] = json!([{"volumeMounts": [{"name": "v"}]}]), &[MountedWritable]),
        (|w| w.reader()["containers"] = json!([{"volumeDevices": [{"name": "v"}]}]), &[MountedWritable]),
        (|w| _ = w.modes(&["ReadOnlyMany"]), &[MountedWritable]),
        (|w| _ = w.modes(&["ReadOnlyMany", "ReadWriteOnce"]), &[]),
        (|w| w.modes(&["ReadOnlyMany"]).volume["spec"]["rbd"]["readOnly"] = true.into(), &[MountedWritable]),
        (|w| _ = w.finalizer("backup.example.com/keep"), &[ForeignFinalizer]),
        (|w| _ = w.finalizer("external-attacher/rbd"), &[]),
        (|w| _ = w.labelled("app.kubernetes.io/managed-by", "Helm"), &[Managed]),
        (|w| _ = w.labelled("argocd.argoproj.io/instance", "a"), &[Managed]),
        (|w| _ = w.labelled("kustomize.toolkit.fluxcd.io/name", "a"), &[Managed]),
        (|w| w.volume["metadata"]["ownerReferences"] = json!([{"kind": "A", "name": "b"}]), &[Managed]),
        (|w| w.labelled("heritage", "Helm").permissions.allow_managed = true, &[]),
        (|w| w.pods[0]["metadata"] = json!({}), &[PodNotReplaceable]),
        (|w| w.controller = None, &[PodNotReplaceable]),
        (|w| w.controller.as_mut().unwrap().has_node_name = true, &[PodNotReplaceable]),
        (|w| w.controller.as_mut().unwrap().is_rolling_out = true, &[RollingOut]),
        (|w| _ = w.pod_volume("emptyDir"), &[LocalData]),
        (|w| _ = w.pod_volume("ephemeral"), &[LocalData]),
        (|w| w.pod_volume("emptyDir").permissions.delete_local_data = true, &[]),
        (|w| _ = w.second_pod(), &[SeveralPods]),
        (|w| w.second_pod().permissions.restart_all_pods = true, &[]),
        (|w| w.image_size -= 1, &[ImageTooSmall]),
        (|w| w.journal = JournalState::Foreign, &[JournalTaken]),
    ];
    for (number, (change, expected)) in cases.iter().enumerate() {
        let mut world = World::new();
        change(&mut world);
        assert_eq!(world.reasons(), *expected, "case {number}");
    }
}
