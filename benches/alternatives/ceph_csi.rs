//! The real ceph-csi as a way to be timed.

use std::collections::HashMap;

use tonic::transport::{Channel, Endpoint};

use crate::harness::*;

pub const NAME: &str = "ceph-csi";
const DRIVER: &str = "rbd.csi.ceph.com";

/// `None` without CSI_BIN.
pub fn start(ceph: &Ceph) -> Option<CephCsi> {
    std::env::var_os("CSI_BIN").map(|_| CephCsi::start(ceph, DRIVER, "lab"))
}

/// Makes the scene's class one of ceph-csi's, and starts the programs that serve it.
pub fn serve(csi: &mut CephCsi, scene: &Scene) {
    scene.secret(&scene.id, json!(secrets(scene.ceph)));
    scene.class(|class| {
        class["provisioner"] = DRIVER.into();
        class["parameters"] = json!(parameters());
        for part in ["name", "namespace"] {
            class["parameters"][format!("csi.storage.k8s.io/secret-{part}")] = json!(scene.id);
        }
    });
    csi.start_sidecars(scene.kube);
}

/// The sum over its programs, in KiB.
pub fn peak_memory(csi: &CephCsi) -> u64 {
    csi.programs.iter().map(|program| program.usage("VmHWM")).sum()
}

fn secrets(ceph: &Ceph) -> HashMap<String, String> {
    HashMap::from([("userID".into(), "kube".into()), ("userKey".into(), ceph.key.clone())])
}

fn parameters() -> HashMap<String, String> {
    let all = [("clusterID", "lab"), ("pool", "kube"), ("imageFeatures", "layering")];
    HashMap::from(all.map(|(name, value)| (name.into(), value.into())))
}

/// A client of CSI's controller service.
pub struct Controller {
    channel: Channel,
    secrets: HashMap<String, String>,
}

impl Controller {
    pub async fn connect(csi: &CephCsi, ceph: &Ceph) -> Self {
        let channel = Endpoint::from_shared(csi.endpoint()).unwrap().connect().await.unwrap();
        Self { channel, secrets: secrets(ceph) }
    }

    pub async fn create(&self, name: &str, bytes: i64) -> Volume {
        let block = Capability { block: Some(()), access_mode: Some(Number { value: SINGLE_NODE_WRITER }) };
        let request = Create {
            name: name.into(),
            size: Some(Number { value: bytes }),
            capabilities: vec![block],
            parameters: parameters(),
            secrets: self.secrets.clone(),
        };
        self.call::<_, Created>("CreateVolume", request).await.volume.unwrap()
    }

    pub async fn expand(&self, volume: &Volume, bytes: i64) {
        let id = volume.id.clone();
        let secrets = self.secrets.clone();
        self.call("ControllerExpandVolume", Expand { id, size: Some(Number { value: bytes }), secrets }).await
    }

    pub async fn delete(&self, volume: &Volume) {
        self.call("DeleteVolume", Delete { id: volume.id.clone(), secrets: self.secrets.clone() }).await
    }

    async fn call<Q: prost::Message + 'static, R: prost::Message + Default + 'static>(
        &self,
        method: &str,
        request: Q,
    ) -> R {
        let mut client = tonic::client::Grpc::new(self.channel.clone());
        client.ready().await.unwrap();
        let path = format!("/csi.v1.Controller/{method}").parse().unwrap();
        client
            .unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default())
            .await
            .unwrap()
            .into_inner()
    }
}

// The few fields of CSI's messages that these calls need.

const SINGLE_NODE_WRITER: i64 = 1;

/// A capacity range or an access mode.
#[derive(prost::Message)]
struct Number {
    #[prost(int64, tag = 1)]
    value: i64,
}

#[derive(prost::Message)]
struct Capability {
    #[prost(message, optional, tag = 1)]
    block: Option<()>,
    #[prost(message, optional, tag = 3)]
    access_mode: Option<Number>,
}

#[derive(prost::Message)]
struct Create {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, optional, tag = 2)]
    size: Option<Number>,
    #[prost(message, repeated, tag = 3)]
    capabilities: Vec<Capability>,
    #[prost(map = "string, string", tag = 4)]
    parameters: HashMap<String, String>,
    #[prost(map = "string, string", tag = 5)]
    secrets: HashMap<String, String>,
}

#[derive(prost::Message)]
struct Created {
    #[prost(message, optional, tag = 1)]
    volume: Option<Volume>,
}

#[derive(prost::Message)]
pub struct Volume {
    #[prost(string, tag = 2)]
    id: String,
    #[prost(map = "string, string", tag = 3)]
    context: HashMap<String, String>,
}

impl Volume {
    pub fn image(&self) -> &str {
        &self.context["imageName"]
    }
}

#[derive(prost::Message)]
struct Expand {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(message, optional, tag = 2)]
    size: Option<Number>,
    #[prost(map = "string, string", tag = 3)]
    secrets: HashMap<String, String>,
}

#[derive(prost::Message)]
struct Delete {
    #[prost(string, tag = 1)]
    id: String,
    #[prost(map = "string, string", tag = 2)]
    secrets: HashMap<String, String>,
}
