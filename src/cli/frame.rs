//! The frame around every command but `serve`. A command returns a report or an error, and prints neither.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, Write};

use clap::{Args, Parser};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde::Serialize;

use super::error::{CommandError, Exit};
use super::output::complain;
use crate::telemetry::logs;
use crate::telemetry::text::printable_json;

/// A command's flags, and what they do.
pub trait Command: Args + 'static {
    type Report: Report;

    /// The format matters only to a command that reads more for some than for others.
    async fn run(self, format: Format) -> Result<Self::Report, CommandError>;

    fn log_level(&self) -> tracing::Level {
        tracing::Level::WARN
    }
}

/// What a command has found or done. Its JSON and its exit code are promises to users.
pub trait Report: Serialize {
    fn text(&self) -> String;

    fn exit(&self) -> Exit {
        Exit::Success
    }

    /// For standard error, if the command has ended early.
    fn complaint(&self) -> Option<&str> {
        None
    }
}

/// For a command that has two forms.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Either<L, R> {
    Left(L),
    Right(R),
}

impl<L: Report, R: Report> Report for Either<L, R> {
    fn text(&self) -> String {
        match self {
            Self::Left(report) => report.text(),
            Self::Right(report) => report.text(),
        }
    }

    fn exit(&self) -> Exit {
        match self {
            Self::Left(report) => report.exit(),
            Self::Right(report) => report.exit(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Wide,
    Json,
}

#[derive(Parser)]
struct OutputFlag {
    /// wide is text with more columns, where a command has them
    #[arg(long, short, env = "RBD_SIDECAR_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Args)]
pub struct Framed<C: Command> {
    #[command(flatten)]
    format: OutputFlag,
    #[command(flatten)]
    command: C,
}

impl<C: Command> Framed<C> {
    pub fn execute(self) -> LocalBoxFuture<'static, Exit> {
        let format = self.format.output;
        logs::init(self.command.log_level(), logs::Format::Text);
        let finish = move |outcome: Result<C::Report, CommandError>| match outcome {
            Ok(report) => present(&report, format),
            Err(error) => fail(&error, format),
        };
        self.command.run(format).map(finish).boxed_local()
    }
}

fn present(report: &impl Report, format: Format) -> Exit {
    if let Err(error) = if format == Format::Json { print_json(report) } else { print(&report.text()) } {
        // Standard output holds one JSON value at the most.
        return fail(&error, Format::Text);
    }
    report.complaint().into_iter().for_each(complain);
    report.exit()
}

pub fn fail(error: &CommandError, format: Format) -> Exit {
    complain(&error.message);
    print_if_json(error, format);
    error.exit
}

pub fn print_if_json(error: &CommandError, format: Format) {
    if format == Format::Json {
        let _ = print_json(&BTreeMap::from([("error", error)]));
    }
}

fn print_json(value: &impl Serialize) -> Result<(), CommandError> {
    let json = serde_json::to_string_pretty(value).map_err(|error| Exit::Failed.because(error))?;
    print(&format!("{}\n", printable_json(&json)))
}

pub fn print(text: &str) -> Result<(), CommandError> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        // `| head` is no failure.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Exit::Failed.because(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

/// For a command line that clap has refused. It stops at the first mistake, so it is given the flag alone.
pub fn format_of_refused(words: impl Iterator<Item = OsString>) -> Format {
    let is_the_flag = |word: &OsString| {
        ["-o", "--output"].iter().any(|start| word.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let flag = Vec::from_iter(words.take_while(|word| word != "--").skip_while(|word| !is_the_flag(word)));
    let length = if flag.first().is_some_and(|word| word == "-o" || word == "--output") { 2 } else { 1 };
    let line = [OsString::new()].into_iter().chain(flag.into_iter().take(length));
    OutputFlag::try_parse_from(line).map_or(Format::Text, |flag| flag.output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_line_has_the_format_that_its_flag_gives_in_any_spelling() {
        for (line, expected) in [
            ("info --mistake a -o json", Format::Json),
            ("info -ojson a", Format::Json),
            ("info a -o=json", Format::Json),
            ("info a --output=json b", Format::Json),
            ("info a --output json", Format::Json),
            ("info a -o text", Format::Text),
            ("info -- -ojson", Format::Text),
            ("info a -o", Format::Text),
        ] {
            assert_eq!(format_of_refused(line.split(' ').map(OsString::from)), expected, "{line}");
        }
    }
}
