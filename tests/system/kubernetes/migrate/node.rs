//! Stands in for the scheduler and for kubelet. A pod's volumes are really opened and written to.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::Site;
use crate::harness::*;

#[derive(Default)]
pub struct Node {
    /// While set, pods that are deleted keep their volumes.
    pub is_slow_to_stop: AtomicBool,
    /// While set, pods with a volume of ceph-csi's do not start.
    pub fails_csi_mounts: AtomicBool,
    /// Like `start db-0 csi` and `stop db-0`.
    history: Mutex<Vec<String>>,
    /// While it is held, the API server is left alone.
    pub pause: Mutex<()>,
    is_done: AtomicBool,
}

struct Mount {
    claim: String,
    /// As in the Node's status.
    entry: String,
    writer: Writer,
}

impl Node {
    /// Runs the site's pods for as long as `test` runs.
    pub fn run(site: &Site, test: impl FnOnce(&Self)) {
        struct Done<'a>(&'a Node);
        impl Drop for Done<'_> {
            fn drop(&mut self) {
                self.0.is_done.store(true, SeqCst);
            }
        }
        let node = Self::default();
        std::thread::scope(|scope| {
            scope.spawn(|| node.serve(site));
            let _done = Done(&node);
            test(&node);
        });
    }

    /// What has happened since the last call.
    pub fn take_history(&self) -> Vec<String> {
        std::mem::take(&mut self.history.lock())
    }

    fn serve(&self, site: &Site) {
        let mut running = BTreeMap::<String, Vec<Mount>>::new();
        let mut written = BTreeMap::new();
        while !self.is_done.load(SeqCst) {
            let pause = self.pause.lock();
            for pod in site.pods() {
                let name = pod["metadata"]["name"].as_str().unwrap();
                let path = site.path(&format!("pods/{name}"));
                if pod["spec"]["nodeName"].is_null() {
                    if volumes_of(site, &pod).is_some() {
                        let binding = json!({"metadata": {"name": name}, "target": {"name": site.id}});
                        let _ = site.kube.request("POST", &format!("{path}/binding"), &binding);
                    }
                } else if !pod["metadata"]["deletionTimestamp"].is_null() {
                    if self.is_slow_to_stop.load(SeqCst) {
                        continue;
                    }
                    for mount in running.remove(name).into_iter().flatten() {
                        written.insert(mount.claim, mount.writer.close());
                    }
                    self.history.lock().push(format!("stop {name}"));
                    site.kube.request("DELETE", &path, &json!({"gracePeriodSeconds": 0})).unwrap();
                    report_volumes(site, &running);
                } else if !running.contains_key(name)
                    && let Some(mounts) = self.mount(site, &pod, &written)
                {
                    running.insert(name.into(), mounts);
                    report_volumes(site, &running);
                    let status =
                        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                    site.kube.patch(&format!("{path}/status"), json!({"status": status}));
                }
            }
            drop(pause);
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn mount(&self, site: &Site, pod: &Value, written: &BTreeMap<String, Vec<u8>>) -> Option<Vec<Mount>> {
        let volumes = volumes_of(site, pod)?;
        let is_csi = |volume: &Value| !volume["spec"]["csi"].is_null();
        if self.fails_csi_mounts.load(SeqCst) && volumes.iter().any(is_csi) {
            return None;
        }
        let drivers = volumes.iter().map(|volume| if is_csi(volume) { " csi" } else { " in-tree" });
        let line =
            format!("start {}{}", pod["metadata"]["name"].as_str().unwrap(), String::from_iter(drivers));
        let mount = |volume: &Value| {
            let claim = volume["spec"]["claimRef"]["name"].as_str().unwrap();
            let image = site.resolve(volume);
            assert!(
                !site.ceph.run(format!("rbd status {image}")).contains("watcher="),
                "{image} is mounted twice"
            );
            written.get(claim).inspect(|data| site.ceph.assert_holds(&image, data));
            let entry = match volume["spec"]["csi"]["volumeHandle"].as_str() {
                Some(handle) => format!("kubernetes.io/csi/{}^{handle}", site.driver),
                None => format!("kubernetes.io/rbd/{}", image.replace('/', ":")),
            };
            let mut writer = site.ceph.open(&image);
            writer.write();
            Mount { claim: claim.into(), entry, writer }
        };
        let mounts = volumes.iter().map(mount).collect();
        self.history.lock().push(line);
        Some(mounts)
    }
}

/// `None` unless each claim is Bound and has its PV.
fn volumes_of(site: &Site, pod: &Value) -> Option<Vec<Value>> {
    let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
    let claims = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    let volume_of = |name| {
        let claim = Some(site.claim(name)).filter(|claim| claim["status"]["phase"] == "Bound")?;
        Some(site.pv(claim["spec"]["volumeName"].as_str()?)).filter(|volume| !volume.is_null())
    };
    claims.map(volume_of).collect()
}

fn report_volumes(site: &Site, running: &BTreeMap<String, Vec<Mount>>) {
    let entries = Vec::from_iter(running.values().flatten().map(|mount| &mount.entry));
    site.kube.patch(&format!("nodes/{}/status", site.id), json!({"status": {"volumesInUse": entries}}));
}

impl Site<'_> {
    pub fn pods(&self) -> Vec<Value> {
        self.kube.get(&self.path("pods"))["items"].as_array().unwrap().clone()
    }

    pub fn await_ready_pods(&self, count: usize) {
        let is_ready = |pod: &&Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        wait_until(&format!("{count} Ready pods"), || self.pods().iter().filter(is_ready).count() == count);
    }

    pub fn apps_path(&self, rest: &str) -> String {
        format!("/apis/apps/v1/{}", self.path(rest))
    }

    pub fn pod_template(&self, name: &str, claims: &[&str]) -> Value {
        let volume = |claim: &&str| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
        let mounts = Value::from_iter(
            claims.iter().map(|claim| json!({"name": claim, "mountPath": format!("/{claim}")})),
        );
        json!({
            "metadata": {"labels": {"app": name}},
            "spec": {
                "containers": [{"name": "a", "image": "a", "volumeMounts": mounts}], "automountServiceAccountToken": false,
                "nodeSelector": {"site": self.id}, "volumes": Value::from_iter(claims.iter().map(volume)),
            },
        })
    }

    /// A Deployment or a StatefulSet with one pod that uses the claim of the same name.
    pub fn workload(&self, kind: &str, name: &str, edit_spec: impl FnOnce(&mut Value)) {
        let mut spec =
            json!({"selector": {"matchLabels": {"app": name}}, "template": self.pod_template(name, &[name])});
        edit_spec(&mut spec);
        self.kube.create(&self.apps_path(kind), json!({"metadata": {"name": name}, "spec": spec}));
    }

    /// Its claims must exist already, since nothing provisions.
    pub fn stateful_set(&self, name: &str, replicas: usize, templates: &[&str]) {
        self.workload("statefulsets", name, |spec| {
            spec["replicas"] = replicas.into();
            spec["template"] = self.pod_template(name, &[]);
            spec["volumeClaimTemplates"] =
                templates.iter().map(|name| claim_json(name, &self.id, "1Gi")).collect();
        });
    }

    /// Returns its path, once the controller has judged it.
    pub fn budget(&self, app: &str, max_unavailable: usize) -> String {
        let group = self.kube.get("/apis/policy")["preferredVersion"]["groupVersion"].clone();
        let budgets = format!("/apis/{}/{}", group.as_str().unwrap(), self.path("poddisruptionbudgets"));
        let spec = json!({"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}});
        self.kube.create(&budgets, json!({"metadata": {"name": app}, "spec": spec}));
        let path = format!("{budgets}/{app}");
        wait_until("the budget's status", || {
            let status = &self.kube.get(&path)["status"];
            status["observedGeneration"] == 1 && status["disruptionsAllowed"] == max_unavailable
        });
        path
    }
}
