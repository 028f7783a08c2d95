//! The real ceph-csi with its provisioner and resizer, from the folder in CSI_BIN.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use crate::harness::*;

pub const NAME: &str = "ceph-csi";
const DRIVER: &str = "rbd.csi.ceph.com";
/// Its sidecars' own limit is five requests a second, which would measure nothing else.
const SIDECAR_FLAGS: &str = "--timeout 150s --kube-api-qps 10000 --kube-api-burst 10000";

pub struct CephCsi {
    programs: Vec<Owned>,
    folder: TempDir,
    binaries: PathBuf,
    secrets: HashMap<String, String>,
}

impl CephCsi {
    /// Its controller. `None` without CSI_BIN.
    pub fn start(ceph: &Ceph) -> Option<Self> {
        let binaries = std::fs::canonicalize(std::env::var_os("CSI_BIN")?).expect("CSI_BIN names no folder");
        let secrets = HashMap::from([("userID".into(), "kube".into()), ("userKey".into(), ceph.key.clone())]);
        let mut csi = Self { programs: Vec::new(), folder: scratch(), binaries, secrets };
        let folder = csi.folder.path().to_owned();
        for made in ["etc/ceph-csi-config", "csi/keys"] {
            std::fs::create_dir_all(folder.join(made)).unwrap();
        }
        let config =
            json!([{"clusterID": "lab", "monitors": [format!("v2:127.0.0.1:{}", ceph.lab.port + 1)]}]);
        std::fs::write(folder.join("etc/ceph-csi-config/config.json"), config.to_string()).unwrap();
        std::fs::copy(csi.binaries.join("cephcsi"), folder.join("cephcsi")).unwrap();
        // It has fixed paths in /etc and /tmp.
        let script = format!(
            r#"mount --bind "$0/etc" /etc; mount --bind "$0" /tmp
            exec /tmp/cephcsi --drivername {DRIVER} --type rbd --controllerserver --nodeid a --endpoint unix:///tmp/csi.sock"#
        );
        csi.launch(
            "cephcsi",
            Command::new("unshare").args(["--map-root-user", "--mount", "sh", "-ec", &script]).arg(&folder),
        );
        wait_until("ceph-csi's socket", || folder.join("csi.sock").exists());
        Some(csi)
    }

    fn launch(&mut self, name: &str, command: &mut Command) {
        let log = File::create(self.folder.path().join(format!("{name}.log"))).unwrap();
        command.env_clear().env("PATH", "/usr/bin:/bin").stdout(log.try_clone().unwrap()).stderr(log);
        self.programs.push(Owned(command.spawn().unwrap()));
    }

    fn endpoint(&self) -> String {
        format!("unix://{}/csi.sock", self.folder.path().display())
    }

    /// Makes the scene's class one of ceph-csi's, and starts the programs that serve it.
    pub fn serve(&mut self, scene: &Scene) {
        scene.secret(&scene.id, json!(self.secrets));
        scene.class(|class| {
            (class["provisioner"], class["parameters"]) = (DRIVER.into(), json!(parameters()));
            for part in ["name", "namespace"] {
                class["parameters"][format!("csi.storage.k8s.io/secret-{part}")] = json!(scene.id);
            }
        });
        for (name, flag) in [
            ("csi-provisioner", "--immediate-topology=false"),
            ("csi-resizer", "--handle-volume-inuse-error=false"),
        ] {
            let mut command = Command::new(self.binaries.join(name));
            command.args(["--kubeconfig", &scene.kube.config, "--csi-address", &self.endpoint(), flag]);
            self.launch(name, command.args(SIDECAR_FLAGS.split(' ')));
        }
    }

    /// The sum over its programs, in KiB.
    pub fn peak_memory(&self) -> u64 {
        self.programs.iter().map(|program| program.usage("VmHWM")).sum()
    }

    pub async fn connect(&self) -> Controller {
        let channel = Endpoint::from_shared(self.endpoint()).unwrap().connect().await.unwrap();
        Controller { channel, secrets: self.secrets.clone() }
    }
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
        let (id, secrets) = (volume.id.clone(), self.secrets.clone());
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
