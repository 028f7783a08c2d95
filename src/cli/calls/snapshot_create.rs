use clap::Args;
use serde_json::json;

use super::subject::SnapshotOrClaim;
use super::views::{human, snapshot_json, time};
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
use crate::client::Client;
use crate::model::ImageId;
use crate::v1;

/// A younger snapshot of the name is taken for an earlier attempt of the same command.
const REPEAT_SECONDS: u64 = 600;

#[derive(Args)]
pub struct Flags {
    /// Succeed if a snapshot has the name, however old it is
    #[arg(long)]
    exist_ok: bool,
    /// Refuse an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    #[command(flatten)]
    subject: SnapshotOrClaim,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (session, name) = flags.subject.open().await?;
    let request = v1::CreateSnapshotRequest {
        snapshot: Some((&name).into()),
        cluster: session.cluster.clone(),
        expected_id: session.expected_id(flags.expected_id),
    };
    let reply = session.call(Client::create_snapshot, request).await?;
    let (name, snapshot) = (session.label(name), reply.snapshot.unwrap_or_default());
    let now = jiff::Timestamp::now().as_second();
    let is_recent = snapshot.create_time.is_some_and(|taken| taken.seconds.abs_diff(now) <= REPEAT_SECONDS);
    let taken = time(snapshot.create_time).unwrap_or_else(|| "an unknown time".into());
    if !reply.created && !is_recent && !flags.exist_ok {
        let message = format!(
            "no snapshot was taken: {name} is from {taken}, and a rollback to it would go back to then; choose another \
             name, delete that one, or add --exist-ok"
        );
        return Err(Exit::Exists.because(message).with_reason("SNAPSHOT_EXISTS"));
    }
    let text = if reply.created {
        format!("Created snapshot {name}, {}", human(snapshot.size_bytes))
    } else {
        format!("No new snapshot was taken: {name} is already there, from {taken}")
    };
    let json =
        json!({"snapshot": snapshot_json(&snapshot), "created": reply.created, "image_id": reply.image_id});
    session.print(Printout { text: line(text), json })
}
