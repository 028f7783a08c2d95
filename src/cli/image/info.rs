use clap::Args;
use serde::Serialize;

use super::session::Reply;
use super::subject::ImageOrClaim;
use super::views::{DetailedImageView, human};
use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::labelled;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    subject: ImageOrClaim,
}

impl Command for Flags {
    type Report = Reply<InfoReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let (mut session, name) = self.subject.open().await?;
        let image = match session.checked_image.take() {
            Some(image) => image,
            None => session.describe(&name).await?,
        };
        Ok(session.reply(InfoReport { label: session.label(name), image: image.into() }))
    }
}

#[derive(Serialize)]
pub struct InfoReport {
    #[serde(skip)]
    label: String,
    image: DetailedImageView,
}

impl Report for InfoReport {
    fn text(&self) -> String {
        let DetailedImageView { image, parent, snapshot_count, create_time, watchers, conditions } =
            &self.image;
        let watchers =
            watchers.iter().map(|watcher| format!("{} (client.{})", watcher.address, watcher.client_id));
        let conditions = conditions.iter().map(|condition| &*condition.message);
        labelled([
            ("Image", self.label.clone()),
            ("Id", image.id.clone()),
            ("Size", format!("{} ({} bytes)", human(image.size_bytes), image.size_bytes)),
            ("Format", image.format.to_string()),
            ("Features", image.features.join(", ")),
            ("Object size", human(image.object_size_bytes)),
            ("Data pool", image.data_pool.clone()),
            ("Parent", parent.as_ref().map(ToString::to_string).unwrap_or_default()),
            ("Snapshots", snapshot_count.to_string()),
            ("Created", create_time.clone().unwrap_or_default()),
            ("Watchers", Vec::from_iter(watchers).join(", ")),
            ("Unfinished", Vec::from_iter(conditions).join(". Also, ")),
        ])
    }
}
