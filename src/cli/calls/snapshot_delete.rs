use clap::Args;
use serde_json::json;

use super::subject::SnapshotOrClaim;
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
use crate::client::Client;
use crate::model::ImageId;
use crate::v1;

#[derive(Args)]
pub struct Flags {
    /// Succeed if the image has no such snapshot
    #[arg(long)]
    allow_missing: bool,
    /// Delete it even if somebody has protected it, or an unfinished rollback needs it
    #[arg(long)]
    force: bool,
    /// Refuse an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    /// Refuse a snapshot with another id
    #[arg(long, value_name = "ID")]
    expected_snapshot_id: Option<i64>,
    #[command(flatten)]
    subject: SnapshotOrClaim,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (session, name) = flags.subject.open().await?;
    let request = v1::DeleteSnapshotRequest {
        snapshot: Some((&name).into()),
        cluster: session.cluster.clone(),
        expected_id: session.expected_id(flags.expected_id),
        expected_snapshot_id: flags.expected_snapshot_id,
        allow_missing: flags.allow_missing,
        force: flags.force,
    };
    let (deleted, name) =
        (session.call(Client::delete_snapshot, request).await?.deleted, session.label(name));
    let text = if deleted { format!("Deleted snapshot {name}") } else { format!("{name} does not exist") };
    session.print(Printout { text: line(text), json: json!({"deleted": deleted}) })
}
