use clap::Args;
use serde::Serialize;

use super::call_flags::CallFlags;
use super::session::{Reply, Session, or_empty};
use super::views::TrashEntryView;
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::pool_to_purge;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::line;
use crate::client::Client;
use crate::commands::by_cause::{Affected, SharedCause, by_cause};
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
    options: CallFlags,
}

impl Command for Flags {
    type Report = Reply<PurgeReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let mut session = Session::open(self.options).await?;
        session.warn_if_kubernetes_is_unchecked();
        session.allow_hours();
        let request = v1::PurgeTrashRequest {
            pool: self.pool.name.to_string(),
            namespace: self.pool.namespace_str().to_owned(),
            cluster: session.cluster.clone(),
            id: or_empty(self.id),
            allow_missing: self.allow_missing,
            allow_bound: self.allow_bound,
        };
        let reply = session.call_with_bar("Purging", Client::purge_trash, request).await?;
        let kept = |v1::KeptEntry { name, id, reason, message }| KeptEntry { name, id, reason, message };
        Ok(session.reply(PurgeReport {
            pool: self.pool,
            purged: reply.purged.into_iter().map(Into::into).collect(),
            kept: reply.kept.into_iter().map(kept).collect(),
        }))
    }
}

#[derive(Serialize)]
pub struct PurgeReport {
    #[serde(skip)]
    pool: Pool,
    purged: Vec<TrashEntryView>,
    kept: Vec<KeptEntry>,
}

#[derive(Serialize)]
struct KeptEntry {
    name: String,
    id: String,
    reason: String,
    message: String,
}

impl Report for PurgeReport {
    fn text(&self) -> String {
        let Self { pool, purged, kept } = self;
        if purged.is_empty() && kept.is_empty() {
            return line(format!("Nothing to purge in {pool}; `list --trash` shows what stays"));
        }
        let affected = |entry: &KeptEntry| {
            let image = format!("{pool}/{}", entry.name);
            let cause = entry.message.strip_prefix(&format!("{image}: ")).unwrap_or(&entry.message);
            let names = vec![(image.clone(), "IMAGE"), (entry.id.clone(), "ID")];
            Affected { object: image, cause: format!("{cause} [{}]", entry.reason), names }
        };
        let purged =
            purged.iter().map(|entry| line(format!("Purged {pool}/{}, id {}", entry.name, entry.id)));
        let kept = by_cause(kept.iter().map(affected)).into_iter();
        purged
            .chain(
                kept.map(|SharedCause { objects, cause }| {
                    line(format!("Kept {}: {cause}", objects.join(", ")))
                }),
            )
            .collect()
    }

    fn exit(&self) -> Exit {
        if self.kept.is_empty() { Exit::Success } else { Exit::Refused }
    }
}
