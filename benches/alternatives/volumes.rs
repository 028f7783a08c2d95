//! Makes many bound volumes, and times their expansion.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};

use crate::floor::{Batch, Floor};
use crate::harness::*;

const REQUESTS_AT_ONCE: usize = 16;

/// Writes the binding itself: the controller manager would take minutes at its rate limit.
pub fn make(scene: &Scene, floor: &mut Floor, callers: usize, each: usize) -> Batch {
    let batch = Batch::new(callers, each);
    floor.run("create", &batch, 1);
    let make_one = async |name: String| {
        let (mut volume, mut claim) = scene.objects(&name);
        let send =
            async |method, path: String, body: &Value| scene.kube.send(method, &path, body).await.unwrap();
        claim["metadata"]["annotations"] =
            json!({"volume.beta.kubernetes.io/storage-provisioner": "ceph.com/rbd"});
        let uid = send("POST", scene.path("persistentvolumeclaims"), &claim).await["metadata"]["uid"].take();
        volume["metadata"]["annotations"] = json!({"pv.kubernetes.io/provisioned-by": "ceph.com/rbd", "rbdProvisionerIdentity": "ceph.com/rbd"});
        volume["spec"]["claimRef"] = json!({"namespace": scene.id, "name": name, "uid": uid});
        send("POST", "persistentvolumes".into(), &volume).await;
        let status =
            json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}});
        send("PATCH", format!("{}/status", scene.claim_path(&name)), &json!({"status": status})).await;
    };
    block_on(stream::iter(batch.names()).for_each_concurrent(REQUESTS_AT_ONCE, make_one));
    batch
}

/// From sending the first edit until a watch shows the last PV grown.
pub fn expand(scene: &Scene, floor: &mut Floor, batch: &Batch, gib: i64) -> Duration {
    let size = format!("{gib}Gi");
    let time = block_on(async {
        let volumes = Api::<PersistentVolume>::all(scene.kube.client.clone());
        let version =
            volumes.list(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
        let mut events = std::pin::pin!(volumes.watch(&WatchParams::default(), &version).await.unwrap());
        // The watch took the warm connection, and a new one's first request waits 40 ms for an ACK.
        volumes.list(&ListParams::default().limit(1)).await.unwrap();
        let (patch, started) =
            (json!({"spec": {"resources": {"requests": {"storage": size}}}}), Instant::now());
        let edit = async |name: String| {
            drop(scene.kube.send("PATCH", &scene.claim_path(&name), &patch).await.unwrap())
        };
        let grown = async {
            let mut waiting: HashSet<String> = batch.names().into_iter().collect();
            while !waiting.is_empty() {
                if let WatchEvent::Modified(volume) =
                    events.try_next().await.unwrap().expect("the PVs did not grow")
                    && volume.spec.unwrap().capacity.unwrap()["storage"].0 == size
                {
                    waiting.remove(&volume.metadata.name.unwrap());
                }
            }
            started.elapsed()
        };
        tokio::join!(stream::iter(batch.names()).for_each_concurrent(REQUESTS_AT_ONCE, edit), grown).1
    });
    floor.run("info", batch, gib);
    for name in batch.names() {
        wait_until("the claim to settle", || scene.conditions(&name) == ["FileSystemResizePending"]);
    }
    time
}
