use clap::Args;
use serde::Serialize;

use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::image::session::Reply;
use crate::cli::image::subject::SnapshotOrClaim;
use crate::cli::output::line;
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

impl Command for Flags {
    type Report = Reply<SnapshotDeleteReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let (session, name) = self.subject.open().await?;
        let request = v1::DeleteSnapshotRequest {
            snapshot: Some((&name).into()),
            cluster: session.cluster.clone(),
            expected_id: session.expected_id(self.expected_id),
            expected_snapshot_id: self.expected_snapshot_id,
            allow_missing: self.allow_missing,
            force: self.force,
        };
        let deleted = session.call(Client::delete_snapshot, request).await?.deleted;
        Ok(session.reply(SnapshotDeleteReport { label: session.label(name), deleted }))
    }
}

#[derive(Serialize)]
pub struct SnapshotDeleteReport {
    #[serde(skip)]
    label: String,
    deleted: bool,
}

impl Report for SnapshotDeleteReport {
    fn text(&self) -> String {
        let label = &self.label;
        line(if self.deleted {
            format!("Deleted snapshot {label}")
        } else {
            format!("{label} does not exist")
        })
    }
}
