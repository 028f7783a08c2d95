//! The objects that Kubernetes keeps for a CSI driver: CSIDriver, CSINode and VolumeAttachment.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::storage::v1::{CSIDriver, CSINode, CSINodeSpec, VolumeAttachment};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::OnceCell;

use crate::kubernetes::api::{ApiError, FreshList, ObjectId, Reader, Record, Stored, Whole};
use crate::kubernetes::objects::{ATTACHER, VolumeManifest};

/// The nodes on which a CSI driver is registered, each with whether it reports a topology there.
pub type Registered = BTreeMap<Arc<str>, bool>;

pub struct DriverObjects {
    reader: Reader,
    is_installed: OnceCell<bool>,
    node_drivers: FreshList<NodeDrivers>,
    attachments: FreshList<Attachment>,
}

impl DriverObjects {
    pub fn new(reader: &Reader) -> Self {
        Self {
            reader: reader.clone(),
            is_installed: OnceCell::new(),
            node_drivers: FreshList::new(reader.clone(), None),
            attachments: FreshList::new(reader.clone(), None),
        }
    }

    /// A run has one driver, so this is read once.
    pub async fn is_installed(&self, driver: &str) -> Result<bool, ApiError> {
        let read = async || Ok(self.reader.get::<Whole<CSIDriver>>(driver).await?.is_some());
        self.is_installed.get_or_try_init(read).await.copied()
    }

    pub async fn nodes_with_driver(&self, driver: &str) -> Result<Registered, ApiError> {
        let nodes = self.node_drivers.collect().await?;
        Ok(nodes.iter().filter_map(|node| Some((node.identity.key.clone(), *node.0.get(driver)?))).collect())
    }

    /// Only for a PV whose attacher will not let go without it.
    pub async fn attachments_of(
        &self,
        volume: &VolumeManifest,
    ) -> Result<Vec<Arc<Stored<Attachment>>>, ApiError> {
        if !volume.metadata.finalizers.iter().any(|name| name.starts_with(ATTACHER)) {
            return Ok(Vec::new());
        }
        self.attachments.collect_if(|attachment| attachment.volume == volume.metadata.name).await
    }
}

/// The drivers of one node, each with whether it reports a topology.
#[derive(Debug, Clone)]
struct NodeDrivers(BTreeMap<String, bool>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeDriverFields {
    spec: CSINodeSpec,
}

impl Record for NodeDrivers {
    type Kind = CSINode;
    type Fields = NodeDriverFields;

    fn read(_: &ObjectId, node: NodeDriverFields) -> Option<Self> {
        let drivers = node.spec.drivers.into_iter();
        Some(Self(
            drivers
                .map(|driver| (driver.name, driver.topology_keys.is_some_and(|keys| !keys.is_empty())))
                .collect(),
        ))
    }
}

/// An attacher needs the PV in order to detach it, and a move takes the PV away first. So the move ends the
/// attachments that Kubernetes has deleted, which it does once the node has unmounted the volume.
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

    fn read(_: &ObjectId, Fields { metadata, spec }: Fields) -> Option<Self> {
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
    source: AttachedSource,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachedSource {
    persistent_volume_name: Option<String>,
}
