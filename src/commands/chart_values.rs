//! The values with which the chart serves this cluster.

use std::collections::BTreeSet;

use crate::kubernetes::Context;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::locate::{Login, VolumeError};

pub struct ChartValues {
    pub secrets: BTreeSet<NamespacedName>,
    /// The Secrets are of use even without it.
    pub csi_config_map: Result<Option<NamespacedName>, ConfigMapError>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigMapError {
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error("the chart takes one ConfigMap of ceph-csi's; choose among {0} with --csi-config-map")]
    Several(String),
}

pub async fn run(context: &Context) -> ChartValues {
    let mut secrets = Login::all_secrets(&context.store);
    // The chart would refuse the name, and the audit reports it.
    secrets.retain(NamespacedName::is_valid);
    ChartValues { secrets, csi_config_map: only_config_map(context).await }
}

async fn only_config_map(
    Context { store, locator, .. }: &Context,
) -> Result<Option<NamespacedName>, ConfigMapError> {
    let volumes = store.volumes.all();
    let classes = store.classes.all();
    let of_classes = classes.iter().filter_map(|class| class.cluster_id());
    let mut config_maps = BTreeSet::new();
    for cluster_id in
        BTreeSet::from_iter(volumes.iter().filter_map(|volume| volume.cluster_id()).chain(of_classes))
    {
        config_maps.insert(locator.csi_config_map(cluster_id).await?);
    }
    if config_maps.len() > 1 {
        return Err(ConfigMapError::Several(
            Vec::from_iter(config_maps.iter().map(ToString::to_string)).join(", "),
        ));
    }
    Ok(config_maps.pop_first())
}
