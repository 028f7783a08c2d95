use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::call_flags::CallFlags;
use super::session::{Reply, Session, or_empty};
use super::subject::IMAGE;
use super::views::TrashEntryView;
use crate::cli::error::CommandError;
use crate::cli::flags::duration;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{cell, line};
use crate::client::Client;
use crate::model::{ImageId, ImageRef};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = IMAGE)]
    image: ImageRef,
    /// Keep it in the trash this long, such as 7d; 0 removes it now [default: the server's]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    trash_period: Option<Duration>,
    /// Succeed if there is no such image
    #[arg(long)]
    allow_missing: bool,
    /// Delete it even if a claim is bound to it, or ceph-csi's journal or an unfinished move has it
    #[arg(long)]
    allow_bound: bool,
    /// Refuse an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    #[command(flatten)]
    options: CallFlags,
}

impl Command for Flags {
    type Report = Reply<DeleteReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let mut session = Session::open(self.options).await?;
        session.warn_if_kubernetes_is_unchecked();
        let request = v1::DeleteImageRequest {
            image: Some((&self.image).into()),
            cluster: session.cluster.clone(),
            allow_missing: self.allow_missing,
            allow_bound: self.allow_bound,
            expected_id: or_empty(self.expected_id),
            trash_period: self.trash_period.and_then(|period| period.try_into().ok()),
        };
        let reply = session.call_with_bar("Removing", Client::delete_image, request).await?;
        let outcome = match reply.outcome() {
            v1::DeleteOutcome::AlreadyMissing => DeleteOutcome::AlreadyMissing,
            _ if reply.trash_entry.is_some() => DeleteOutcome::Trashed,
            _ => DeleteOutcome::Removed,
        };
        Ok(session.reply(DeleteReport {
            name: self.image,
            outcome,
            trash_entry: reply.trash_entry.map(Into::into),
        }))
    }
}

#[derive(Serialize)]
pub struct DeleteReport {
    #[serde(skip)]
    name: ImageRef,
    outcome: DeleteOutcome,
    trash_entry: Option<TrashEntryView>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum DeleteOutcome {
    AlreadyMissing,
    Trashed,
    Removed,
}

impl Report for DeleteReport {
    fn text(&self) -> String {
        let name = &self.name;
        line(match (&self.outcome, &self.trash_entry) {
            (DeleteOutcome::AlreadyMissing, _) => format!("{name} does not exist"),
            (_, None) => format!("Removed {name}"),
            (_, Some(TrashEntryView { id, expire_time, .. })) => format!(
                "Moved {name} to the trash as id {id}; `restore` can undo this until {}, and no space is freed before then",
                cell(expire_time.as_ref())
            ),
        })
    }
}
