//! The commands that are calls of the gRPC API, one to a file.

mod claim;
mod clone;
mod create;
mod delete;
mod info;
mod list;
mod purge;
mod resize;
mod restore;
mod session;
mod snapshot_abandon_rollback;
mod snapshot_create;
mod snapshot_delete;
mod snapshot_list;
mod snapshot_rollback;
mod subject;
mod usage;
mod views;

use clap::Subcommand;

use super::{CommandError, Exit, HELP};
use crate::telemetry::logs;

#[derive(Subcommand)]
pub enum Command {
    /// Create an image; repeating the same command succeeds
    #[command(after_help = HELP)]
    Create(create::Flags),
    /// Describe an image
    Info(info::Flags),
    /// Grow an image
    #[command(after_help = HELP)]
    Resize(resize::Flags),
    /// Remove an image, or move it to the trash
    Delete(delete::Flags),
    /// Bring an image back from the trash
    Restore(restore::Flags),
    /// List a pool's images
    List(list::Flags),
    /// Take, list, delete or go back to the snapshots of an image
    #[command(subcommand)]
    Snapshot(SnapshotCommand),
    /// Make a new image from a snapshot
    Clone(clone::Flags),
    /// Show how much space an image or a pool takes
    Usage(usage::Flags),
    /// Remove expired entries, or one entry, from the trash for good
    Purge(purge::Flags),
}

#[derive(Subcommand)]
pub enum SnapshotCommand {
    /// Take a crash-consistent snapshot, also of an image in use
    Create(snapshot_create::Flags),
    /// List an image's snapshots
    List(snapshot_list::Flags),
    /// Delete a snapshot for good
    Delete(snapshot_delete::Flags),
    /// Put a snapshot's data back, after taking a snapshot of what that overwrites
    Rollback(snapshot_rollback::Flags),
    /// Keep an image as an unfinished rollback has left it, and call it whole again
    AbandonRollback(snapshot_abandon_rollback::Flags),
}

pub async fn run(command: Command) -> Result<Exit, CommandError> {
    // With --claim the work is done in this process.
    logs::init(tracing::Level::WARN, logs::Format::Text);
    match command {
        Command::Create(flags) => create::run(flags).await,
        Command::Info(flags) => info::run(flags).await,
        Command::Resize(flags) => resize::run(flags).await,
        Command::Delete(flags) => delete::run(flags).await,
        Command::Restore(flags) => restore::run(flags).await,
        Command::List(flags) => list::run(flags).await,
        Command::Snapshot(SnapshotCommand::Create(flags)) => snapshot_create::run(flags).await,
        Command::Snapshot(SnapshotCommand::List(flags)) => snapshot_list::run(flags).await,
        Command::Snapshot(SnapshotCommand::Delete(flags)) => snapshot_delete::run(flags).await,
        Command::Snapshot(SnapshotCommand::Rollback(flags)) => snapshot_rollback::run(flags).await,
        Command::Snapshot(SnapshotCommand::AbandonRollback(flags)) => {
            snapshot_abandon_rollback::run(flags).await
        }
        Command::Clone(flags) => clone::run(flags).await,
        Command::Usage(flags) => usage::run(flags).await,
        Command::Purge(flags) => purge::run(flags).await,
    }
}
