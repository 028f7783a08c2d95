use clap::Args;
use serde_json::json;

use super::session::Options;
use super::views::{time, trash_json};
use crate::cli::output::{Printout, table};
use crate::cli::{CommandError, Exit};
use crate::model::Pool;
use crate::{client, v1};

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = "POOL[/NAMESPACE]")]
    pool: Pool,
    /// List the trash instead
    #[arg(long)]
    trash: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let session = flags.options.open().await?;
    let request = v1::ListImagesRequest {
        pool: flags.pool.name.to_string(),
        namespace: flags.pool.namespace_str().to_owned(),
        cluster: session.cluster.clone(),
        trash: flags.trash,
        ..Default::default()
    };
    let listing = client::list_all(&mut session.client.clone(), request, session.timeout()).await;
    let listing = listing.map_err(|status| session.failure(&status))?;
    session.print(if flags.trash { trash(listing) } else { images(listing) })
}

fn images(listing: v1::ListImagesResponse) -> Printout {
    let entries: Vec<_> =
        listing.images.iter().map(|image| json!({"name": image.name, "id": image.id})).collect();
    Printout {
        text: table(listing.images.into_iter().map(|image| [image.name])),
        json: json!({"images": entries}),
    }
}

fn trash(listing: v1::ListImagesResponse) -> Printout {
    let rows = listing.trash_entries.iter().map(|entry| {
        let [deleted, expires] =
            [entry.delete_time, entry.expire_time].map(|at| time(at).unwrap_or_default());
        [
            entry.name.clone(),
            entry.id.clone(),
            deleted,
            expires,
            if entry.purgeable { "yes" } else { "no" }.into(),
            entry.claim.clone(),
        ]
    });
    let heading = ["NAME", "ID", "DELETED", "EXPIRES", "OURS", "CLAIM"].map(String::from);
    let entries: Vec<_> = listing.trash_entries.iter().map(trash_json).collect();
    Printout { text: table([heading].into_iter().chain(rows)), json: json!({"trash_entries": entries}) }
}
