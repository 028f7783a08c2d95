//! Asks the kubelets through the API server. That takes `nodes/proxy`, so only commands do it, with the user's rights.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use serde::Deserialize;

use super::{ByClaim, Fullness};
use crate::kubernetes::api::{ApiError, NamespacedName, Reader, Selection};

use crate::kubernetes::objects::{Pod, Store};

const CONCURRENCY: usize = 8;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Summary {
    pods: Vec<PodSummary>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSummary {
    volume: Vec<VolumeFigures>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeFigures {
    pvc_ref: Option<ClaimReference>,
    capacity_bytes: Option<u64>,
    used_bytes: Option<u64>,
    available_bytes: Option<u64>,
}

#[derive(Deserialize)]
struct ClaimReference {
    namespace: String,
    name: String,
}

impl VolumeFigures {
    fn read(self) -> Option<(NamespacedName, Fullness)> {
        let claim = self.pvc_ref?;
        let (capacity, used, available) = (self.capacity_bytes?, self.used_bytes?, self.available_bytes?);
        let fullness = Fullness { capacity, used, available, ..Fullness::default() };
        fullness.is_sound().then(|| (NamespacedName::new(&claim.namespace, &claim.name), fullness))
    }
}

/// Asks the nodes on which a running pod has an RBD volume. Also returns why one of them could not be asked.
pub async fn from_kubelets(
    reader: &Reader,
    store: &Store,
    namespace: Option<&str>,
) -> (ByClaim, Option<ApiError>) {
    let running = Selection { fields: Some("status.phase=Running".into()), ..Selection::within(namespace) };
    let has_rbd_volume = |pod: &Pod| {
        let names = pod.claims.iter().map(|used| NamespacedName::new(pod.name.namespace(), &used.claim_name));
        names
            .filter_map(|name| store.claims.get(&name.0))
            .any(|claim| store.volumes.get(&claim.volume).is_some())
    };
    let pods = match reader.collect_if::<Pod>(&running, |pod| has_rbd_volume(pod)).await {
        Ok(pods) => pods,
        Err(error) => return (ByClaim::new(), Some(error)),
    };
    let nodes = BTreeSet::from_iter(pods.iter().filter_map(|pod| pod.node.as_deref()));
    let mut summaries =
        stream::iter(nodes).map(|node| reader.node_summary::<Summary>(node)).buffer_unordered(CONCURRENCY);
    let (mut found, mut failure) = (ByClaim::new(), None);
    while let Some(summary) = summaries.next().await {
        match summary {
            Ok(summary) => found
                .extend(summary.pods.into_iter().flat_map(|pod| pod.volume).filter_map(VolumeFigures::read)),
            Err(error) => failure = Some(error),
        }
    }
    (found, failure)
}
