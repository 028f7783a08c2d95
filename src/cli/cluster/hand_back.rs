//! The `hand-back` command.

use clap::Args;
use serde::Serialize;

use super::views::section;
use crate::cli::connect::{Access, ClusterFlags};
use crate::cli::error::{CommandError, Exit};
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{cell, headed_table, line};
use crate::commands::by_cause::Affected;
use crate::commands::hand_back::{self, HeldVolume};

#[derive(Args)]
pub struct Flags {
    /// Also those whose claims are deleted. ceph-csi then destroys their data at once
    #[arg(long)]
    delete_waiting: bool,
    /// Show what would be handed back, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Command for Flags {
    type Report = HandBackOutput;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let context = self.cluster.connect(Access::unless(self.dry_run), None).await?;
        let view = |HeldVolume { volume, is_waiting, outcome }| {
            let (outcome, failure) = match outcome {
                None => ("still-held", None),
                Some(Ok(())) => (if self.dry_run { "ready" } else { "handed-back" }, None),
                Some(Err(error)) => ("failed", Some(CommandError::from(error))),
            };
            HeldView {
                volume: volume.name.to_string(),
                claim: volume.claim.map(|claim| claim.to_string()),
                waiting: is_waiting,
                outcome,
                exit: failure.as_ref().map_or(Exit::Success, |failure| failure.exit),
                why: failure.map(|failure| failure.message),
            }
        };
        Ok(HandBackOutput {
            volumes: hand_back::run(&context, self.delete_waiting).await.into_iter().map(view).collect(),
        })
    }
}

#[derive(Serialize)]
pub struct HandBackOutput {
    volumes: Vec<HeldView>,
}

#[derive(Serialize)]
struct HeldView {
    volume: String,
    claim: Option<String>,
    waiting: bool,
    outcome: &'static str,
    why: Option<String>,
    #[serde(skip)]
    exit: Exit,
}

impl Report for HandBackOutput {
    fn text(&self) -> String {
        if self.volumes.is_empty() {
            return line("No volume is held.");
        }
        let row = |view: &HeldView| {
            [
                cell(view.claim.as_ref()),
                view.volume.clone(),
                if view.waiting { "deleted" } else { "in use" }.into(),
                view.outcome.into(),
            ]
        };
        let mut sections =
            vec![headed_table(["CLAIM", "PV", "THE CLAIM IS", "OUTCOME"], self.volumes.iter().map(row))];
        sections.extend(section(
            "failed",
            self.volumes.iter().filter_map(|view| Some(Affected::new(&view.volume, view.why.as_ref()?))),
        ));
        if self.volumes.iter().any(|view| view.outcome == "still-held") {
            sections.push(line("`undelete` can bring back those that are still held. --delete-waiting has ceph-csi destroy them."));
        }
        sections.push(line("A sidecar that still runs with --hold-deletes takes the bound volumes again."));
        sections.join("\n")
    }

    fn exit(&self) -> Exit {
        Exit::first_failure(self.volumes.iter().map(|view| view.exit))
    }
}
