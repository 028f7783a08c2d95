use clap::Args;
use serde_json::json;

use super::session::{Options, or_empty};
use super::subject::SNAPSHOT;
use super::views::human;
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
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
    options: Options,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (mut session, snapshot, name) = (flags.options.open().await?, &flags.snapshot, &flags.image);
    if flags.flatten {
        session.allow_hours();
    }
    let request = v1::CloneImageRequest {
        snapshot: Some(snapshot.into()),
        image: Some(name.into()),
        cluster: session.cluster.clone(),
        expected_id: or_empty(flags.expected_id),
        expected_snapshot_id: flags.expected_snapshot_id,
        flatten: flags.flatten,
        data_pool: or_empty(flags.data_pool),
    };
    let v1::CloneImageResponse { id, size_bytes, created, flattened } =
        session.call_with_bar("Copying", Client::clone_image, request).await?;
    let news = if created {
        format!("Cloned {snapshot} to {name}")
    } else {
        format!("{name} is already a clone of {snapshot}")
    };
    let tie = if flattened { "it no longer needs the snapshot" } else { "it shares the snapshot's data" };
    session.print(Printout {
        text: line(format!("{news}, {}; {tie}", human(size_bytes))),
        json: json!({"id": id, "size_bytes": size_bytes, "created": created, "flattened": flattened}),
    })
}
