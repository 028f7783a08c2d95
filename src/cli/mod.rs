//! The `rbd-sidecar` command line.

mod audit;
mod calls;
mod cluster;
mod completions;
mod error;
mod flags;
mod grow;
mod migrate;
mod migrate_report;
mod output;
mod serve;
mod serve_flags;
mod signals;
mod undelete;
mod volumes;

use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

use self::error::{CommandError, Exit};
use crate::ceph::process;

const HELP: &str = "\
Sizes need a unit, since a bare number is MiB to rbd and bytes to Kubernetes:
  2Gi, 2GiB   2 × 1024³ bytes
  2G, 2GB     2 × 1000³ bytes, as in Kubernetes (rbd reads 2G as 2Gi)
Likewise K, M, T, P and B for bytes. Sizes round up to a whole MiB.

Exit codes:
  0 success          3 not found           6 not allowed
  1 other failure    4 already exists      7 unavailable; worth trying again
  2 bad input        5 refused in the image's or pool's present state
  audit: 8 findings, 9 no findings but something could not be checked
  purge: 5 an expired entry had to stay
  volumes: 9 something could not be read
  migrate: 5 something is left as it was, 7 something is unfinished";

#[derive(Parser)]
#[command(version, about, after_help = HELP)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the gRPC API and, if asked, grow and provision Kubernetes volumes
    Serve(Box<serve_flags::ServeFlags>),
    #[command(flatten)]
    Call(Box<calls::Command>),
    /// List Kubernetes' RBD volumes by their claims
    #[command(after_help = HELP)]
    Volumes(Box<volumes::VolumesFlags>),
    /// Enlarge a claim, or the claims and the template of a StatefulSet
    #[command(after_help = HELP)]
    Grow(Box<grow::GrowFlags>),
    /// Bring a deleted claim back from the trash, with its PV
    #[command(after_help = HELP)]
    Undelete(Box<undelete::UndeleteFlags>),
    /// Check Kubernetes' RBD volumes against Ceph; changes nothing
    #[command(after_help = HELP)]
    Audit(Box<audit::AuditFlags>),
    /// Move in-tree RBD volumes to ceph-csi; without --apply, print the plan
    #[command(after_help = HELP)]
    Migrate(Box<migrate::MigrateFlags>),
    /// Print the script that completes these commands in a shell
    Completions(completions::CompletionsFlags),
}

/// Runs the program and exits.
pub fn main() -> ! {
    process::prepare(&crate::kubernetes::api::tidy_proxy_variables());
    let command = Arguments::try_parse().unwrap_or_else(|error| refuse(&error)).command;
    let is_server = matches!(command, Command::Serve(_));
    // The work is in librbd's threads. Passing calls between more of ours would only slow them.
    let runtime = crate::app::runtime(&mut Builder::new_current_thread());
    let runtime = runtime.map_err(|error| Exit::Failed.because(format!("cannot start threads: {error}")));
    let result = runtime.and_then(|runtime| match command {
        Command::Serve(flags) => runtime.block_on(serve::run(*flags)),
        Command::Call(command) => runtime.block_on(calls::run(*command)),
        Command::Volumes(flags) => runtime.block_on(volumes::run(*flags)),
        Command::Grow(flags) => runtime.block_on(grow::run(*flags)),
        Command::Undelete(flags) => runtime.block_on(undelete::run(*flags)),
        Command::Audit(flags) => runtime.block_on(audit::run(*flags)),
        Command::Migrate(flags) => runtime.block_on(migrate::run(*flags)),
        Command::Completions(flags) => completions::run(&flags),
    });
    let exit = result.unwrap_or_else(|failure| {
        output::complain(&failure.message);
        if !is_server {
            failure.print_json_if_asked();
        }
        failure.exit
    });
    process::exit(exit as u8)
}

/// clap repeats the value that it refuses, and people put keys in the wrong places.
fn refuse(error: &clap::Error) -> ! {
    let message = error.to_string();
    let without_keys = crate::model::hide_keys(&message);
    if let Some(cause) = without_keys.strip_prefix("error: ") {
        let cause = cause.split("\n\n").next().unwrap_or_default();
        Exit::BadInput.because(Vec::from_iter(cause.lines().map(str::trim)).join(" ")).print_json_if_asked();
    }
    if without_keys == message {
        error.exit();
    }
    eprint!("{without_keys}");
    process::exit(Exit::BadInput as u8)
}
