//! Bound volumes and their claims that exist only in the answers to lists.

use http::{Response, Uri};
use uuid::Uuid;

use crate::harness::*;

const NAMESPACES: usize = 1000;

pub struct Copies {
    count: usize,
    /// The JSON of each, with `$N`, `$TENANT` and `$UID` in the places where the copies differ.
    volume: String,
    claim: String,
    /// From which the real API server's watch takes over.
    version: Value,
}

impl Copies {
    /// A gateway to the scene's API server that adds copies of the volume `pattern`.
    pub fn before(scene: &Scene, pattern: &str, count: usize) -> Gateway {
        let copies = Self::new(scene, pattern, count);
        Gateway::to(scene.kube, move |uri| {
            copies.page(uri).map(Response::new).map_or(Treatment::Pass, Treatment::Answer)
        })
    }

    /// `NAMESPACE/NAME`.
    pub fn claim(number: usize) -> String {
        format!("tenant-{}/data-postgresql-{number}", number % NAMESPACES)
    }

    fn new(scene: &Scene, pattern: &str, count: usize) -> Self {
        let mut volume = scene.pv(pattern);
        let mut claim = scene.claim(pattern);
        for (field, value) in
            [("namespace", "tenant-$TENANT"), ("name", "data-postgresql-$N"), ("uid", "$UID")]
        {
            claim["metadata"][field] = value.into();
            volume["spec"]["claimRef"][field] = value.into();
        }
        volume["metadata"]["name"] = "pvc-$UID".into();
        claim["spec"]["volumeName"] = "pvc-$UID".into();
        volume["metadata"]["uid"] = "$UID".into();
        volume["status"]["phase"] = "Bound".into();
        volume["spec"]["rbd"]["image"] = "kubernetes-dynamic-pvc-$UID".into();
        volume["spec"]["rbd"]["secretRef"] = json!({"name": "ceph"});
        let version = scene.kube.get("persistentvolumes?limit=1")["metadata"]["resourceVersion"].take();
        Self { count, volume: volume.to_string(), claim: claim.to_string(), version }
    }

    /// `None` for any other request.
    fn page(&self, uri: &Uri) -> Option<String> {
        let pattern = match (uri.path(), parameter(uri, "watch")) {
            ("/api/v1/persistentvolumes", None) => &self.volume,
            ("/api/v1/persistentvolumeclaims", None) => &self.claim,
            _ => return None,
        };
        let number = |name| parameter(uri, name).map(|text| text.parse::<usize>().unwrap());
        let first = number("continue").unwrap_or(0);
        let end = self.count.min(first + number("limit")?);
        let copy = |n: usize| {
            let uid = Uuid::from_u128(n as u128).to_string();
            let tenant = (n % NAMESPACES).to_string();
            pattern.replace("$UID", &uid).replace("$TENANT", &tenant).replace("$N", &n.to_string())
        };
        let items = Vec::from_iter((first..end).map(copy)).join(",");
        let metadata =
            json!({"resourceVersion": self.version, "continue": (end < self.count).then(|| end.to_string())});
        Some(format!(r#"{{"metadata": {metadata}, "items": [{items}]}}"#))
    }
}
