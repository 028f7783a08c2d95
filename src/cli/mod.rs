//! The `rbd-sidecar` command line.

mod audit;
mod client;
mod flags;
mod output;
mod serve;
mod serve_flags;

use clap::{Parser, Subcommand};
use tokio::runtime::Builder;

use crate::ceph::process;

const HELP: &str = "\
Sizes need a unit, since a bare number is MiB to rbd and bytes to Kubernetes:
  2Gi, 2GiB   2 × 1024³ bytes
  2G, 2GB     2 × 1000³ bytes, as in Kubernetes (rbd reads 2G as 2Gi)
Likewise K, M, T, P and B for bytes. Sizes round up to a whole MiB.

Exit codes:
  0 success          3 no such image       6 not allowed
  1 other failure    4 already exists      7 unavailable; worth trying again
  2 bad input        5 refused in the image's or pool's present state
  audit: 8 findings, 9 no findings but something could not be checked";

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
    Client(Box<client::Command>),
    /// Check Kubernetes' RBD volumes against Ceph; changes nothing
    #[command(after_help = HELP)]
    Audit(Box<audit::AuditFlags>),
}

/// The exit codes, which scripts rely on.
#[derive(Debug, Clone, Copy)]
enum Exit {
    Success = 0,
    Failed = 1,
    BadInput = 2,
    NotFound = 3,
    Exists = 4,
    Refused = 5,
    NotAllowed = 6,
    Unavailable = 7,
    Findings = 8,
    Unchecked = 9,
}

struct Failure {
    exit: Exit,
    message: String,
}

impl Exit {
    fn because(self, message: impl ToString) -> Failure {
        Failure { exit: self, message: message.to_string() }
    }
}

/// Runs the program and exits.
pub fn main() -> ! {
    process::prepare();
    let command = Arguments::parse().command;
    // The work is in librbd's threads. Passing calls between more of ours would only slow them.
    let runtime = crate::app::runtime(&mut Builder::new_current_thread());
    let runtime = runtime.map_err(|error| Exit::Failed.because(format!("cannot start threads: {error}")));
    let result = runtime.and_then(|runtime| match command {
        Command::Serve(flags) => runtime.block_on(serve::run(*flags)),
        Command::Client(command) => runtime.block_on(client::run(*command)),
        Command::Audit(flags) => runtime.block_on(audit::run(*flags)),
    });
    let exit = result.unwrap_or_else(|failure| {
        output::complain(&failure.message);
        failure.exit
    });
    process::exit(exit as u8)
}
