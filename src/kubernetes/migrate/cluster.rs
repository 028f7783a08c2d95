//! Fresh lists of pods, nodes and attachments. Volumes that move at the same time share them.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{DaemonSet, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::ReplicationController;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::attachments::{Attachment, has_attacher};
use super::nodes::{Node, NodeDrivers, Registered};
use super::pods::Pod;
use crate::kubernetes::api::{ApiError, NamespacedName, Reader, Record, Selection, Stored};
use crate::kubernetes::volumes::{Workload, WorkloadOf};

type Records<T> = Arc<[Arc<Stored<T>>]>;

pub struct Cluster {
    reader: Reader,
    nodes: SharedList<Node>,
    drivers: SharedList<NodeDrivers>,
    attachments: SharedList<Attachment>,
    /// By namespace.
    pods: Mutex<HashMap<String, Arc<SharedList<Pod>>>>,
}

impl Cluster {
    pub fn new(reader: Reader) -> Self {
        let (nodes, drivers, attachments, pods) = Default::default();
        Self { reader, nodes, drivers, attachments, pods }
    }

    pub async fn nodes(&self) -> Result<Records<Node>, ApiError> {
        self.nodes.read(&self.reader, None).await
    }

    pub async fn nodes_with_driver(&self, driver: &str) -> Result<Registered, ApiError> {
        let nodes = self.drivers.read(&self.reader, None).await?;
        Ok(nodes.iter().filter_map(|node| Some((node.identity.key.clone(), *node.0.get(driver)?))).collect())
    }

    /// Only for a PV whose attacher will not let go without it.
    pub async fn attachments_of(&self, volume: &Value) -> Result<Vec<Arc<Stored<Attachment>>>, ApiError> {
        if !has_attacher(volume) {
            return Ok(Vec::new());
        }
        let all = self.attachments.read(&self.reader, None).await?;
        Ok(all.iter().filter(|attachment| volume["metadata"]["name"] == attachment.volume).cloned().collect())
    }

    pub async fn pods_in(&self, namespace: &str) -> Result<Records<Pod>, ApiError> {
        let list = self.pods.lock().entry(namespace.into()).or_default().clone();
        list.read(&self.reader, Some(namespace)).await
    }

    pub async fn pods_using(&self, claim: &NamespacedName) -> Result<Vec<Arc<Stored<Pod>>>, ApiError> {
        Ok(self.pods_in(claim.namespace()).await?.iter().filter(|pod| pod.uses(claim)).cloned().collect())
    }

    /// Only of the kinds that are known to replace an evicted pod.
    pub async fn controller_of(&self, pod: &Pod) -> Result<Option<Workload>, ApiError> {
        let Some(owner) = &pod.controller else { return Ok(None) };
        let (reader, key) = (&self.reader, &NamespacedName::new(pod.name.namespace(), &owner.name).0);
        let workload = match (owner.api_version.as_str(), owner.kind.as_str()) {
            ("apps/v1", "StatefulSet") => {
                reader.get::<WorkloadOf<StatefulSet>>(key).await?.map(|found| found.0.clone())
            }
            ("apps/v1", "ReplicaSet") => {
                reader.get::<WorkloadOf<ReplicaSet>>(key).await?.map(|found| found.0.clone())
            }
            ("apps/v1", "DaemonSet") => {
                reader.get::<WorkloadOf<DaemonSet>>(key).await?.map(|found| found.0.clone())
            }
            ("v1", "ReplicationController") => {
                reader.get::<WorkloadOf<ReplicationController>>(key).await?.map(|found| found.0.clone())
            }
            _ => None,
        };
        Ok(workload.filter(|workload| Some(workload.uid) == owner.uid))
    }
}

/// The last list, and when it began.
struct SharedList<T>(tokio::sync::Mutex<Option<(Instant, Records<T>)>>);

impl<T> Default for SharedList<T> {
    fn default() -> Self {
        Self(tokio::sync::Mutex::new(None))
    }
}

impl<T: Record> SharedList<T> {
    /// The answer is no older than the call. One list serves all who asked while the last was under way.
    async fn read(&self, reader: &Reader, namespace: Option<&str>) -> Result<Records<T>, ApiError> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((_, records)) = last.as_ref().filter(|(started, _)| *started > asked) {
            return Ok(records.clone());
        }
        let (started, selection) = (Instant::now(), Selection::within(namespace));
        Ok(last.insert((started, reader.collect(&selection).await?.into())).1.clone())
    }
}
