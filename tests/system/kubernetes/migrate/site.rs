//! A scene in which ceph-csi is installed, and runs of `migrate` in it.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Deref;
use std::process::Stdio;
use std::sync::LazyLock;

use tempfile::TempDir;

use crate::harness::*;

pub const STORAGE: &str = "/apis/storage.k8s.io/v1";
const MANAGER_FLAGS: &str = "--kube-api-qps 200 --kube-api-burst 400 --pvclaimbinder-sync-period 5s \
                             --controllers statefulset,replicaset,deployment,disruption,attachdetach";

/// Its ConfigMap, its clusterID, its one Node and its state namespace are all called `id`.
pub struct Site<'a> {
    scene: Scene<'a>,
    pub driver: String,
}

impl<'a> Deref for Site<'a> {
    type Target = Scene<'a>;

    fn deref(&self) -> &Scene<'a> {
        &self.scene
    }
}

/// With the controllers of workloads.
pub fn control_plane(version: &str) -> Kube {
    Kube::with_flags(version, "LAB_AUDIT=on LAB_EXPANDER=off", MANAGER_FLAGS)
}

impl<'a> Site<'a> {
    pub fn shared() -> Self {
        static SHARED: LazyLock<Kube> = LazyLock::new(|| control_plane(Kube::DEFAULT));
        Self::new(&SHARED)
    }

    pub fn new(kube: &'a Kube) -> Self {
        Self::of(Scene::new(kube))
    }

    pub fn of(scene: Scene<'a>) -> Self {
        let kube = scene.kube;
        let id = scene.id.clone();
        let site = Self { driver: format!("{id}.rbd.csi.ceph.com"), scene };
        kube.create(&site.path("configmaps"), json!({"metadata": {"name": id}}));
        site.configure(json!({"monitors": [site.ceph.monitor]}));
        site.secret("csi", json!({"userID": "kube", "userKey": site.ceph.key}));
        site.csi_class(|_| {});
        kube.create(&format!("{STORAGE}/csidrivers"), json!({"metadata": {"name": site.driver}, "spec": {}}));
        site.add_node(&id);
        site.register_driver(None);
        wait_until("the ServiceAccount", || !kube.get(&site.path("serviceaccounts/default")).is_null());
        site
    }

    /// Creates or replaces the class that `--csi-class` names. `edit` gets its parameters.
    pub fn csi_class(&self, edit: impl FnOnce(&mut serde_json::Map<String, Value>)) {
        let name = format!("{}-csi", self.id);
        let mut parameters = json!({"clusterID": self.id, "pool": "other", "imageFeatures": "layering"});
        for role in ["provisioner", "controller-expand", "node-stage"] {
            parameters[format!("csi.storage.k8s.io/{role}-secret-name")] = "csi".into();
            parameters[format!("csi.storage.k8s.io/{role}-secret-namespace")] = self.id.clone().into();
        }
        edit(parameters.as_object_mut().unwrap());
        self.replace(
            "storageclasses",
            json!({"metadata": {"name": name}, "provisioner": self.driver, "parameters": parameters}),
        );
    }

    /// On the site's node.
    pub fn register_driver(&self, topology_key: Option<&str>) {
        let drivers =
            json!([{"name": self.driver, "nodeID": self.id, "topologyKeys": topology_key.map(|key| [key])}]);
        self.replace("csinodes", json!({"metadata": {"name": self.id}, "spec": {"drivers": drivers}}));
    }

    fn replace(&self, kind: &str, object: Value) {
        let path = format!("{STORAGE}/{kind}");
        let name = object["metadata"]["name"].as_str().unwrap();
        let _ = self.kube.request("DELETE", &format!("{path}/{name}"), &Value::Null);
        self.kube.create(&path, object.clone());
    }

    /// Sets the site's cluster in ceph-csi's ConfigMap.
    pub fn configure(&self, mut cluster: Value) {
        cluster["clusterID"] = self.id.clone().into();
        let data = json!({"config.json": json!([cluster]).to_string()});
        self.kube.patch(&self.path(&format!("configmaps/{}", self.id)), json!({"data": data}));
    }

    /// The site's pods may go to it.
    pub fn add_node(&self, name: &str) {
        self.kube.create("nodes", json!({"metadata": {"name": name, "labels": {"site": self.id}}}));
        self.kube.patch(&format!("nodes/{name}"), json!({"spec": {"taints": null}}));
        self.set_ready(name, "True");
    }

    pub fn set_ready(&self, node: &str, status: &str) {
        let conditions = json!([{"type": "Ready", "status": status}]);
        self.kube.patch(&format!("nodes/{node}/status"), json!({"status": {"conditions": conditions}}));
    }

    /// The PV and the claim of a volume as a provisioner made it, with a new image.
    pub fn provisioned_objects(&self, claim_name: &str) -> (Value, Value) {
        let image = format!("kubernetes-dynamic-pvc-{}", uuid::Uuid::new_v4());
        self.ceph.run(format!("rbd create kube/{image} --size 1G --image-feature layering"));
        self.objects_for(claim_name, &image)
    }

    pub fn objects_for(&self, claim_name: &str, image: &str) -> (Value, Value) {
        let (mut volume, mut claim) = self.objects(&self.volume_name(claim_name));
        volume["metadata"]["annotations"] = json!({"pv.kubernetes.io/provisioned-by": "ceph.com/rbd", "rbdProvisionerIdentity": "ceph.com/rbd"});
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
        volume["spec"]["rbd"]["image"] = image.into();
        volume["spec"]["rbd"]["secretRef"] = json!({"namespace": self.id, "name": self.id});
        claim["metadata"]["name"] = claim_name.into();
        claim["spec"]["volumeName"].take();
        (volume, claim)
    }

    /// A bound one. `edit` gets the PV and the claim. Returns `POOL/IMAGE`.
    pub fn provision_with(&self, claim_name: &str, edit: impl FnOnce(&mut Value, &mut Value)) -> String {
        let (mut volume, mut claim) = self.provisioned_objects(claim_name);
        edit(&mut volume, &mut claim);
        let image = format!("kube/{}", volume["spec"]["rbd"]["image"].as_str().unwrap());
        // With the claim first, the binder need not wait for its next pass.
        let claim = self.kube.create(&self.path("persistentvolumeclaims"), claim);
        volume["spec"]["claimRef"] =
            json!({"namespace": self.id, "name": claim_name, "uid": claim["metadata"]["uid"]});
        self.kube.create("persistentvolumes", volume);
        self.await_bound(claim_name);
        image
    }

    pub fn provision(&self, claim_name: &str) -> String {
        self.provision_with(claim_name, |_, _| {})
    }

    /// One whose image's name ends in no UUID.
    pub fn provision_by_hand(&self, claim_name: &str) -> String {
        let image = self.ceph.image("layering").replace("kube/", "");
        self.provision_with(claim_name, |volume, _| volume["spec"]["rbd"]["image"] = image.into())
    }

    pub fn volume_name(&self, claim_name: &str) -> String {
        format!("{}-{claim_name}", self.id)
    }

    pub fn pv_of(&self, claim_name: &str) -> Value {
        self.pv(&self.volume_name(claim_name))
    }

    pub fn policy(&self, claim_name: &str) -> String {
        self.pv_of(claim_name)["spec"]["persistentVolumeReclaimPolicy"].as_str().unwrap().into()
    }

    pub fn set_policy(&self, claim_name: &str, policy: &str) {
        self.patch_pv(
            &self.volume_name(claim_name),
            json!({"spec": {"persistentVolumeReclaimPolicy": policy}}),
        );
    }

    pub fn saved_record(&self, claim_name: &str) -> Value {
        self.kube.get(&self.path(&format!("configmaps/moved-volume-{}", self.volume_name(claim_name))))
    }

    /// The flags that `migrate` and `audit` share. Requests are made as the user `id`.
    pub fn cluster_flags(&self) -> String {
        let id = &self.id;
        let config = self.kube.config_as(&self.id, "system:masters");
        format!("RBD_SIDECAR_KUBECONFIG={config} --csi-config-map {id}/{id} RBD_SIDECAR_STATE_NAMESPACE={id}")
    }

    /// The audit's, of the whole control plane.
    pub fn findings(&self) -> Vec<Value> {
        let run = Run::of(&mut Sidecar::command(&format!("audit -o json {}", self.cluster_flags())));
        serde_json::from_str::<Value>(&run.stdout).unwrap()["findings"].as_array().unwrap().clone()
    }

    pub fn command_line(&self, flags: &str) -> String {
        format!("migrate {} -n {id} --csi-class {id}-csi {flags}", self.cluster_flags(), id = self.id)
    }

    pub fn run(&self, flags: &str) -> Run {
        Run::of(&mut Sidecar::command(&self.command_line(flags)))
    }

    #[track_caller]
    pub fn migrate(&self, flags: &str) -> Outcome {
        self.start(flags).finish()
    }

    pub fn start(&self, flags: &str) -> Running {
        let folder = scratch();
        let file = |name| File::create(folder.path().join(name)).unwrap();
        let mut command = Sidecar::command(&self.command_line(&format!("-o json --log-level info {flags}")));
        let process =
            command.stdin(Stdio::piped()).stdout(file("report")).stderr(file("log")).spawn().unwrap();
        Running { process: Owned(process), folder }
    }

    /// A run that has just taken this step, and holds there.
    pub fn start_until(&self, step: &str, flags: &str) -> Running {
        let mut running = self.start(&format!("RBD_SIDECAR_TEST_FAULT={step} {flags}"));
        running.await_log("holding for a test");
        running
    }

    /// Also removes the dead run's Lease, which would hold up the next until it lapses.
    pub fn kill_after(&self, step: &str, flags: &str) {
        drop(self.start_until(step, flags));
        self.kube
            .delete(&format!("/apis/coordination.k8s.io/v1/{}", self.path("leases/rbd-sidecar-migrate")));
    }

    /// `POOL/IMAGE`, found as the PV's driver would find it.
    #[track_caller]
    pub fn resolve(&self, volume: &Value) -> String {
        let csi = &volume["spec"]["csi"];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        if csi.is_null() {
            return format!("kube/{}", text(&volume["spec"]["rbd"]["image"]));
        }
        let handle = text(&csi["volumeHandle"]);
        if csi["volumeAttributes"]["staticVolume"] == "true" {
            return format!("kube/{handle}");
        }
        format!(
            "kube/{}",
            self.journal(&format!("csi.volume.{}", &handle[handle.len() - 36..]), "csi.imagename").unwrap()
        )
    }

    pub fn journal(&self, object: &str, key: &str) -> Option<String> {
        let run = self.ceph.attempt(format!("rados -p kube getomapval {object} {key} /dev/stdout"));
        (run.code == 0).then_some(run.stdout)
    }

    /// That the claim is Bound to a volume of ceph-csi's own with this image and Retain.
    #[track_caller]
    pub fn assert_moved(&self, claim_name: &str, image: &str) {
        let volume = self.pv_of(claim_name);
        let name = self.volume_name(claim_name);
        assert_eq!(volume["spec"]["csi"]["driver"], self.driver, "{volume}");
        assert_eq!(self.resolve(&volume), image);
        let uuid = self.journal("csi.volumes.default", &format!("csi.volume.{name}"));
        assert_eq!(uuid.as_deref(), Some(&image[image.len() - 36..]));
        self.assert_settled(claim_name, &volume, "Retain");
    }

    /// That the claim is Bound to an in-tree volume, and nothing is left of a move.
    #[track_caller]
    pub fn assert_in_tree(&self, claim_name: &str, image: &str) {
        self.assert_in_tree_with(claim_name, image, "Delete");
    }

    #[track_caller]
    pub fn assert_in_tree_with(&self, claim_name: &str, image: &str, policy: &str) {
        let volume = self.pv_of(claim_name);
        let name = self.volume_name(claim_name);
        assert!(volume["spec"]["csi"].is_null(), "{volume}");
        assert_eq!(self.resolve(&volume), image);
        assert_eq!(self.journal("csi.volumes.default", &format!("csi.volume.{name}")), None);
        assert_eq!(self.saved_record(claim_name), Value::Null);
        self.assert_settled(claim_name, &volume, policy);
    }

    #[track_caller]
    fn assert_settled(&self, claim_name: &str, volume: &Value, policy: &str) {
        let claim = self.claim(claim_name);
        assert_eq!([&claim["status"]["phase"], &volume["status"]["phase"]], ["Bound", "Bound"]);
        assert_eq!(volume["spec"]["claimRef"]["uid"], claim["metadata"]["uid"]);
        assert_eq!(volume["spec"]["persistentVolumeReclaimPolicy"], policy);
        assert_eq!(volume["metadata"]["annotations"]["rbd-sidecar/retained-for-move"], Value::Null);
    }
}

pub struct Running {
    process: Owned,
    folder: TempDir,
}

impl Running {
    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    #[track_caller]
    pub fn await_log(&mut self, part: &str) {
        self.await_log_lines(part, 1);
    }

    #[track_caller]
    pub fn await_log_lines(&mut self, part: &str, count: usize) {
        wait_until(&format!("{part:?} in the log"), || {
            let has_ended = self.process.0.try_wait().unwrap().is_some();
            let log = self.read("log");
            let is_there = log.matches(part).count() >= count;
            assert!(is_there || !has_ended, "no {part:?} in:\n{log}{}", self.read("report"));
            is_there
        });
    }

    pub fn release_hold(&mut self) {
        self.process.0.stdin.take();
    }

    pub fn signal(&self, name: &str) {
        signal(self.process.0.id(), name);
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        self.release_hold();
        let code = wait_for("migrate to end", || self.process.0.try_wait().unwrap()).code().unwrap();
        let report = serde_json::from_str(&self.read("report")).unwrap_or_default();
        Outcome { code, report, log: self.read("log") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of migrate\n{}", self.read("log"));
        }
    }
}

pub struct Outcome {
    pub code: i32,
    pub report: Value,
    pub log: String,
}

impl Outcome {
    /// By the claim's name, or `pv`, or `class`.
    pub fn entries(&self) -> BTreeMap<&str, &Value> {
        let list = |name: &str| self.report[name].as_array().into_iter().flatten();
        let volumes = list("volumes").map(|entry| {
            (entry["claim"].as_str().map_or("pv", |claim| claim.split_once('/').unwrap().1), entry)
        });
        volumes.chain(list("classes").map(|entry| ("class", entry))).collect()
    }

    /// Each of `verdicts` is a name, its state and its obstacles, like `data left IN_USE`.
    #[track_caller]
    pub fn is(self, code: i32, verdicts: &[&str]) -> Self {
        let describe = |(name, entry): (&str, &Value)| {
            let reasons = entry["obstacles"].as_array().unwrap().iter().map(|obstacle| &obstacle["reason"]);
            let words = [&entry["state"]].into_iter().chain(reasons).map(|word| word.as_str().unwrap());
            format!("{name} {}", Vec::from_iter(words).join(" "))
        };
        let found = Vec::from_iter(self.entries().into_iter().map(describe));
        let mut expected = verdicts.to_vec();
        expected.sort_unstable();
        let details: String =
            self.entries().values().map(|entry| entry["obstacles"].to_string() + "\n").collect();
        assert!(
            self.code == code && found == expected,
            "{} {found:?} is not {code} {expected:?}\n{}{}",
            self.code,
            details,
            self.log
        );
        self
    }
}
