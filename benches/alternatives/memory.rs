//! The controllers' memory with more volumes than a lab can hold.

use http::{Response, Uri};
use uuid::Uuid;

use crate::floor::Floor;
use crate::harness::*;
use crate::report::Target::AtMost;
use crate::report::{Report, mebibytes};
use crate::volumes;

const NAMESPACES: usize = 1000;

pub fn measure(ceph: &Ceph, report: &mut Report) {
    let (kube, mut floor) = (Kube::private(Kube::DEFAULT, "LAB_KCM=off"), Floor::start(ceph));
    let scene = Scene::with(&kube, ceph, |_| {});
    let pattern = volumes::make(&scene, &mut floor, 1, 1).names().remove(0);
    for (count, by) in [(25_000, "25,000 volumes"), (50_000, "50,000 volumes"), (100_000, "100,000 volumes")]
    {
        let version = kube.get("persistentvolumes")["metadata"]["resourceVersion"].take();
        let copies = Copies { count, volume: scene.pv(&pattern), claim: scene.claim(&pattern), version };
        let gateway = Gateway::to(&kube, move |uri| {
            copies.page(uri).map(Response::new).map_or(Treatment::Pass, Treatment::Answer)
        });
        let sidecar = scene.watcher(&format!("--provisioner ceph.com/rbd --kubeconfig {}", gateway.config));
        sidecar.await_log("controllers started");
        let real = volumes::make(&scene, &mut floor, 8, 25);
        volumes::expand(&scene, &mut floor, &real, 2);
        let peak = report.measured("peak memory", by, "MiB", vec![mebibytes(sidecar.usage("VmHWM"))]);
        if count == 100_000 {
            report.judge("MiB at the peak with 100,000 volumes", peak, AtMost(160.0));
        }
    }
}

/// Bound volumes and their claims, which exist only in the answers to lists.
struct Copies {
    count: usize,
    volume: Value,
    claim: Value,
    /// From which the real API server's watch takes over.
    version: Value,
}

impl Copies {
    fn page(&self, uri: &Uri) -> Option<String> {
        let copy = match uri.path() {
            "/api/v1/persistentvolumes" => Self::volume,
            "/api/v1/persistentvolumeclaims" => Self::claim,
            _ => return None,
        };
        let limit: usize =
            parameter(uri, "limit").filter(|_| parameter(uri, "watch").is_none())?.parse().unwrap();
        let first = parameter(uri, "continue").map_or(0, |token| token.parse().unwrap());
        let end = self.count.min(first + limit);
        let metadata =
            json!({"resourceVersion": self.version, "continue": (end < self.count).then(|| end.to_string())});
        Some(
            json!({"metadata": metadata, "items": (first..end).map(|n| copy(self, n)).collect::<Value>()})
                .to_string(),
        )
    }

    fn volume(&self, n: usize) -> Value {
        let (mut volume, claim) = (self.volume.clone(), claim_reference(n));
        (volume["metadata"]["name"], volume["metadata"]["uid"]) =
            (volume_name(n).into(), json!(Uuid::new_v4()));
        volume["spec"]["rbd"]["image"] = format!("kubernetes-dynamic-{}", volume_name(n)).into();
        volume["spec"]["rbd"]["secretRef"] = json!({"name": "ceph", "namespace": claim["namespace"]});
        (volume["spec"]["claimRef"], volume["status"]["phase"]) = (claim, "Bound".into());
        volume
    }

    fn claim(&self, n: usize) -> Value {
        let mut claim = self.claim.clone();
        claim["metadata"].as_object_mut().unwrap().append(claim_reference(n).as_object_mut().unwrap());
        claim["spec"]["volumeName"] = volume_name(n).into();
        claim
    }
}

fn claim_reference(n: usize) -> Value {
    json!({"namespace": format!("tenant-{}", n % NAMESPACES), "name": format!("data-postgresql-{n}"), "uid": Uuid::from_u128(n as u128)})
}

fn volume_name(n: usize) -> String {
    format!("pvc-{}", Uuid::from_u128(n as u128))
}
