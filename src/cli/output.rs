//! What the commands print. The JSON is a promise to users; its names are those of the proto.

use std::io::{ErrorKind, Write};

use serde_json::{Value, json};

use super::flags::OutputFormat;
use super::{CommandError, Exit};
use crate::model::{ImageRef, size};
use crate::telemetry::text::{printable, printable_json};
use crate::v1;

pub struct Printout {
    pub text: String,
    pub json: Value,
}

impl Printout {
    pub fn print(&self, format: OutputFormat) -> Result<(), CommandError> {
        let mut out = std::io::stdout().lock();
        let written = match format {
            OutputFormat::Text => write!(out, "{}", self.text),
            OutputFormat::Json => writeln!(out, "{}", printable_json(&format!("{:#}", self.json))),
        };
        match written.and_then(|()| out.flush()) {
            // `| head` is no failure.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Exit::Failed.because(format!("cannot print: {error}")))
            }
            _ => Ok(()),
        }
    }
}

pub fn complain(message: &str) {
    let _ = writeln!(std::io::stderr(), "error: {}", printable(message));
}

pub fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

/// Aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  ", width = width.min(200)))
            .collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn created(name: &ImageRef, reply: v1::CreateImageResponse) -> Printout {
    let image = reply.image.unwrap_or_default();
    let size = human(image.size_bytes);
    let text = if reply.created {
        format!("Created {name}, {size}\n")
    } else {
        format!("{name} is already there, {size}\n")
    };
    Printout { text, json: json!({"image": image_json(&image), "created": reply.created}) }
}

pub fn described(name: &ImageRef, reply: v1::GetImageResponse) -> Printout {
    let image = reply.image.unwrap_or_default();
    let watchers =
        image.watchers.iter().map(|watcher| format!("{} (client.{})", watcher.address, watcher.client_id));
    let parent = image.parent.as_ref().map(|parent| {
        let v1::ImageRef { pool, namespace, name } = parent.image.clone().unwrap_or_default();
        format!("{}/{name}@{}", format!("{pool}/{namespace}").trim_end_matches('/'), parent.snapshot)
    });
    let rows = [
        ("Image", name.to_string()),
        ("Id", image.id.clone()),
        ("Size", format!("{} ({} bytes)", human(image.size_bytes), image.size_bytes)),
        ("Format", image.format.to_string()),
        ("Features", image.features.join(", ")),
        ("Object size", human(image.object_size_bytes)),
        ("Data pool", image.data_pool.clone()),
        ("Parent", parent.unwrap_or_default()),
        ("Snapshots", image.snapshot_count.to_string()),
        ("Created", time(image.create_time).unwrap_or_default()),
        ("Watchers", watchers.collect::<Vec<_>>().join(", ")),
    ];
    let text =
        table(rows.map(|(label, value)| {
            [format!("{label}:"), if value.is_empty() { "none".into() } else { value }]
        }));
    Printout { text, json: json!({"image": detailed_json(&image)}) }
}

pub fn resized(name: &ImageRef, reply: v1::ResizeImageResponse) -> Printout {
    let image = reply.image.unwrap_or_default();
    let (before, after) = (human(reply.previous_size_bytes), human(image.size_bytes));
    let text = if before == after {
        format!("{name} is already {after}\n")
    } else {
        format!("Resized {name} from {before} to {after}\n")
    };
    Printout {
        text,
        json: json!({"image": image_json(&image), "previous_size_bytes": reply.previous_size_bytes}),
    }
}

pub fn deleted(name: &ImageRef, reply: v1::DeleteImageResponse) -> Printout {
    let (outcome, text) = match (reply.outcome(), &reply.trash_entry) {
        (v1::DeleteOutcome::AlreadyMissing, _) => ("already_missing", format!("{name} does not exist\n")),
        (_, Some(entry)) => {
            let until = time(entry.expire_time).unwrap_or_default();
            (
                "trashed",
                format!(
                    "Moved {name} to the trash as id {}; `restore` can undo this until {until}\n",
                    entry.id
                ),
            )
        }
        (_, None) => ("removed", format!("Removed {name}\n")),
    };
    Printout {
        text,
        json: json!({"outcome": outcome, "trash_entry": reply.trash_entry.as_ref().map(trash_json)}),
    }
}

pub fn restored(name: &ImageRef, reply: v1::RestoreImageResponse) -> Printout {
    let image = reply.image.unwrap_or_default();
    let text = if reply.restored {
        format!("Restored {name}, {}\n", human(image.size_bytes))
    } else {
        format!("{name} is not in the trash but in place\n")
    };
    Printout { text, json: json!({"image": detailed_json(&image), "restored": reply.restored}) }
}

pub fn images(listing: v1::ListImagesResponse) -> Printout {
    let entries: Vec<_> =
        listing.images.iter().map(|image| json!({"name": image.name, "id": image.id})).collect();
    Printout {
        text: table(listing.images.into_iter().map(|image| [image.name])),
        json: json!({"images": entries}),
    }
}

pub fn trash(listing: v1::ListImagesResponse) -> Printout {
    let rows = listing.trash_entries.iter().map(|entry| {
        let [deleted, expires] =
            [entry.delete_time, entry.expire_time].map(|at| time(at).unwrap_or_default());
        [
            entry.name.clone(),
            entry.id.clone(),
            deleted,
            expires,
            if entry.purgeable { "yes" } else { "no" }.into(),
            entry.claim.clone(),
        ]
    });
    let heading = ["NAME", "ID", "DELETED", "EXPIRES", "PURGEABLE", "CLAIM"].map(String::from);
    let entries: Vec<_> = listing.trash_entries.iter().map(trash_json).collect();
    Printout { text: table([heading].into_iter().chain(rows)), json: json!({"trash_entries": entries}) }
}

fn image_json(image: &v1::Image) -> Value {
    json!({
        "pool": image.pool,
        "namespace": image.namespace,
        "name": image.name,
        "id": image.id,
        "size_bytes": image.size_bytes,
        "features": image.features,
        "format": image.format,
        "object_size_bytes": image.object_size_bytes,
        "data_pool": image.data_pool,
    })
}

fn detailed_json(image: &v1::Image) -> Value {
    let watcher = |watcher: &v1::Watcher| json!({"address": watcher.address, "client_id": watcher.client_id, "cookie": watcher.cookie});
    let mut json = image_json(image);
    json["parent"] = json!(image.parent.as_ref().map(|parent| {
        let v1::ImageRef { pool, namespace, name } = parent.image.clone().unwrap_or_default();
        json!({"image": {"pool": pool, "namespace": namespace, "name": name}, "snapshot": parent.snapshot})
    }));
    json["snapshot_count"] = json!(image.snapshot_count);
    json["create_time"] = json!(time(image.create_time));
    json["watchers"] = image.watchers.iter().map(watcher).collect();
    json
}

fn trash_json(entry: &v1::TrashEntry) -> Value {
    json!({
        "name": entry.name,
        "id": entry.id,
        "delete_time": time(entry.delete_time),
        "expire_time": time(entry.expire_time),
        "purgeable": entry.purgeable,
        "claim": Some(&entry.claim).filter(|claim| !claim.is_empty()),
    })
}

fn human(bytes: i64) -> String {
    size::human(bytes.unsigned_abs())
}

fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    time.map(|time| time.to_string())
}
