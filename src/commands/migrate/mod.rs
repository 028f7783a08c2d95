//! Moves in-tree volumes to ceph-csi and back, with no copy and no deleted claim.
//!
//! `schedule` finds the volumes and gives their order. `gates` reads each, drafts its record and says whether it may
//! move. `swap` then replaces its PV step by step, and at the end `classes` replaces the StorageClasses.

mod candidate;
mod classes;

mod driver_objects;
mod error;
mod forms;
mod gates;
mod image;
mod last_seen;
mod lease;
mod migration;
mod obstacle;
mod options;
mod report;
mod schedule;
mod swap;

pub use self::error::MigrateError;
use self::migration::Migration;
pub use self::obstacle::Obstacle;
pub use self::options::{MigrateOptions, Permissions, Scope};
pub use self::report::{MigrationReport, State, Verdict, VolumeEntry};
use self::schedule::{Tally, move_all};
use crate::kubernetes::Context;
use crate::kubernetes::steps::Patience;

#[cfg(test)]
pub use self::obstacle::ObstacleReason;

/// Once the patience is interrupted, volumes whose new PV does not exist yet are put back, and no other is begun.
/// Once `stopped`, it only reports. `progress` is told the number of volumes that are done, and the total.
pub async fn run(
    context: &Context,
    options: MigrateOptions,
    patience: Patience,
    stopped: impl Future<Output = ()>,
    progress: &dyn Fn(usize, usize),
) -> Result<MigrationReport, MigrateError> {
    let migration = Migration::new(context, options, patience)?;
    let mut tally = Tally::new(progress);
    tally.report.notes.extend(migration.describe_choice().await);
    let work = async {
        let moves = Box::pin(move_all(&migration, &mut tally));
        if migration.options.apply {
            migration.lease.hold_during(&migration.patience, moves).await
        } else {
            moves.await
        }
    };
    let failure = tokio::select! {
        biased;
        () = stopped => Some(MigrateError::Stopped),
        ended = work => ended.err(),
    };
    tally.into_report(&migration, failure)
}
