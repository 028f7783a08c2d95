use clap::Args;
use serde::Serialize;

use super::call_flags::CallFlags;
use super::session::{Reply, Session};
use super::views::TrashEntryView;
use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{cell, headed_table, line};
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
    options: CallFlags,
}

impl Command for Flags {
    type Report = Reply<ListReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let session = Session::open(self.options).await?;
        let request = v1::ListImagesRequest {
            pool: self.pool.name.to_string(),
            namespace: self.pool.namespace_str().to_owned(),
            cluster: session.cluster.clone(),
            trash: self.trash,
            ..Default::default()
        };
        let listing = client::list_all(&mut session.client.clone(), request, session.timeout()).await;
        let v1::ListImagesResponse { images, trash_entries, .. } =
            listing.map_err(|status| session.failure(&status))?;
        Ok(session.reply(if self.trash {
            ListReport::TrashEntries(trash_entries.into_iter().map(Into::into).collect())
        } else {
            ListReport::Images(
                images.into_iter().map(|image| ListedImage { name: image.name, id: image.id }).collect(),
            )
        }))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ListReport {
    Images(Vec<ListedImage>),
    TrashEntries(Vec<TrashEntryView>),
}

#[derive(Serialize)]
pub struct ListedImage {
    name: String,
    id: String,
}

impl Report for ListReport {
    fn text(&self) -> String {
        let row = |entry: &TrashEntryView| {
            [
                entry.name.clone(),
                entry.id.clone(),
                cell(entry.delete_time.as_ref()),
                cell(entry.expire_time.as_ref()),
                if entry.purgeable { "yes" } else { "no" }.into(),
                entry.claim.clone().unwrap_or_default(),
            ]
        };
        match self {
            Self::Images(images) => images.iter().map(|image| line(&image.name)).collect(),
            Self::TrashEntries(entries) => {
                headed_table(["NAME", "ID", "DELETED", "EXPIRES", "OURS", "CLAIM"], entries.iter().map(row))
            }
        }
    }
}
