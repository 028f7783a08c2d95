//! `rbd-shim`: the part of the `rbd` command that Kubernetes uses, forwarded to the sidecar.

mod arguments;
mod cluster;
mod commands;
mod failure;
mod output;

use std::io::Write;
use std::process::ExitCode;

use failure::Failure;

/// Runs the program.
pub fn main() -> ExitCode {
    // Kubernetes 1.14 to 1.19 parse both streams as one, so success leaves standard error empty.
    let printed = run().and_then(|text| std::io::stdout().write_all(text.as_bytes()).map_err(Failure::io));
    match printed {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let _ = writeln!(std::io::stderr(), "rbd: {}", failure.message);
            ExitCode::from(failure.code)
        }
    }
}

fn run() -> Result<String, Failure> {
    let (mut words, defaults) = (std::env::args_os(), std::env::var("CEPH_ARGS").unwrap_or_default());
    let words = words.next().into_iter().chain(defaults.split_whitespace().map(Into::into)).chain(words);
    match arguments::parse(words)? {
        arguments::Parsed::Help(text) => Ok(text),
        arguments::Parsed::Run(arguments) => {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Failure::io)?;
            runtime.block_on(commands::run(*arguments))
        }
    }
}
