//! The `cleanup` command.

use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::views::{UncheckedView, section, unchecked_section};
use crate::cli::connect::{Access, ClusterFlags, survey};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::{CsiInstanceFlag, duration};
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{as_text, cell, headed_table, line};
use crate::cli::signals::interruptibly;
use crate::commands::by_cause::Affected;
use crate::commands::cleanup::{self, CleanupError, Waste, WasteKind, WasteName, WasteState};
use crate::model::size::rounded;

pub const USUAL_MIN_AGE: &str = "1d";
/// For a PV to go.
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Flags {
    /// What to move to the trash, or a held volume to hand to ceph-csi's delete [default: only what has expired]
    #[arg(value_name = "POOL/[NAMESPACE/]IMAGE | pv/NAME")]
    names: Vec<WasteName>,
    /// Leave what is younger, unless it is held
    #[arg(long, value_name = "TIME", default_value = USUAL_MIN_AGE, value_parser = min_age)]
    min_age: SignedDuration,
    /// Without it, nothing changes
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    instance: CsiInstanceFlag,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub fn min_age(text: &str) -> Result<SignedDuration, String> {
    Ok(duration(text)?.try_into().unwrap_or(SignedDuration::MAX))
}

impl Command for Flags {
    type Report = CleanupOutput;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let context = Arc::new(self.cluster.connect(Access::unless(!self.apply), None).await?);
        let images = self
            .names
            .iter()
            .filter_map(|name| if let WasteName::Image(image) = name { Some(image.clone()) } else { None });
        let survey = survey(&context, &self.instance, images.collect()).await;
        let mut report = cleanup::report(&context, &survey, self.min_age).await?;
        let is_named = !self.names.is_empty();
        if is_named {
            report.select(&self.names)?;
        }
        if self.apply {
            interruptibly(TIMEOUT, async |patience| {
                report.apply(&context, patience, &self.instance.csi_instance, is_named).await
            })
            .await?;
        }
        Ok(CleanupOutput {
            items: report.waste.into_iter().map(Into::into).collect(),
            unchecked: report.unchecked.into_iter().map(Into::into).collect(),
            applied: self.apply,
            is_named,
        })
    }

    fn log_level(&self) -> tracing::Level {
        // What goes wrong is in the report.
        tracing::Level::ERROR
    }
}

impl From<CleanupError> for CommandError {
    fn from(error: CleanupError) -> Self {
        let exit = match &error {
            CleanupError::NoWaste(_) | CleanupError::Ambiguous(_) => Exit::Refused,
            CleanupError::Unchecked(..) => Exit::Unchecked,
        };
        exit.because(error)
    }
}

#[derive(Serialize)]
pub struct CleanupOutput {
    items: Vec<WasteView>,
    unchecked: Vec<UncheckedView>,
    applied: bool,
    #[serde(skip)]
    is_named: bool,
}

#[derive(Serialize)]
struct WasteView {
    #[serde(serialize_with = "as_text")]
    kind: WasteKind,
    name: String,
    id: Option<String>,
    allocated_bytes: Option<u64>,
    since: Option<Timestamp>,
    claim: Option<String>,
    owner: Option<String>,
    cluster: Option<String>,
    #[serde(serialize_with = "as_text")]
    state: WasteState,
    note: Option<String>,
}

impl From<Waste> for WasteView {
    fn from(
        Waste { kind, name, id, allocated, since, claim, owner, cluster, state, note, .. }: Waste,
    ) -> Self {
        Self { kind, name, id, allocated_bytes: allocated, since, claim, owner, cluster, state, note }
    }
}

impl WasteView {
    fn row(&self) -> [String; 8] {
        let age = self.since.map(|since| match Timestamp::now().duration_since(since).as_mins().max(0) {
            minutes @ ..120 => format!("{minutes}m"),
            minutes @ ..2880 => format!("{}h", minutes / 60),
            minutes => format!("{}d", minutes / 1440),
        });
        let [claim, owner, cluster] =
            [&self.claim, &self.owner, &self.cluster].map(|name| cell(name.as_ref()));
        [
            self.name.clone(),
            self.kind.to_string(),
            cell(self.allocated_bytes.map(rounded)),
            cell(age),
            claim,
            owner,
            cluster,
            self.state.to_string(),
        ]
    }

    /// For a run with `--apply`.
    fn is_left(&self, is_named: bool) -> bool {
        let was_asked_for = is_named
            && self.kind != WasteKind::Trash
            && matches!(self.state, WasteState::Kept | WasteState::Removable);
        was_asked_for || matches!(self.state, WasteState::Failed | WasteState::Due)
    }
}

impl Report for CleanupOutput {
    fn text(&self) -> String {
        let Self { items, unchecked, .. } = self;
        let heading = ["NAME", "KIND", "ALLOCATED", "AGE", "FORMER CLAIM", "OWNER", "CLUSTER", "STATE"];
        let mut sections = vec![if items.is_empty() {
            line("Nothing was found to clean up.")
        } else {
            headed_table(heading, items.iter().map(WasteView::row))
        }];
        sections.extend(section(
            "notes",
            items.iter().filter_map(|item| Some(Affected::new(&item.name, item.note.as_ref()?))),
        ));
        sections.extend(unchecked_section(unchecked));
        let has = |state| items.iter().any(|item| item.state == state);
        let advice = [
            (
                has(WasteState::Removable),
                "Another Kubernetes cluster may own what is removable, and after a loss of etcd `recover` is what you want.",
            ),
            (
                has(WasteState::Removable),
                "`cleanup NAME... --apply` moves images to the trash for 7 days, and ends holds for good.",
            ),
            (has(WasteState::Due), "`cleanup --apply` removes what is due."),
        ];
        let advice =
            String::from_iter(advice.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| line(text)));
        sections.extend((!advice.is_empty()).then_some(advice));
        sections.join("\n")
    }

    fn exit(&self) -> Exit {
        if self.applied && self.items.iter().any(|item| item.is_left(self.is_named)) {
            Exit::Refused
        } else {
            Exit::of_checks(false, !self.unchecked.is_empty())
        }
    }
}
