use clap::Args;
use serde::Serialize;

use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::image::session::Reply;
use crate::cli::image::subject::ImageOrClaim;
use crate::cli::image::views::{SnapshotView, human};
use crate::cli::output::{cell, headed_table, line, or_dash};
use crate::client::Client;
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    subject: ImageOrClaim,
}

impl Command for Flags {
    type Report = Reply<SnapshotListReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let (session, name) = self.subject.open().await?;
        let request =
            v1::ListSnapshotsRequest { image: Some((&name).into()), cluster: session.cluster.clone() };
        let v1::ListSnapshotsResponse { snapshots, image_id } =
            session.call(Client::list_snapshots, request).await?;
        let snapshots = snapshots.into_iter().map(Into::into).collect();
        Ok(session.reply(SnapshotListReport { label: session.label(name), snapshots, image_id }))
    }
}

#[derive(Serialize)]
pub struct SnapshotListReport {
    #[serde(skip)]
    label: String,
    snapshots: Vec<SnapshotView>,
    image_id: String,
}

impl Report for SnapshotListReport {
    fn text(&self) -> String {
        if self.snapshots.is_empty() {
            return line(format!("{} has no snapshots", self.label));
        }
        headed_table(["NAME", "ID", "SIZE", "CREATED", "STATE"], self.snapshots.iter().map(row))
    }
}

fn row(snapshot: &SnapshotView) -> [String; 5] {
    let states = [
        snapshot.protected.then(|| "protected".into()),
        snapshot.rollback_unfinished.then(|| "rollback-unfinished".into()),
        snapshot.safety.then(|| {
            snapshot.expire_time.as_ref().map_or("safety".into(), |end| format!("safety until {end}"))
        }),
    ];
    [
        snapshot.name.clone(),
        snapshot.id.to_string(),
        human(snapshot.size_bytes),
        cell(snapshot.create_time.as_ref()),
        or_dash(Vec::from_iter(states.into_iter().flatten()).join(",")),
    ]
}
