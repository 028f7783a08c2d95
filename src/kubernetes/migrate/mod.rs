//! Moves in-tree volumes to ceph-csi and back, with no copy and no deleted claim.
//!
//! `select` finds the volumes. `survey` reads each, `draft` writes its record, and `gates` says whether it
//! may move. `swap` then loops over `observe`, the pure `plan` and `apply`.

mod apply;
mod attachments;
mod classes;
mod cluster;
mod csi_class;
mod draft;
mod exclusive;
mod forms;
#[cfg(test)]
mod gate_tests;
mod gates;
mod mountable;
mod nodes;
mod observe;
mod obstacle;
mod plan;
#[cfg(test)]
mod plan_tests;
mod pods;
mod recheck;
mod record;
mod report;
mod resume;
mod schedule;
mod select;
mod survey;
mod swap;
mod tally;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::cluster::Cluster;
use self::csi_class::{CsiClass, CsiClassError};
pub use self::obstacle::Obstacle;
#[cfg(test)]
pub use self::obstacle::ObstacleReason;
pub use self::report::{MigrationReport, State, Verdict, VolumeEntry};
pub use self::select::Scope;
use self::tally::Tally;
use super::Context;
use super::api::{ApiError, ApiErrorKind};
use super::volumes::{AllWorkloads, Driver, NamedObject, SavedMove};

pub struct MigrateOptions {
    pub scope: Scope,
    pub to: Driver,
    /// Needed for a move to ceph-csi.
    pub csi_class: Option<String>,
    pub csi_instance: String,
    pub apply: bool,
    pub rename: bool,
    pub keep_delete_policy: bool,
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
    pub allow_shared_block: bool,
}

/// Why a run cannot go on at all. What stops only one volume is in the report.
#[derive(Debug, thiserror::Error)]
pub enum MigrateError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0} does not exist in namespace {1}")]
    NotFound(NamedObject, String),
    #[error("there is no {0} {1:?}")]
    NoSuch(&'static str, String),
    #[error("{0} has no volume that is in-tree, or that `migrate` has moved")]
    NothingToMove(NamedObject),
    #[error("--csi-class: StorageClass {0:?} does not exist")]
    CsiClassMissing(String),
    #[error("--csi-class: {0}")]
    CsiClass(#[from] CsiClassError),
    #[error("another run of `migrate` holds the Lease {0}; wait for it to end")]
    AnotherRun(String),
    #[error("stopped at once; run the same command again to finish")]
    Stopped,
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
    /// When it was last seen that no other run has the Lease.
    lease_checked: Mutex<Instant>,
    /// The moves that are unfinished if the run ends now, by volume.
    open_moves: Mutex<BTreeMap<String, SavedMove>>,
    /// Whether the Lease has been seen to go, and so perhaps the records.
    may_have_lost_records: AtomicBool,
    progress: Progress<'a>,
}

/// Once `interrupted`, volumes whose new PV does not exist yet are put back, and no other is begun. Once `stopped`,
/// it only reports.
pub async fn run(
    context: &Context,
    options: MigrateOptions,
    interrupted: CancellationToken,
    stopped: impl Future<Output = ()>,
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
    let migration = Migration {
        context,
        options,
        csi,
        is_driver_installed: OnceCell::new(),
        workloads: OnceCell::new(),
        cluster: Cluster::new(context.reader.clone()),
        interrupted,
        lease_checked: Mutex::new(Instant::now()),
        open_moves: Mutex::default(),
        may_have_lost_records: AtomicBool::new(false),
        progress,
    };
    let mut tally = Tally::default();
    let work = async {
        let moves = Box::pin(migration.move_all(&mut tally));
        if migration.options.apply { migration.exclusively(moves).await } else { moves.await }
    };
    let failure = tokio::select! {
        biased;
        () = stopped => Some(MigrateError::Stopped),
        ended = work => ended.err(),
    };
    migration.report(tally, failure)
}

impl Migration<'_> {
    /// Whether to ask an API server again that has not answered since `since`.
    fn is_patient(&self, since: Instant) -> bool {
        self.options.apply && since.elapsed() < self.options.timeout && !self.interrupted.is_cancelled()
    }

    async fn patiently<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        read: impl FnMut() -> F,
    ) -> Result<T, ApiError> {
        let (started, every_second) = (Instant::now(), ConstantBuilder::new().without_max_times());
        read.retry(every_second)
            .when(|error| error.kind == ApiErrorKind::Unreachable && self.is_patient(started))
            .await
    }
}
