use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::session::{Options, or_empty};
use super::subject::IMAGE;
use super::views::{time, trash_json};
use crate::cli::flags::duration;
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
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
    options: Options,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (session, name) = (flags.options.open().await?, &flags.image);
    let request = v1::DeleteImageRequest {
        image: Some(name.into()),
        cluster: session.cluster.clone(),
        allow_missing: flags.allow_missing,
        allow_bound: flags.allow_bound,
        expected_id: or_empty(flags.expected_id),
        trash_period: flags.trash_period.and_then(|period| period.try_into().ok()),
    };
    let reply = session.call_with_bar("Removing", Client::delete_image, request).await?;
    let (outcome, text) = match (reply.outcome(), &reply.trash_entry) {
        (v1::DeleteOutcome::AlreadyMissing, _) => ("already_missing", format!("{name} does not exist")),
        (_, Some(entry)) => {
            let (id, until) = (&entry.id, time(entry.expire_time).unwrap_or_default());
            (
                "trashed",
                format!(
                    "Moved {name} to the trash as id {id}; `restore` can undo this until {until}, and no space is freed before then"
                ),
            )
        }
        (_, None) => ("removed", format!("Removed {name}")),
    };
    let json = json!({"outcome": outcome, "trash_entry": reply.trash_entry.as_ref().map(trash_json)});
    session.print(Printout { text: line(text), json })
}
