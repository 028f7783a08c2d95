use clap::Args;
use serde_json::json;

use super::subject::SnapshotOrClaim;
use super::views::{human, image_json};
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
use crate::client::Client;
use crate::model::ImageId;
use crate::v1;

#[derive(Args)]
pub struct Flags {
    /// Give the image the snapshot's size too [default: it never gets smaller]
    #[arg(long)]
    restore_size: bool,
    /// Do that even if a claim is bound to it, whose PV is then larger than the image
    #[arg(long, requires = "restore_size")]
    allow_bound: bool,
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
    if flags.restore_size && flags.subject.is_claim() && !flags.allow_bound {
        let message = "--restore-size can leave the claim's PV larger than its image; leave it out, or add --allow-bound";
        return Err(Exit::BadInput.because(message));
    }
    let (mut session, name) = flags.subject.open().await?;
    if let Some(claim) = &session.claim {
        claim.check_no_pod_has_its_image().await?;
    }
    session.allow_hours();
    let request = v1::RollbackImageRequest {
        snapshot: Some((&name).into()),
        cluster: session.cluster.clone(),
        expected_id: session.expected_id(flags.expected_id),
        expected_snapshot_id: flags.expected_snapshot_id,
        restore_size: flags.restore_size,
        allow_bound: flags.allow_bound,
    };
    let reply = session.call_with_bar("Rolling back", Client::rollback_image, request).await?;
    let image = reply.image.unwrap_or_default();
    let (before, after) = (human(reply.previous_size_bytes), human(image.size_bytes));
    let size = if before == after {
        format!("it is still {after}")
    } else {
        format!("it is now {after}, and was {before}")
    };
    let text = line(format!("Rolled back to {}; {size}", session.label(name)));
    session.print(Printout {
        text,
        json: json!({"image": image_json(&image), "previous_size_bytes": reply.previous_size_bytes}),
    })
}
