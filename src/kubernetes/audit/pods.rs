//! Pods that name an RBD image directly, with no PV.

use k8s_openapi::api::core::v1::Pod;
use serde::Deserialize;

use crate::kubernetes::api::{Identity, Record};

/// Each as `POOL/IMAGE`.
#[derive(Debug, Clone)]
pub struct InlineImages(pub Vec<String>);

impl Record for InlineImages {
    type Kind = Pod;
    type Fields = Fields;

    fn read(_: &Identity, pod: Fields) -> Option<Self> {
        let sources = pod.spec.volumes.into_iter().filter_map(|volume| volume.rbd);
        let images: Vec<_> =
            sources.map(|rbd| format!("{}/{}", rbd.pool.as_deref().unwrap_or("rbd"), rbd.image)).collect();
        (!images.is_empty()).then_some(Self(images))
    }
}

#[derive(Deserialize)]
pub struct Fields {
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    #[serde(default)]
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
struct Volume {
    rbd: Option<Source>,
}

#[derive(Deserialize)]
struct Source {
    pool: Option<String>,
    image: String,
}
