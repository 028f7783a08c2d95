//! The `volumes` command.

use clap::Args;
use serde_json::{Value, json};

use super::cluster::{ClusterFlags, SelectionFlags, progress_bar};
use super::flags::OutputFormat;
use super::output::{self, or_dash, table};
use super::{CommandError, Exit};
use crate::kubernetes::inventory::{self, Inventory};
use crate::kubernetes::volumes::VolumeSummary;
use crate::model::size::human;

#[derive(Args)]
pub struct VolumesFlags {
    #[command(flatten)]
    selection: SelectionFlags,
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
    let inventory = inventory::run(&context, &selection, progress)
        .await
        .map_err(|error| Exit::Unavailable.because(error))?;
    let Inventory { entries, unchecked } = &inventory;

    let mut text = match (entries.is_empty(), &selection.namespace) {
        (true, Some(namespace)) => format!("No RBD volumes in namespace {namespace}; -A selects all.\n"),
        (true, None) => "No RBD volumes.\n".into(),
        (false, _) => rows(entries, flags.output == Format::Wide),
    };
    if !unchecked.is_empty() {
        let rows = table(unchecked.iter().map(|(object, why)| [String::new(), object.clone(), why.clone()]));
        text += &format!("\nunchecked ({})\n{rows}", unchecked.len());
    }
    let json = json!({
        "volumes": Value::from_iter(entries.iter().map(|entry| with_fields_of(entry, "kind", json!({})))),
        "unchecked": Value::from_iter(unchecked.iter().map(|(object, why)| json!({"object": object, "why": why}))),
    });
    output::Printout { text, json }.print(if flags.output == Format::Json {
        OutputFormat::Json
    } else {
        OutputFormat::Text
    })?;
    Ok(if unchecked.is_empty() { Exit::Success } else { Exit::Unchecked })
}

fn rows(entries: &[VolumeSummary], is_wide: bool) -> String {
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
        "STATE",
        "IMAGE",
        "PV",
        "MAPPED ON",
        "SNAPSHOTS",
    ];
    let rows = [heading.map(String::from)].into_iter().chain(entries.iter().map(row));
    if is_wide { table(rows) } else { table(rows.map(|[narrow @ .., _, _, _]| narrow)) }
}

/// A finding has a `kind` of its own, so the caller names the volume's.
pub fn with_fields_of(entry: &VolumeSummary, kind_field: &str, mut object: Value) -> Value {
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
    ] {
        object[name] = value;
    }
    object
}
