//! The pieces of which reports are made, and what a command shows while it works.

use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Serialize, Serializer};

use super::error::{CommandError, Exit};
use crate::telemetry::text::printable;

/// Unfinished work on an image.
#[derive(Serialize)]
pub struct ConditionView {
    pub kind: String,
    pub start_time: Option<String>,
    pub message: String,
}

/// For `serialize_with`: a value whose name in JSON is its name in text.
pub fn as_text<S: Serializer>(value: &impl std::fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

pub fn complain(message: &str) {
    tell(&format!("error: {message}"));
}

/// For what the user should know before the command has ended.
pub fn tell(message: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(message));
}

/// Whether there is somebody to ask.
pub fn is_interactive() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

pub fn confirm() -> Result<(), CommandError> {
    let _ = write!(std::io::stderr(), "Go on? [y/N] ");
    let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    let agrees = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    if agrees { Ok(()) } else { Err(Exit::Refused.because("not confirmed, so nothing was changed")) }
}

pub fn time_cell(time: Option<jiff::Timestamp>) -> String {
    cell(time.map(|time| format!("{time:.0}")))
}

pub fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

pub fn cell(value: Option<impl ToString>) -> String {
    or_dash(value.map(|value| value.to_string()).unwrap_or_default())
}

pub fn headed_table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    table([heading.map(String::from)].into_iter().chain(rows))
}

/// Rows like `Size:  1 GiB`.
pub fn labelled<const N: usize>(rows: [(&str, String); N]) -> String {
    table(
        rows.map(|(label, value)| {
            [format!("{label}:"), if value.is_empty() { "none".into() } else { value }]
        }),
    )
}

/// Aligned columns.
pub fn table(rows: impl IntoIterator<Item: IntoIterator<Item = String>>) -> String {
    let rows = Vec::from_iter(
        rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(|cell| printable(&cell)))),
    );
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max()
    };
    let widths = Vec::from_iter((0..).map_while(width));
    let line = |row: &Vec<String>| {
        let cells: String = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}  ", width = width.min(200)))
            .collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// One line, in which names from Ceph stay text.
pub fn line(text: impl AsRef<str>) -> String {
    format!("{}\n", printable(text.as_ref()))
}

/// Takes the number done and the total. It draws only on a terminal, and goes when it is dropped.
pub fn progress_bar(title: &str) -> impl Fn(usize, usize) + use<> {
    let bar = new_bar(title, "{pos}/{len}");
    bar.tick();
    move |done, total| advance(&bar, done as u64, total as u64)
}

/// Likewise, for units that mean nothing to people. It appears at the first report.
pub fn percent_bar(title: &str) -> impl Fn(u64, u64) + use<> {
    let bar = new_bar(title, "{percent}%");
    move |done, total| advance(&bar, done, total)
}

fn new_bar(title: &str, figure: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{title} {{wide_bar}} {figure}"));
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear)
}

fn advance(bar: &ProgressBar, done: u64, total: u64) {
    bar.update(|state| {
        state.set_len(total);
        state.set_pos(done);
    });
}

/// Like `[###-------]  25%`. Anything above nothing has a mark.
pub fn share_bar(part: u64, whole: u64) -> String {
    let share = |of: u128| (u128::from(part.min(whole)) * of).div_ceil(u128::from(whole.max(1)));
    let marks = String::from_iter((0..10).map(|place| if place < share(10) { '#' } else { '-' }));
    format!("[{marks}] {:>3}%", share(100))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_share_is_rounded_up_and_never_above_the_whole() {
        for (part, whole, expected) in [
            (0, 0, "[----------]   0%"),
            (1, 1000, "[#---------]   1%"),
            (250, 1000, "[###-------]  25%"),
            (u64::MAX, 1000, "[##########] 100%"),
        ] {
            assert_eq!(super::share_bar(part, whole), expected);
        }
    }
}
