//! The values with which the chart serves this cluster.

use std::collections::BTreeSet;

use crate::kubernetes::Context;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::locate::{Login, VolumeError};

pub struct ChartValues {
    pub secrets: BTreeSet<NamespacedName>,
    pub csi_config_map: Option<NamespacedName>,
}

#[derive(Debug, thiserror::Error)]
pub enum ChartValuesError {
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error("the chart takes one ConfigMap of ceph-csi's; choose among {0} with --csi-config-map")]
    SeveralConfigMaps(String),
}

pub async fn run(Context { store, locator, .. }: &Context) -> Result<ChartValues, ChartValuesError> {
    let volumes = store.volumes.all();
    let classes = store.classes.all();
    let of_classes =
        classes.iter().filter(|class| class.is_csi_rbd()).filter_map(|class| class.parameter("clusterID"));
    let cluster_ids =
        BTreeSet::from_iter(volumes.iter().filter_map(|volume| volume.cluster_id()).chain(of_classes));
    let mut config_maps = BTreeSet::new();
    for cluster_id in cluster_ids {
        config_maps.insert(locator.csi_config_map(cluster_id).await?);
    }
    if config_maps.len() > 1 {
        return Err(ChartValuesError::SeveralConfigMaps(
            Vec::from_iter(config_maps.iter().map(ToString::to_string)).join(", "),
        ));
    }
    let mut secrets = Login::all_secrets(store);
    // The chart would refuse the name, and the audit reports it.
    secrets.retain(NamespacedName::is_valid);
    Ok(ChartValues { secrets, csi_config_map: config_maps.pop_first() })
}
