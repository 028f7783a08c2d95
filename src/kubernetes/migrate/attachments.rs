//! VolumeAttachments. An attacher needs the PV in order to detach it, and a move takes the PV away first. So the
//! move ends those that Kubernetes has deleted, which it does once the node has unmounted the volume.

use k8s_openapi::api::storage::v1::VolumeAttachment;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::forms::texts;
use crate::kubernetes::api::{Identity, Record};

/// Starts the finalizer that an attacher sets on a PV and on its attachments.
pub const ATTACHER: &str = "external-attacher/";

pub fn has_attacher(volume: &Value) -> bool {
    texts(&volume["metadata"]["finalizers"]).iter().any(|name| name.starts_with(ATTACHER))
}

#[derive(Debug, Clone)]
pub struct Attachment {
    pub volume: String,
    pub is_deleting: bool,
    /// Only the attacher's.
    pub finalizers: Vec<String>,
}

impl Record for Attachment {
    type Kind = VolumeAttachment;
    type Fields = Fields;

    fn read(_: &Identity, Fields { metadata, spec }: Fields) -> Option<Self> {
        Some(Self {
            volume: spec.source.persistent_volume_name?,
            is_deleting: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers.into_iter().filter(|name| name.starts_with(ATTACHER)).collect(),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    persistent_volume_name: Option<String>,
}
