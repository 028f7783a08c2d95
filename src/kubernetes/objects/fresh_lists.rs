//! What the API server has at this moment, for decisions that the store is too old for, or knows nothing of.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::node::Node;
use super::pod::Pod;
use super::volume::Volume;
use crate::kubernetes::api::{ApiError, FreshList, NamespacedName, Reader, Stored};

pub struct FreshLists {
    reader: Reader,
    pub volumes: FreshList<Volume>,
    pub nodes: FreshList<Node>,
    /// By namespace.
    pods: Mutex<HashMap<String, Arc<FreshList<Pod>>>>,
}

impl FreshLists {
    pub fn new(reader: Reader) -> Self {
        Self {
            volumes: FreshList::new(reader.clone(), None),
            nodes: FreshList::new(reader.clone(), None),
            pods: Mutex::default(),
            reader,
        }
    }

    pub fn pods_in(&self, namespace: &str) -> Arc<FreshList<Pod>> {
        let new = || Arc::new(FreshList::new(self.reader.clone(), Some(namespace)));
        self.pods.lock().entry(namespace.into()).or_insert_with(new).clone()
    }

    /// Those that have not ended, whether or not they have a node yet.
    pub async fn pods_of(&self, claim: &NamespacedName) -> Result<Vec<Arc<Stored<Pod>>>, ApiError> {
        self.pods_in(claim.namespace()).collect_if(|pod| pod.uses(claim)).await
    }
}
