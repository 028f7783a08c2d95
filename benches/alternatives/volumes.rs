//! Makes many bound volumes, and times their expansion.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde::de::IgnoredAny;

use crate::floor::{Batch, Floor};
use crate::harness::*;

const REQUESTS_AT_ONCE: usize = 16;
/// After this long with no write, the last one has been made.
const SILENCE: Duration = Duration::from_secs(4);

pub fn make(scene: &Scene, floor: &mut Floor, callers: usize, each: usize) -> Batch {
    let batch = Batch::new(callers, each);
    floor.run("create", &batch, 1);
    bind(scene, batch.names(), |_, _| {});
    batch
}

/// Writes the binding itself: the controller manager would take minutes at its rate limit. `edit` gets each PV.
pub fn bind(scene: &Scene, names: Vec<String>, edit: impl Fn(&str, &mut Value)) {
    let make_one = async |name: String| {
        let (mut volume, mut claim) = scene.objects(&name);
        let send =
            async |method, path: String, body: &Value| scene.kube.send(method, &path, body).await.unwrap();
        claim["metadata"]["annotations"] =
            json!({"volume.beta.kubernetes.io/storage-provisioner": "ceph.com/rbd"});
        let uid = send("POST", scene.path("persistentvolumeclaims"), &claim).await["metadata"]["uid"].take();
        volume["metadata"]["annotations"] = json!({"pv.kubernetes.io/provisioned-by": "ceph.com/rbd", "rbdProvisionerIdentity": "ceph.com/rbd"});
        volume["spec"]["claimRef"] = json!({"namespace": scene.id, "name": name, "uid": uid});
        edit(&name, &mut volume);
        send("POST", "persistentvolumes".into(), &volume).await;
        let status =
            json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}});
        send("PATCH", format!("{}/status", scene.claim_path(&name)), &json!({"status": status})).await;
    };
    block_on(stream::iter(names).for_each_concurrent(REQUESTS_AT_ONCE, make_one));
}

/// Has the scene's provisioner make them.
pub fn provision(scene: &Scene, callers: usize, each: usize) -> Batch {
    let batch = Batch::new(callers, each);
    for name in batch.names() {
        scene.kube.create(&scene.path("persistentvolumeclaims"), claim_json(&name, &scene.id, "1Gi"));
    }
    batch
}

/// From sending the first edit until a watch shows the last PV grown.
pub fn expand(scene: &Scene, floor: &mut Floor, batch: &Batch, gib: i64) -> Duration {
    let growth = block_on(grow(scene, batch, gib));
    growth.check(scene, floor, batch, gib);
    growth.time
}

/// As `expand`, and also the time until the last write to any claim or event.
pub fn expand_to_the_end(scene: &Scene, floor: &mut Floor, batch: &Batch, gib: i64) -> [Duration; 2] {
    let growth = block_on(grow(scene, batch, gib));
    let last_write = block_on(async {
        let changes = async |resource| {
            let path = scene.path(&format!("{resource}?watch=true&resourceVersion={}", growth.version));
            let request = http::Request::get(format!("/api/v1/{path}")).body(Vec::new()).unwrap();
            scene.kube.client.request_events::<IgnoredAny>(request).await.unwrap().boxed()
        };
        let mut changes = stream::select(changes("events").await, changes("persistentvolumeclaims").await);
        let mut last = growth.time;
        while let Ok(change) = tokio::time::timeout(SILENCE, changes.try_next()).await {
            assert!(!matches!(change.unwrap().expect("the watch ended"), WatchEvent::Error(_)));
            last = growth.started.elapsed();
        }
        last
    });
    growth.check(scene, floor, batch, gib);
    [growth.time, last_write]
}

struct Growth {
    started: Instant,
    time: Duration,
    /// Of the PV that grew last.
    version: String,
    images: Vec<String>,
}

async fn grow(scene: &Scene<'_>, batch: &Batch, gib: i64) -> Growth {
    let size = format!("{gib}Gi");
    let volumes = Api::<PersistentVolume>::all(scene.kube.client.clone());
    let mut version =
        volumes.list(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
    let mut events = std::pin::pin!(volumes.watch(&WatchParams::default(), &version).await.unwrap());
    // The watch took the warm connection, and a new one's first request waits 40 ms for an ACK.
    volumes.list(&ListParams::default().limit(1)).await.unwrap();
    let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
    let started = Instant::now();
    let edit =
        async |name: String| drop(scene.kube.send("PATCH", &scene.claim_path(&name), &patch).await.unwrap());
    let grown = async {
        let mut waiting = HashSet::<String>::from_iter(batch.names());
        let mut images = Vec::new();
        while !waiting.is_empty() {
            if let WatchEvent::Modified(volume) =
                events.try_next().await.unwrap().expect("the PVs did not grow")
                && let Some(spec) = volume.spec
                && spec.capacity.unwrap()["storage"].0 == size
                && waiting.remove(&spec.claim_ref.unwrap().name.unwrap())
            {
                images.extend(spec.rbd.map(|source| source.image));
                images.extend(spec.csi.and_then(|source| source.volume_attributes?.remove("imageName")));
                version = volume.metadata.resource_version.unwrap();
            }
        }
        Growth { started, time: started.elapsed(), version, images }
    };
    tokio::join!(stream::iter(batch.names()).for_each_concurrent(REQUESTS_AT_ONCE, edit), grown).1
}

impl Growth {
    fn check(&self, scene: &Scene, floor: &mut Floor, batch: &Batch, gib: i64) {
        assert_eq!(self.images.len(), batch.names().len());
        for (image, claim) in self.images.iter().zip(batch.names()) {
            floor.run("info", &Batch::named(image), gib);
            wait_until("the claim to settle", || {
                scene.conditions(&claim).contains(&"FileSystemResizePending".into())
            });
        }
    }
}
