//! The `volumes` command.

use clap::Args;
use serde::Serialize;

use super::fullness::FullnessFlags;
use super::views::{UncheckedView, VolumeView, section, unchecked_section};
use crate::cli::connect::{Access, ClusterFlags, SelectionFlags};
use crate::cli::error::{CommandError, Exit};
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{cell, line, or_dash, progress_bar, share_bar, table};
use crate::commands::by_cause::Affected;
use crate::commands::volumes::{self, Inventory};
use crate::images::{Depth, Usage};
use crate::kubernetes::summary::VolumeSummary;
use crate::model::size::{human, rounded};

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    selection: SelectionFlags,
    /// Also show how much of each image is allocated, and how full each mounted file system is
    #[arg(long)]
    usage: bool,
    #[command(flatten)]
    fullness: FullnessFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Command for Flags {
    type Report = VolumesOutput;

    async fn run(self, format: Format) -> Result<Self::Report, CommandError> {
        let progress = progress_bar("Reading volumes");
        let context = self.cluster.connect(Access::Read, None).await?;
        let selection = self.selection.selection(&context.reader);
        let depth = if format == Format::Text { Depth::Size } else { Depth::Details };
        let Inventory { mut entries, unchecked } =
            volumes::run(&context, &selection, depth, self.usage, progress).await?;
        let note = if self.usage {
            self.fullness.fill_in(&context, selection.namespace.as_deref(), &mut entries).await?
        } else {
            None
        };
        let row = |entry: VolumeSummary| {
            let allocation = Allocation {
                allocated_bytes: entry.usage.map(|usage| usage.allocated),
                allocated_without_snapshots_bytes: entry.usage.map(|usage| usage.allocated_without_snapshots),
                file_system_used_bytes: entry.fullness.map(|it| it.used),
                file_system_available_bytes: entry.fullness.map(|it| it.available),
                trimmable_bytes: entry.trimmable(),
            };
            VolumeRow {
                kind: entry.kind,
                usage: entry.usage,
                allocation: self.usage.then_some(allocation),
                volume: entry.into(),
            }
        };
        Ok(VolumesOutput {
            namespace: selection.namespace,
            is_wide: format == Format::Wide,
            with_usage: self.usage,
            volumes: entries.into_iter().map(row).collect(),
            unchecked: unchecked.into_iter().map(Into::into).collect(),
            note,
        })
    }

    fn log_level(&self) -> tracing::Level {
        // What goes wrong is in the report.
        tracing::Level::ERROR
    }
}

#[derive(Serialize)]
pub struct VolumesOutput {
    #[serde(skip)]
    namespace: Option<String>,
    #[serde(skip)]
    is_wide: bool,
    #[serde(skip)]
    with_usage: bool,
    volumes: Vec<VolumeRow>,
    unchecked: Vec<UncheckedView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

#[derive(Serialize)]
struct VolumeRow {
    kind: Option<&'static str>,
    #[serde(flatten)]
    volume: VolumeView,
    #[serde(skip)]
    usage: Option<Usage>,
    /// Only with `--usage`.
    #[serde(flatten)]
    allocation: Option<Allocation>,
}

#[derive(Serialize)]
struct Allocation {
    allocated_bytes: Option<u64>,
    allocated_without_snapshots_bytes: Option<u64>,
    file_system_used_bytes: Option<u64>,
    file_system_available_bytes: Option<u64>,
    trimmable_bytes: Option<u64>,
}

impl Allocation {
    /// As `df` counts it.
    fn fullness(&self) -> Option<String> {
        let used = self.file_system_used_bytes?;
        Some(share_bar(used, used.saturating_add(self.file_system_available_bytes?)))
    }
}

impl Report for VolumesOutput {
    fn text(&self) -> String {
        let mut sections = vec![match &self.namespace {
            _ if !self.volumes.is_empty() => self.rows(),
            Some(namespace) => format!("No RBD volumes in namespace {namespace}; -A selects all.\n"),
            None => "No RBD volumes.\n".into(),
        }];
        let conditions = Vec::from_iter(self.volumes.iter().flat_map(|VolumeRow { volume, .. }| {
            let name = cell(volume.claim.as_ref().or(volume.volume.as_ref()));
            volume.conditions.iter().flatten().map(move |condition| Affected::new(&name, &condition.message))
        }));
        sections.extend(section("unfinished", conditions));
        let trimmable = self.volumes.iter().filter_map(|VolumeRow { volume, allocation, .. }| {
            let bytes = rounded(allocation.as_ref()?.trimmable_bytes?);
            Some(Affected::new(
                volume.claim.as_ref()?,
                format!("`fstrim` on its file system would free up to {bytes}"),
            ))
        });
        sections.extend(section("trimmable", trimmable));
        sections.extend(self.note.iter().map(line));
        sections.extend(unchecked_section(&self.unchecked));
        sections.join("\n")
    }

    fn exit(&self) -> Exit {
        if self.unchecked.is_empty() { Exit::Success } else { Exit::Unchecked }
    }
}

type Column = (&'static str, fn(&VolumeRow) -> String);

impl VolumesOutput {
    fn rows(&self) -> String {
        let mut columns: Vec<Column> = vec![
            ("CLAIM", |row| cell(row.volume.claim.as_ref())),
            ("WORKLOAD", |row| or_dash(row.volume.workloads.join(","))),
            ("KIND", |row| cell(row.kind)),
            ("CLASS", |row| cell(row.volume.class.as_ref())),
            ("REQUESTED", |row| cell(row.volume.requested_bytes.map(human))),
            ("SIZE", |row| cell(row.volume.size_bytes.map(human))),
        ];
        if self.with_usage {
            columns.push(("ALLOCATED", |row| {
                cell(row.usage.map(|usage| rounded(usage.allocated_without_snapshots)))
            }));
            columns.push(("OF ITS SIZE", |row| {
                cell(row.usage.map(|usage| share_bar(usage.allocated_without_snapshots, usage.size)))
            }));
            columns.push(("FILE SYSTEM", |row| cell(row.allocation.as_ref().and_then(Allocation::fullness))));
        }
        columns.push(("STATE", |row| cell(row.volume.state.as_ref())));
        columns.push(("IMAGE", |row| cell(row.volume.image.as_ref())));
        if self.is_wide {
            columns.push(("PV", |row| cell(row.volume.volume.as_ref())));
            columns
                .push(("MAPPED ON", |row| cell(row.volume.mapped_on.as_ref().map(|names| names.join(",")))));
            columns
                .push(("SNAPSHOTS", |row| cell(row.volume.snapshots.as_ref().map(|names| names.join(",")))));
        }
        let heading = Vec::from_iter(columns.iter().map(|(heading, _)| heading.to_string()));
        let rows = self.volumes.iter().map(|row| Vec::from_iter(columns.iter().map(|(_, show)| show(row))));
        table([heading].into_iter().chain(rows))
    }
}
