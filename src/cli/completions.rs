use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::flags::OutputFormat;
use super::output::Printout;
use super::{Arguments, CommandError, Exit};

#[derive(Args)]
pub struct CompletionsFlags {
    shell: Shell,
}

pub fn run(flags: &CompletionsFlags) -> Result<Exit, CommandError> {
    let mut script = Vec::new();
    clap_complete::generate(flags.shell, &mut Arguments::command(), "rbd-sidecar", &mut script);
    let text = String::from_utf8_lossy(&script).into_owned();
    Printout { text, json: serde_json::Value::Null }.print(OutputFormat::Text)?;
    Ok(Exit::Success)
}
