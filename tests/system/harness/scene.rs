use serde_json::{Value, json};

use super::{Ceph, Kube, Owned, Run, Sidecar, unique, wait_for, wait_until};

const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

/// One test's part of a cluster: a namespace, a class and a Secret, all called `id`. A volume, its
/// claim and its image also share one name.
pub struct Scene<'a> {
    pub id: String,
    pub kube: &'a Kube,
    pub ceph: &'a Ceph,
}

pub fn claim_json(name: &str, class: &str, size: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": size}}},
    })
}

impl<'a> Scene<'a> {
    pub fn new(kube: &'a Kube) -> Self {
        Self::with(kube, Ceph::shared(), |_| {})
    }

    pub fn with(kube: &'a Kube, ceph: &'a Ceph, edit_class: impl FnOnce(&mut Value)) -> Self {
        let scene = Self { id: unique(), kube, ceph };
        kube.create("namespaces", json!({"metadata": {"name": scene.id}}));
        scene.secret(&scene.id, json!({"key": ceph.key}));
        scene.class(edit_class);
        scene
    }

    pub fn path(&self, rest: &str) -> String {
        format!("namespaces/{}/{rest}", self.id)
    }

    pub fn class_path(&self) -> String {
        format!("{CLASSES}/{}", self.id)
    }

    /// Creates or replaces the class.
    pub fn class(&self, edit: impl FnOnce(&mut Value)) {
        let mut class = json!({
            "metadata": {"name": self.id},
            "provisioner": "ceph.com/rbd",
            "allowVolumeExpansion": true,
            "parameters": {
                "monitors": self.ceph.monitor, "pool": "kube", "adminId": "kube", "adminSecretName": self.id,
                "adminSecretNamespace": self.id, "userSecretName": self.id, "imageFeatures": "layering",
            },
        });
        edit(&mut class);
        let _ = self.kube.request("DELETE", &self.class_path(), &Value::Null);
        self.kube.create(CLASSES, class);
    }

    /// Creates or replaces a Secret. One with an entry `key` has the type that Kubernetes insists on.
    pub fn secret(&self, name: &str, entries: Value) {
        let kind = if entries["key"].is_null() { "Opaque" } else { "kubernetes.io/rbd" };
        let _ = self.kube.request("DELETE", &self.path(&format!("secrets/{name}")), &Value::Null);
        self.kube.create(
            &self.path("secrets"),
            json!({"metadata": {"name": name}, "type": kind, "stringData": entries}),
        );
    }

    /// A sidecar with no cluster of its own that serves only this class, as the user `id`.
    pub fn sidecar(&self, flags: &str) -> Sidecar {
        let config = self.kube.config_as(&self.id, "system:masters");
        Sidecar::launch(&format!("RBD_SIDECAR_KUBECONFIG={config} --storage-class {} {flags}", self.id))
    }

    /// The command line of a cluster command, with the scene's namespace as its own and as the state namespace.
    pub fn line(&self, command: &str) -> String {
        let config = self.kube.config_as(&self.id, "system:masters");
        format!(
            "RBD_SIDECAR_KUBECONFIG={config} RBD_SIDECAR_STATE_NAMESPACE={id} {command} -n {id}",
            id = self.id
        )
    }

    pub fn command(&self, command: &str) -> Run {
        Run::of(&mut Sidecar::command(&self.line(command)))
    }

    /// A cluster command that has just taken this step. It goes on when its standard input is closed.
    pub fn start_until(&self, step: &str, command: &str) -> Owned {
        Sidecar::until(step, &self.line(command))
    }

    pub fn kill_at(&self, step: &str, command: &str, meanwhile: impl FnOnce()) {
        let _process = self.start_until(step, command);
        meanwhile();
    }

    pub fn watcher(&self, flags: &str) -> Sidecar {
        self.sidecar(&format!("--watch-claims {flags}"))
    }

    /// A bound 1Gi file system volume.
    pub fn volume(&self) -> String {
        self.volume_with(|_, _| {})
    }

    pub fn block_volume(&self) -> String {
        self.volume_with(|volume, claim| {
            (volume["spec"]["volumeMode"], claim["spec"]["volumeMode"]) = ("Block".into(), "Block".into())
        })
    }

    /// `edit` gets the PV and the claim.
    pub fn volume_with(&self, edit: impl FnOnce(&mut Value, &mut Value)) -> String {
        let name = self.ceph.image("layering").replace("kube/", "");
        let (mut volume, mut claim) = self.objects(&name);
        edit(&mut volume, &mut claim);
        self.bind(volume, claim);
        name
    }

    pub fn objects(&self, name: &str) -> (Value, Value) {
        let volume = json!({
            "metadata": {"name": name},
            "spec": {
                "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "storageClassName": self.id,
                "rbd": {"monitors": [self.ceph.monitor], "pool": "kube", "image": name, "user": "kube"},
            },
        });
        let mut claim = claim_json(name, &self.id, "1Gi");
        claim["spec"]["volumeName"] = name.into();
        (volume, claim)
    }

    pub fn bind(&self, mut volume: Value, claim: Value) {
        let name = claim["metadata"]["name"].as_str().unwrap().to_owned();
        volume["spec"]["claimRef"] = json!({"namespace": self.id, "name": name});
        self.kube.create("persistentvolumes", volume);
        self.kube.create(&self.path("persistentvolumeclaims"), claim);
        self.await_bound(&name);
    }

    /// Returns the name of the volume.
    #[track_caller]
    pub fn await_bound(&self, name: &str) -> String {
        let claim = wait_for("the claim to be bound", || {
            Some(self.claim(name)).filter(|claim| claim["status"]["phase"] == "Bound")
        });
        claim["spec"]["volumeName"].as_str().unwrap().into()
    }

    pub fn claim_path(&self, name: &str) -> String {
        self.path(&format!("persistentvolumeclaims/{name}"))
    }

    pub fn claim(&self, name: &str) -> Value {
        self.kube.get(&self.claim_path(name))
    }

    pub fn pv(&self, name: &str) -> Value {
        self.kube.get(&format!("persistentvolumes/{name}"))
    }

    pub fn patch_pv(&self, name: &str, patch: Value) {
        self.kube.patch(&format!("persistentvolumes/{name}"), patch);
    }

    pub fn patch_status(&self, name: &str, status: Value) {
        self.kube.patch(&format!("{}/status", self.claim_path(name)), json!({"status": status}));
    }

    /// Edits the claim. The API server's admission may not have heard of a new class yet.
    #[track_caller]
    pub fn request(&self, name: &str, size: &str) {
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        wait_until("the edit to be admitted", || {
            match self.kube.request("PATCH", &self.claim_path(name), &patch) {
                Err(kube::Error::Api(status)) if status.code == 403 => false,
                patched => patched.map(|_| true).unwrap(),
            }
        });
    }

    pub fn conditions(&self, name: &str) -> Vec<String> {
        let claim = self.claim(name);
        claim["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|condition| condition["type"].as_str().unwrap().into())
            .collect()
    }

    /// Until the PV has this capacity and the claim is in its final state; then checks the image.
    #[track_caller]
    pub fn await_grown(&self, name: &str, capacity: &str, bytes: i64) {
        let volume = self.await_bound(name);
        wait_until(&format!("claim {name} to settle at {capacity}"), || {
            let pv = self.pv(&volume);
            pv["spec"]["capacity"]["storage"] == capacity
                && if pv["spec"]["volumeMode"] == "Block" {
                    self.claim(name)["status"]["capacity"]["storage"] == capacity
                        && self.conditions(name).is_empty()
                } else {
                    self.conditions(name) == ["FileSystemResizePending"]
                }
        });
        assert_eq!(self.ceph.size(&self.image_of(&volume)), bytes);
    }

    pub fn image_of(&self, volume: &str) -> String {
        let spec = &self.pv(volume)["spec"];
        match spec["rbd"]["image"].as_str() {
            Some(image) => format!("kube/{image}"),
            None => format!("kube/{}/{}", self.id, spec["csi"]["volumeHandle"].as_str().unwrap()),
        }
    }

    /// The events of a claim or a PV from one component, as `Reason: message`.
    pub fn events_from(&self, component: &str, name: &str) -> Vec<String> {
        let events =
            self.kube.get(&format!("events?fieldSelector=involvedObject.name={name},source={component}"));
        let describe = |event: &Value| {
            format!("{}: {}", event["reason"].as_str().unwrap(), event["message"].as_str().unwrap())
        };
        events["items"].as_array().unwrap().iter().map(describe).collect()
    }

    /// One of ours.
    #[track_caller]
    pub fn await_event(&self, name: &str, reason: &str, part: &str) -> String {
        let is_it = |event: &String| event.starts_with(&format!("{reason}:")) && event.contains(part);
        wait_for(&format!("event {reason} with {part:?}"), || {
            self.events_from("rbd-sidecar", name).into_iter().find(is_it)
        })
    }

    #[track_caller]
    pub fn assert_untouched(&self, name: &str) {
        assert_eq!(self.pv(name)["spec"]["capacity"]["storage"], "1Gi");
        assert_eq!(self.ceph.size(&self.image_of(name)), super::GIB);
    }

    /// Grows another claim. The watcher has then seen every earlier edit, so a test can assert that
    /// it did nothing about those.
    pub fn let_watcher_catch_up(&self) -> String {
        let name = self.block_volume();
        self.request(&name, "2Gi");
        self.await_event(&name, "VolumeResizeSuccessful", "");
        name
    }

    /// The PV and the claim of this name, as a backup tool would restore them.
    pub fn backup(&self, name: &str) -> [Value; 2] {
        let [mut volume, claim] = [self.pv(name), self.claim(name)].map(|object| {
            let mut annotations = object["metadata"]["annotations"].clone();
            annotations
                .as_object_mut()
                .into_iter()
                .for_each(|all| all.retain(|name, _| !name.contains("bind-completed")));
            json!({"metadata": {"name": name, "annotations": annotations}, "spec": object["spec"]})
        });
        volume["spec"]["claimRef"].take();
        [volume, claim]
    }

    pub fn restore(&self, [volume, claim]: &[Value; 2]) {
        self.bind(volume.clone(), claim.clone());
    }

    /// Deletes a claim and its PV, keeping the image.
    pub fn unbind(&self, name: &str) {
        self.patch_pv(name, json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
        self.kube.delete(&self.claim_path(name));
        self.kube.delete(&format!("persistentvolumes/{name}"));
        wait_until("the claim and the PV to go", || self.claim(name).is_null() && self.pv(name).is_null());
    }
}
