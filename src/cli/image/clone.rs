use clap::Args;
use serde::Serialize;

use super::call_flags::CallFlags;
use super::session::{Reply, Session, or_empty};
use super::subject::SNAPSHOT;
use super::views::human;
use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::line;
use crate::client::Client;
use crate::model::{ImageId, ImageRef, PoolName, SnapshotRef};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = SNAPSHOT)]
    snapshot: SnapshotRef,
    #[arg(value_name = "POOL/[NAMESPACE/]NEW-IMAGE")]
    image: ImageRef,
    /// Copy all data, so that the clone no longer needs the snapshot; also for a clone that is already there
    #[arg(long)]
    flatten: bool,
    /// Keep the clone's data in another pool, such as an erasure-coded one
    #[arg(long, value_name = "POOL")]
    data_pool: Option<PoolName>,
    /// Refuse a snapshot of an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    /// Refuse a snapshot with another id
    #[arg(long, value_name = "ID")]
    expected_snapshot_id: Option<i64>,
    #[command(flatten)]
    options: CallFlags,
}

impl Command for Flags {
    type Report = Reply<CloneReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let mut session = Session::open(self.options).await?;
        if self.flatten {
            session.allow_hours();
        }
        let request = v1::CloneImageRequest {
            snapshot: Some((&self.snapshot).into()),
            image: Some((&self.image).into()),
            cluster: session.cluster.clone(),
            expected_id: or_empty(self.expected_id),
            expected_snapshot_id: self.expected_snapshot_id,
            flatten: self.flatten,
            data_pool: or_empty(self.data_pool),
        };
        let v1::CloneImageResponse { id, size_bytes, created, flattened } =
            session.call_with_bar("Copying", Client::clone_image, request).await?;
        Ok(session.reply(CloneReport {
            snapshot: self.snapshot,
            name: self.image,
            id,
            size_bytes,
            created,
            flattened,
        }))
    }
}

#[derive(Serialize)]
pub struct CloneReport {
    #[serde(skip)]
    snapshot: SnapshotRef,
    #[serde(skip)]
    name: ImageRef,
    id: String,
    size_bytes: i64,
    created: bool,
    flattened: bool,
}

impl Report for CloneReport {
    fn text(&self) -> String {
        let Self { snapshot, name, .. } = self;
        let news = if self.created {
            format!("Cloned {snapshot} to {name}")
        } else {
            format!("{name} is already a clone of {snapshot}")
        };
        let tie =
            if self.flattened { "it no longer needs the snapshot" } else { "it shares the snapshot's data" };
        line(format!("{news}, {}; {tie}", human(self.size_bytes)))
    }
}
