//! `rbd-shim`: the part of the `rbd` command that Kubernetes uses, forwarded to the sidecar.

mod arguments;
mod cluster;
mod commands;
mod error;
mod layout;
mod output;
mod sidecar;
mod target;

use std::io::Write;
use std::process::ExitCode;

use error::ShimError;

use crate::ceph_files::variable;
use crate::model::hide_keys;

/// Runs the program.
pub fn main() -> ExitCode {
    // Kubernetes 1.14 to 1.19 parse both streams as one, so success leaves standard error empty.
    let printed = run().and_then(|text| std::io::stdout().write_all(text.as_bytes()).map_err(ShimError::io));
    match printed {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // Kubernetes puts this in events, and any argument that it repeats may be a misplaced key.
            let _ = writeln!(std::io::stderr(), "rbd: {}", hide_keys(&failure.message));
            ExitCode::from(failure.code)
        }
    }
}

fn run() -> Result<String, ShimError> {
    let mut words = std::env::args_os();
    let defaults = variable("CEPH_ARGS").unwrap_or_default();
    let words = words.next().into_iter().chain(defaults.split_whitespace().map(Into::into)).chain(words);
    match arguments::parse(words.collect())? {
        arguments::Parsed::Help(text) => Ok(text),
        arguments::Parsed::Run(arguments) => {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(ShimError::io)?;
            runtime.block_on(commands::run(*arguments))
        }
    }
}
