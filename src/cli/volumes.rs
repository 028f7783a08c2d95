//! The `volumes` command.

use clap::Args;
use serde_json::{Value, json};

use super::cluster::{ClusterFlags, SelectionFlags};
use super::flags::OutputFormat;
use super::output::{self, or_dash, progress_bar, share_bar, table};
use super::{CommandError, Exit};
use crate::images::Depth;
use crate::kubernetes::inventory::{self, Inventory};
use crate::kubernetes::volumes::{ExplainedCondition, VolumeSummary};
use crate::model::size::{human, rounded};

#[derive(Args)]
pub struct VolumesFlags {
    #[command(flatten)]
    selection: SelectionFlags,
    /// Also show how much of each image is allocated; slow for large images without fast-diff
    #[arg(long)]
    usage: bool,
    /// wide adds the PV, where the image is mapped, and its snapshots
    #[arg(long, short, env = "RBD_SIDECAR_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Wide,
    Json,
}

pub async fn run(flags: VolumesFlags) -> Result<Exit, CommandError> {
    let progress = progress_bar("Reading volumes");
    let context = flags.cluster.connect(false, None).await?;
    let selection = flags.selection.selection(&context.reader);
    let depth = if flags.output == Format::Text { Depth::Size } else { Depth::Details };
    let inventory = inventory::run(&context, &selection, depth, flags.usage, progress).await?;
    let Inventory { entries, unchecked } = &inventory;

    let mut text = match (entries.is_empty(), &selection.namespace) {
        (true, Some(namespace)) => format!("No RBD volumes in namespace {namespace}; -A selects all.\n"),
        (true, None) => "No RBD volumes.\n".into(),
        (false, _) => rows(entries, flags.output == Format::Wide, flags.usage),
    };
    let conditions = Vec::from_iter(entries.iter().flat_map(|entry| {
        let name = entry.claim.as_ref().map(ToString::to_string).or(entry.volume.clone()).unwrap_or_default();
        entry
            .conditions
            .iter()
            .flatten()
            .map(move |found| [String::new(), name.clone(), found.message.clone()])
    }));
    if !conditions.is_empty() {
        text += &format!("\nunfinished ({})\n{}", conditions.len(), table(conditions));
    }
    if !unchecked.is_empty() {
        let rows = table(unchecked.iter().map(|(object, why)| [String::new(), object.clone(), why.clone()]));
        text += &format!("\nunchecked ({})\n{rows}", unchecked.len());
    }
    let json = json!({
        "volumes": Value::from_iter(entries.iter().map(|entry| volume_json(entry, flags.usage))),
        "unchecked": Value::from_iter(unchecked.iter().map(|(object, why)| json!({"object": object, "why": why}))),
    });
    output::Printout { text, json }.print(if flags.output == Format::Json {
        OutputFormat::Json
    } else {
        OutputFormat::Text
    })?;
    Ok(if unchecked.is_empty() { Exit::Success } else { Exit::Unchecked })
}

fn volume_json(entry: &VolumeSummary, with_usage: bool) -> Value {
    let mut json = with_fields_of(entry, "kind", json!({}));
    if with_usage {
        json["allocated_bytes"] = json!(entry.usage.map(|usage| usage.allocated));
        json["allocated_without_snapshots_bytes"] =
            json!(entry.usage.map(|usage| usage.allocated_without_snapshots));
    }
    json
}

fn rows(entries: &[VolumeSummary], is_wide: bool, with_usage: bool) -> String {
    fn cell(value: Option<impl ToString>) -> String {
        or_dash(value.map(|value| value.to_string()).unwrap_or_default())
    }
    let list = |names: &Option<Vec<String>>| cell(names.as_ref().map(|names| names.join(",")));
    let row = |entry: &VolumeSummary| {
        [
            cell(entry.claim.as_ref()),
            or_dash(entry.workloads.join(",")),
            cell(entry.kind),
            cell(entry.class.as_ref()),
            cell(entry.requested_bytes.map(human)),
            cell(entry.size_bytes.map(human)),
            cell(entry.usage.map(|usage| rounded(usage.allocated_without_snapshots))),
            cell(entry.usage.map(|usage| share_bar(usage.allocated_without_snapshots, usage.size))),
            cell(entry.state),
            cell(entry.image.as_ref()),
            cell(entry.volume.as_ref()),
            list(&entry.mapped_on),
            list(&entry.snapshots),
        ]
    };
    let heading = [
        "CLAIM",
        "WORKLOAD",
        "KIND",
        "CLASS",
        "REQUESTED",
        "SIZE",
        "ALLOCATED",
        "OF ITS SIZE",
        "STATE",
        "IMAGE",
        "PV",
        "MAPPED ON",
        "SNAPSHOTS",
    ];
    let rows = [heading.map(String::from)].into_iter().chain(entries.iter().map(row));
    let is_shown = |heading: &&str| match *heading {
        "ALLOCATED" | "OF ITS SIZE" => with_usage,
        "PV" | "MAPPED ON" | "SNAPSHOTS" => is_wide,
        _ => true,
    };
    table(
        rows.map(|row| {
            heading.iter().zip(row).filter(|(heading, _)| is_shown(heading)).map(|(_, cell)| cell)
        }),
    )
}

/// A finding has a `kind` of its own, so the caller names the volume's.
pub fn with_fields_of(entry: &VolumeSummary, kind_field: &str, mut object: Value) -> Value {
    let condition = |found: &ExplainedCondition| json!({"kind": found.condition.kind(), "start_time": found.condition.since, "message": found.message});
    for (name, value) in [
        ("claim", json!(entry.claim.as_ref().map(ToString::to_string))),
        ("workloads", json!(entry.workloads)),
        (kind_field, json!(entry.kind)),
        ("class", json!(entry.class)),
        ("image", json!(entry.image)),
        ("requested_bytes", json!(entry.requested_bytes)),
        ("size_bytes", json!(entry.size_bytes)),
        ("state", json!(entry.state.map(|state| state.to_string()))),
        ("volume", json!(entry.volume)),
        ("mapped_on", json!(entry.mapped_on)),
        ("snapshots", json!(entry.snapshots)),
        ("conditions", json!(entry.conditions.as_ref().map(|all| Vec::from_iter(all.iter().map(condition))))),
    ] {
        object[name] = value;
    }
    object
}
