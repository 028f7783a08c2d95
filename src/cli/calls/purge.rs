use clap::Args;
use serde_json::json;

use super::session::{Options, or_empty};
use super::views::trash_json;
use crate::cli::flags::pool_to_purge;
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
use crate::client::Client;
use crate::model::{ImageId, Pool};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = "POOL[/NAMESPACE]", value_parser = pool_to_purge)]
    pool: Pool,
    /// Only this entry in `list --trash`; if rbd-sidecar trashed it, even before it expires
    #[arg(long)]
    id: Option<ImageId>,
    /// Succeed if the trash has no such entry
    #[arg(long, requires = "id")]
    allow_missing: bool,
    /// Purge that entry even if a PV, ceph-csi's journal or an unfinished move has it
    #[arg(long, requires = "id")]
    allow_bound: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (mut session, pool) = (flags.options.open().await?, &flags.pool);
    session.allow_hours();
    let request = v1::PurgeTrashRequest {
        pool: pool.name.to_string(),
        namespace: pool.namespace_str().to_owned(),
        cluster: session.cluster.clone(),
        id: or_empty(flags.id),
        allow_missing: flags.allow_missing,
        allow_bound: flags.allow_bound,
    };
    let v1::PurgeTrashResponse { purged, kept } =
        session.call_with_bar("Purging", Client::purge_trash, request).await?;
    let mut text = String::from_iter(
        purged.iter().map(|entry| line(format!("Purged {pool}/{}, id {}", entry.name, entry.id))),
    );
    text.extend(kept.iter().map(|entry| line(format!("Kept {} [{}]", entry.message, entry.reason))));
    if text.is_empty() {
        text = line(format!("Nothing to purge in {pool}; `list --trash` shows what stays"));
    }
    let kept_json = |entry: &v1::KeptEntry| json!({"name": entry.name, "id": entry.id, "reason": entry.reason, "message": entry.message});
    let json = json!({"purged": Vec::from_iter(purged.iter().map(trash_json)), "kept": Vec::from_iter(kept.iter().map(kept_json))});
    session.print(Printout { text, json })?;
    Ok(if kept.is_empty() { Exit::Success } else { Exit::Refused })
}
