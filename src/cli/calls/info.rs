use clap::Args;
use serde_json::json;

use super::subject::ImageOrClaim;
use super::views::{detailed_json, human, time};
use crate::cli::output::{Printout, table};
use crate::cli::{CommandError, Exit};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    subject: ImageOrClaim,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (mut session, name) = flags.subject.open().await?;
    let image = match session.checked_image.take() {
        Some(image) => image,
        None => session.describe(&name).await?,
    };
    session.print(describe(session.label(name), &image))
}

fn describe(name: String, image: &v1::Image) -> Printout {
    let watchers =
        image.watchers.iter().map(|watcher| format!("{} (client.{})", watcher.address, watcher.client_id));
    let parent = image.parent.as_ref().map(|parent| {
        let v1::ImageRef { pool, namespace, name } = parent.image.clone().unwrap_or_default();
        format!("{}/{name}@{}", format!("{pool}/{namespace}").trim_end_matches('/'), parent.snapshot)
    });
    let mut conditions = Vec::from_iter(image.conditions.iter().map(|condition| &*condition.message));
    conditions.extend((!image.conditions_checked).then_some("unknown, since the sidecar is too old"));
    let rows = [
        ("Image", name),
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
        ("Unfinished", conditions.join(". Also, ")),
    ];
    let text =
        table(rows.map(|(label, value)| {
            [format!("{label}:"), if value.is_empty() { "none".into() } else { value }]
        }));
    Printout { text, json: json!({"image": detailed_json(image)}) }
}
