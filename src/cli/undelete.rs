//! The `undelete` command.

use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};

use super::cluster::{ClusterFlags, SelectionFlags};
use super::flags::{OutputFormat, at_least_a_second, object_name};
use super::output::{Printout, or_dash, table};
use super::{CommandError, Exit};
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::undelete::{
    self, Labels, Restorable, UndeleteError, UndeleteOptions, Undeleted, Whereabouts,
};
use crate::kubernetes::volumes::NamedObject;
use crate::model::ImageId;
use crate::model::size::human;
use crate::telemetry::logs;

#[derive(Args)]
pub struct UndeleteFlags {
    #[arg(value_name = "pvc/NAME", required_unless_present = "list", conflicts_with_all = ["all_namespaces", "selector"])]
    target: Option<NamedObject>,
    /// Show what can be brought back, and until when
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    selection: SelectionFlags,
    /// The image in --list, if the name was deleted more than once
    #[arg(long, conflicts_with = "list")]
    id: Option<ImageId>,
    /// Give the claim another name
    #[arg(long = "as", value_name = "NAME", value_parser = object_name, conflicts_with = "list")]
    new_name: Option<String>,
    /// How long to wait for the claim to be Bound
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = at_least_a_second)]
    timeout: Duration,
    #[arg(long, short, env = "RBD_SIDECAR_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn run(flags: UndeleteFlags) -> Result<Exit, CommandError> {
    logs::init(tracing::Level::WARN, logs::Format::Text);
    let name = match flags.target {
        Some(NamedObject::Claim(name)) => Some(name),
        Some(_) => return Err(Exit::BadInput.because("name a claim, as pvc/NAME")),
        None => None,
    };
    let context = flags.cluster.connect(!flags.list, None).await?;
    let selection = flags.selection.selection(&context.reader);
    match (name, &selection.namespace) {
        (Some(name), Some(namespace)) if !flags.list => {
            let (claim, id) = (NamespacedName::new(namespace, &name), flags.id.map(|id| id.to_string()));
            let options = UndeleteOptions { claim, id, new_name: flags.new_name, timeout: flags.timeout };
            undeleted(undelete::run(&context, options).await.map_err(explain)?).print(flags.output)?;
            Ok(Exit::Success)
        }
        (name, _) => {
            let labels = selection
                .labels
                .as_deref()
                .map_or(Ok(Labels::default()), str::parse)
                .map_err(|error| Exit::BadInput.because(error))?;
            let found = undelete::list(&context, selection.namespace.as_deref(), name.as_deref(), &labels)
                .await
                .map_err(|error| explain(error.into()))?;
            listing(&found).print(flags.output)?;
            Ok(if found.iter().all(|candidate| candidate.image.is_ok()) {
                Exit::Success
            } else {
                Exit::Unchecked
            })
        }
    }
}

fn explain(error: UndeleteError) -> CommandError {
    use UndeleteError::*;
    let exit = match &error {
        Api(error) => Exit::of_api(error),
        NoRecord { .. } | Purged(_) => Exit::NotFound,
        Volume(error) if error.is_missing_image() => Exit::NotFound,
        Volume(error) | Unmountable(error) if error.is_bad_secret() => Exit::NotAllowed,
        Volume(error) | Unmountable(error) => Exit::of_volume(error),
        BackUnderAnotherName(..) | ClaimNameTaken(_) | VolumeNameTaken(_) => Exit::Exists,
        Ambiguous(..) | NotTheLatest(..) | OldVolume(_) | Shared(_) | CreateRefused(_) => Exit::Refused,
        NotBound(_) => Exit::Unavailable,
    };
    exit.because(error)
}

fn undeleted(Undeleted { claim, volume, image, notes }: Undeleted) -> Printout {
    let lines = [format!("Claim {claim} is back, with volume {volume} and image {image}")]
        .into_iter()
        .chain(notes.clone());
    Printout {
        text: table(lines.map(|line| [line])),
        json: json!({"claim": claim.to_string(), "volume": volume, "image": image, "notes": notes}),
    }
}

fn listing(found: &[Restorable]) -> Printout {
    let (mut rows, mut entries) =
        (vec![["CLAIM", "SIZE", "ID", "DELETED", "UNTIL", "STATE"].map(String::from)], Vec::new());
    for candidate in found {
        let (claim, volume) = (candidate.claim.to_string(), &candidate.volume);
        let (state, times, why) = match &candidate.image {
            Err(error) => ("unchecked", None, Some(error.to_string())),
            Ok(_) if candidate.is_unfinished() => ("unfinished", None, None),
            Ok((_, Whereabouts::InTrash { deleted, expires })) => {
                ("in-trash", Some([deleted, expires].map(ToString::to_string)), None)
            }
            Ok(_) => ("in-pool", None, None),
        };
        let [deleted, until] = times.map_or([None, None], |times| times.map(Some));
        entries.push(json!({
            "claim": claim, "volume": &*volume.name, "image": volume.image_path(), "id": candidate.id(), "size_bytes": volume.capacity,
            "delete_time": deleted, "expire_time": until, "state": state, "why": why,
        }));
        let [deleted, until] = [deleted, until].map(|time| or_dash(time.unwrap_or_default()));
        let state = why.map_or(state.into(), |why| format!("{state}: {why}"));
        rows.push([claim, human(volume.capacity), candidate.id().into(), deleted, until, state]);
    }
    let text = if found.is_empty() {
        "No deleted claim can be brought back here; -A selects all namespaces.\n".into()
    } else {
        table(rows)
    };
    Printout { text, json: json!({"claims": Value::from(entries)}) }
}
