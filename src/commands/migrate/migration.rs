//! What all parts of one run share.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::driver_objects::DriverObjects;
use super::error::MigrateError;
use super::lease::RunLease;
use super::obstacle::{Obstacle, ObstacleReason};
use super::options::MigrateOptions;
use crate::kubernetes::Context;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::objects::{AllWorkloads, CsiClass, Driver, WITHOUT_IN_TREE};
use crate::kubernetes::records::SavedMove;
use crate::kubernetes::steps::Patience;

pub struct Migration<'a> {
    pub context: &'a Context,
    pub options: MigrateOptions,
    /// `None` for a move back.
    pub csi: Option<CsiClass>,
    pub patience: Patience,
    pub lease: RunLease<'a>,
    pub driver_objects: DriverObjects,
    /// Read once, and only for `--rename`.
    pub workloads: OnceCell<AllWorkloads>,
    /// The moves that are unfinished if the run ends now, by volume.
    pub open_moves: Mutex<BTreeMap<String, SavedMove>>,
}

impl<'a> Migration<'a> {
    pub fn new(
        context: &'a Context,
        options: MigrateOptions,
        patience: Patience,
    ) -> Result<Self, MigrateError> {
        let store = &context.store;
        let csi = match (options.to, &options.csi_class) {
            (Driver::InTree, _) => None,
            (Driver::Csi, Some(name)) => {
                let class = store.class(name).ok_or_else(|| MigrateError::CsiClassMissing(name.clone()))?;
                Some(CsiClass::new(&class)?)
            }
            (Driver::Csi, None) => {
                let classes = store.classes.all();
                Some(
                    CsiClass::only_one(classes.iter().map(|class| &class.record))
                        .map_err(MigrateError::CsiClassNotChosen)?,
                )
            }
        };
        // A plan has nothing to finish, so it waits for nothing.
        let timeout = if options.apply { patience.timeout } else { Duration::ZERO };
        Ok(Self {
            context,
            csi,
            options,
            patience: Patience { timeout, ..patience },
            lease: RunLease::new(context),
            driver_objects: DriverObjects::new(&context.reader),
            workloads: OnceCell::new(),
            open_moves: Mutex::default(),
        })
    }

    /// What was found in place of `--csi-class`, for a plan.
    pub async fn describe_choice(&self) -> Option<String> {
        let csi = self.csi.as_ref().filter(|_| self.options.csi_class.is_none() && !self.options.apply)?;
        let config_map = self.context.locator.csi_config_map(csi.cluster()).await.ok()?;
        Some(format!(
            "ceph-csi's settings are those of StorageClass {} and ConfigMap {config_map}.",
            csi.name
        ))
    }

    /// Reads again while the API server does not answer.
    pub async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        read: impl FnMut() -> F,
    ) -> Result<T, ApiError> {
        self.patience.retry(read, ApiError::is_unreachable).await
    }

    pub fn check_destination(&self) -> Result<(), Obstacle> {
        let minor_version = self.context.store.minor_version();
        if self.options.to == Driver::InTree && minor_version >= WITHOUT_IN_TREE {
            return Err(ObstacleReason::InTreeUnavailable
                .because(format!("Kubernetes 1.{minor_version} cannot mount spec.rbd")));
        }
        Ok(())
    }

    pub fn open_move(&self, record: &SavedMove) {
        self.open_moves.lock().insert(record.volume.clone(), record.clone());
    }
}
