use clap::Args;
use serde::Serialize;

use super::call_flags::CallFlags;
use super::session::{Reply, Session, or_empty};
use super::subject::IMAGE;
use super::views::{DetailedImageView, human};
use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::line;
use crate::client::Client;
use crate::model::{ImageId, ImageRef};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = IMAGE)]
    image: ImageRef,
    /// The entry in `list --trash`; with it, the image may get a new name
    #[arg(long)]
    id: Option<ImageId>,
    #[command(flatten)]
    options: CallFlags,
}

impl Command for Flags {
    type Report = Reply<RestoreReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let session = Session::open(self.options).await?;
        let request = v1::RestoreImageRequest {
            image: Some((&self.image).into()),
            cluster: session.cluster.clone(),
            id: or_empty(self.id),
        };
        let v1::RestoreImageResponse { image, restored } =
            session.call(Client::restore_image, request).await?;
        Ok(session.reply(RestoreReport {
            name: self.image,
            image: image.unwrap_or_default().into(),
            restored,
        }))
    }
}

#[derive(Serialize)]
pub struct RestoreReport {
    #[serde(skip)]
    name: ImageRef,
    image: DetailedImageView,
    restored: bool,
}

impl Report for RestoreReport {
    fn text(&self) -> String {
        let name = &self.name;
        line(if self.restored {
            format!("Restored {name}, {}", human(self.image.image.size_bytes))
        } else {
            format!("{name} is not in the trash but in place")
        })
    }
}
