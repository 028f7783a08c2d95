//! The values with which the chart serves this cluster.

use std::collections::BTreeSet;

use crate::kubernetes::Context;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::locate::{Login, VolumeError};
use crate::kubernetes::objects::ClusterId;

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
    let mut config_maps = BTreeSet::new();
    for (driver, id) in &store.csi_clusters() {
        config_maps.insert(locator.csi_config_map(ClusterId { driver, id }).await?);
    }
    if config_maps.len() > 1 {
        return Err(ConfigMapError::Several(
            Vec::from_iter(config_maps.iter().map(ToString::to_string)).join(", "),
        ));
    }
    Ok(config_maps.pop_first())
}
