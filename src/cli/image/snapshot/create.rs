use clap::Args;
use serde::Serialize;

use crate::cli::error::{CommandError, Exit};
use crate::cli::frame::{Command, Format, Report};
use crate::cli::image::session::Reply;
use crate::cli::image::subject::SnapshotOrClaim;
use crate::cli::image::views::{SnapshotView, human};
use crate::cli::output::line;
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

impl Command for Flags {
    type Report = Reply<SnapshotReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let (session, name) = self.subject.open().await?;
        let request = v1::CreateSnapshotRequest {
            snapshot: Some((&name).into()),
            cluster: session.cluster.clone(),
            expected_id: session.expected_id(self.expected_id),
        };
        let v1::CreateSnapshotResponse { snapshot, created, image_id } =
            session.call(Client::create_snapshot, request).await?;
        let snapshot = snapshot.unwrap_or_default();
        let now = jiff::Timestamp::now().as_second();
        let is_recent =
            snapshot.create_time.is_some_and(|taken| taken.seconds.abs_diff(now) <= REPEAT_SECONDS);
        let report =
            SnapshotReport { label: session.label(name), snapshot: snapshot.into(), created, image_id };
        if !created && !is_recent && !self.exist_ok {
            let message = format!(
                "no snapshot was taken: {} is from {}, and a rollback to it would go back to then; choose another \
         name, delete that one, or add --exist-ok",
                report.label,
                report.taken()
            );
            return Err(Exit::Exists.because(message).with_reason("SNAPSHOT_EXISTS"));
        }
        Ok(session.reply(report))
    }
}

#[derive(Serialize)]
pub struct SnapshotReport {
    #[serde(skip)]
    label: String,
    snapshot: SnapshotView,
    created: bool,
    image_id: String,
}

impl SnapshotReport {
    fn taken(&self) -> &str {
        self.snapshot.create_time.as_deref().unwrap_or("an unknown time")
    }
}

impl Report for SnapshotReport {
    fn text(&self) -> String {
        let label = &self.label;
        line(if self.created {
            format!("Created snapshot {label}, {}", human(self.snapshot.size_bytes))
        } else {
            format!("No new snapshot was taken: {label} is already there, from {}", self.taken())
        })
    }
}
