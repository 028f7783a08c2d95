use clap::Args;
use serde_json::json;

use super::subject::ImageOrClaim;
use super::views::{human, snapshot_json, time};
use crate::cli::output::{Printout, line, or_dash, table};
use crate::cli::{CommandError, Exit};
use crate::client::Client;
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    subject: ImageOrClaim,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (session, name) = flags.subject.open().await?;
    let request = v1::ListSnapshotsRequest { image: Some((&name).into()), cluster: session.cluster.clone() };
    let v1::ListSnapshotsResponse { snapshots, image_id } =
        session.call(Client::list_snapshots, request).await?;
    let text = if snapshots.is_empty() {
        line(format!("{} has no snapshots", session.label(name)))
    } else {
        table(
            [["NAME", "ID", "SIZE", "CREATED", "STATE"].map(String::from)]
                .into_iter()
                .chain(snapshots.iter().map(row)),
        )
    };
    let json =
        json!({"snapshots": Vec::from_iter(snapshots.iter().map(snapshot_json)), "image_id": image_id});
    session.print(Printout { text, json })
}

fn row(snapshot: &v1::Snapshot) -> [String; 5] {
    let states = [
        snapshot.protected.then(|| "protected".into()),
        snapshot.rollback_unfinished.then(|| "rollback-unfinished".into()),
        snapshot
            .safety
            .then(|| time(snapshot.expire_time).map_or("safety".into(), |end| format!("safety until {end}"))),
    ];
    [
        snapshot.name.clone(),
        snapshot.id.to_string(),
        human(snapshot.size_bytes),
        or_dash(time(snapshot.create_time).unwrap_or_default()),
        or_dash(Vec::from_iter(states.into_iter().flatten()).join(",")),
    ]
}
