//! Moves in-tree volumes to ceph-csi and back, with no copy and no deleted claim.
//!
//! `select` finds the volumes. `survey` reads each, `draft` writes its record, and `gates` says whether it
//! may move. `swap` then loops over `observe`, the pure `plan` and `apply`.

mod apply;
mod classes;
mod cluster;
mod csi_class;
mod draft;
mod exclusive;
mod forms;
#[cfg(test)]
mod gate_tests;
mod gates;
mod nodes;
mod observe;
mod obstacle;
mod plan;
#[cfg(test)]
mod plan_tests;
mod pods;
mod recheck;
mod report;
mod resume;
mod schedule;
mod select;
mod survey;
mod swap;

use std::time::Duration;

use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::cluster::Cluster;
use self::csi_class::{CsiClass, CsiClassError};
#[cfg(test)]
pub use self::obstacle::ObstacleReason;
pub use self::report::{MigrationReport, State, Verdict, VolumeEntry};
pub use self::select::Scope;
use super::Context;
use super::api::ApiError;
use super::volumes::{AllWorkloads, Driver, NamedObject, Saveable, Saved};

pub struct MigrateOptions {
    pub scope: Scope,
    pub to: Driver,
    /// Needed for a move to ceph-csi.
    pub csi_class: Option<String>,
    pub csi_instance: String,
    pub apply: bool,
    pub rename: bool,
    pub replace_classes: bool,
    pub permissions: Permissions,
    /// For each single wait.
    pub timeout: Duration,
}

/// What the operator has allowed, each by a flag that says so.
#[derive(Debug, Clone, Copy, Default)]
pub struct Permissions {
    pub restart_pods: bool,
    pub restart_all_pods: bool,
    pub delete_local_data: bool,
    pub allow_managed: bool,
}

/// Why a run cannot go on at all. What stops only one volume is in the report.
#[derive(Debug, thiserror::Error)]
pub enum MigrateError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0} does not exist in namespace {1}")]
    NotFound(NamedObject, String),
    #[error("{0} has no volume that is in-tree, or that `migrate` has moved")]
    NothingToMove(NamedObject),
    #[error("--csi-class: StorageClass {0:?} does not exist")]
    CsiClassMissing(String),
    #[error("--csi-class: {0}")]
    CsiClass(#[from] CsiClassError),
    #[error("another run of `migrate` holds the Lease {0}; wait for it to end")]
    AnotherRun(String),
    #[error("{0}; the Lease is what keeps two runs apart")]
    NoLease(String),
}

/// Told the number of volumes that are done, and the total.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

/// One run.
struct Migration<'a> {
    context: &'a Context,
    options: MigrateOptions,
    /// `None` for a move back.
    csi: Option<CsiClass>,
    is_driver_installed: OnceCell<bool>,
    /// Read once, and only for `--rename`.
    workloads: OnceCell<AllWorkloads>,
    cluster: Cluster,
    interrupted: CancellationToken,
    progress: Progress<'a>,
}

/// Once `interrupted`, volumes whose new PV does not exist yet are put back, and no other is begun.
pub async fn run(
    context: &Context,
    options: MigrateOptions,
    interrupted: CancellationToken,
    progress: Progress<'_>,
) -> Result<MigrationReport, MigrateError> {
    let csi = match options.csi_class.as_ref().filter(|_| options.to == Driver::Csi) {
        Some(name) => {
            let class =
                context.store.class(name).ok_or_else(|| MigrateError::CsiClassMissing(name.clone()))?;
            Some(CsiClass::new(&class)?)
        }
        None => None,
    };
    let (cluster, is_driver_installed, workloads) =
        (Cluster::new(context.reader.clone()), OnceCell::new(), OnceCell::new());
    let migration =
        Migration { context, options, csi, is_driver_installed, workloads, cluster, interrupted, progress };
    if !migration.options.apply {
        return migration.move_all().await;
    }
    let work = || async {
        // Another run may have worked until a moment ago.
        context.refresh().await?;
        migration.move_all().await
    };
    Box::pin(exclusive::exclusively(context, &context.state_namespace, work)).await?
}

impl Migration<'_> {
    async fn save<T: Saveable>(&self, record: &T) -> Result<(), ApiError> {
        let namespace = &self.context.state_namespace;
        let replaced = Saved::<T>::get(&self.context.reader, namespace, record.name()).await?;
        Saved::put(&self.context.writer, namespace, replaced.as_ref(), record).await.map(drop)
    }
}
