//! The `rbd-sidecar` command line.

pub(crate) mod arguments;
mod cluster;
mod connect;
mod error;
mod flags;
mod frame;
mod image;
mod output;
mod serve;
mod signals;

use clap::FromArgMatches;
use clap::error::{ContextKind, ErrorKind};
use tokio::runtime::Builder;

use self::arguments::{Action, Arguments, SnapshotAction, command_line};
use self::error::{CommandError, Exit};
use self::frame::{Format, fail, format_of_refused, print, print_if_json};
use crate::app::runtime;
use crate::ceph::process;
use crate::kubernetes::api::tidy_proxy_variables;
use crate::model::hide_keys;

/// Runs the program and exits.
pub fn main() -> ! {
    process::prepare(&tidy_proxy_variables());
    let arguments =
        command_line().try_get_matches().and_then(|matches| Arguments::from_arg_matches(&matches));
    // The work is in librbd's threads. Passing calls between more of ours would only slow them.
    let exit = match (arguments, runtime(&mut Builder::new_current_thread())) {
        (Ok(arguments), Ok(runtime)) => runtime.block_on(Box::pin(execute(arguments.action))),
        (Err(refusal), _) => refuse(&refusal),
        (_, Err(error)) => {
            fail(&Exit::Failed.because(format!("cannot start threads: {error}")), Format::Text)
        }
    };
    process::exit(exit as u8)
}

async fn execute(action: Action) -> Exit {
    let plainly = |outcome: Result<(), CommandError>| {
        outcome.map_or_else(|error| fail(&error, Format::Text), |()| Exit::Success)
    };
    let command = match action {
        Action::Status(command) => command.execute(),
        Action::Cleanup(command) => command.execute(),
        Action::Recover(command) => command.execute(),
        Action::HandBack(command) => command.execute(),
        Action::Volumes(command) => command.execute(),
        Action::Grow(command) => command.execute(),
        Action::Undelete(command) => command.execute(),
        Action::Audit(command) => command.execute(),
        Action::Migrate(command) => command.execute(),
        Action::List(command) => command.execute(),
        Action::Info(command) => command.execute(),
        Action::Usage(command) => command.execute(),
        Action::Create(command) => command.execute(),
        Action::Resize(command) => command.execute(),
        Action::Delete(command) => command.execute(),
        Action::Snapshot(SnapshotAction::Create(command)) => command.execute(),
        Action::Snapshot(SnapshotAction::List(command)) => command.execute(),
        Action::Snapshot(SnapshotAction::Delete(command)) => command.execute(),
        Action::Snapshot(SnapshotAction::Rollback(command)) => command.execute(),
        Action::Snapshot(SnapshotAction::AbandonRollback(command)) => command.execute(),
        Action::Clone(command) => command.execute(),
        Action::Restore(command) => command.execute(),
        Action::Purge(command) => command.execute(),
        Action::ChartValues(command) => command.execute(),
        Action::Serve(flags) => return plainly(serve::run(*flags).await),
        Action::Completions { shell } => return plainly(print_completions(shell)),
    };
    command.await
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), CommandError> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command_line(), "rbd-sidecar", &mut script);
    print(&String::from_utf8_lossy(&script))
}

/// Also prints the help and the version, which to clap are refusals too.
fn refuse(error: &clap::Error) -> Exit {
    let format = format_of_refused(std::env::args_os());
    let unknown = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
    if unknown.is_some_and(|flag| ["-n", "--namespace"].contains(&&*flag.to_string())) {
        let message = "this command takes no claim, and so no -n. `volumes` shows a claim's image, and `grow` \
                       enlarges a claim. A RADOS namespace is written POOL/NAMESPACE/IMAGE";
        return fail(&Exit::BadInput.because(message), format);
    }
    // clap repeats the value that it refuses, and people put keys in the wrong places.
    let message = error.to_string();
    let without_keys = hide_keys(&message);
    if let Some(cause) = without_keys.strip_prefix("error: ") {
        let cause = cause.split("\n\n").next().unwrap_or_default();
        print_if_json(
            &Exit::BadInput.because(Vec::from_iter(cause.lines().map(str::trim)).join(" ")),
            format,
        );
    }
    if without_keys == message {
        error.exit();
    }
    eprint!("{without_keys}");
    Exit::BadInput
}
