use clap::Args;
use serde::Serialize;

use super::call_flags::CallFlags;
use super::session::{Reply, Session, int64, or_empty};
use super::subject::IMAGE;
use super::views::{ImageView, human};
use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::line;
use crate::client::Client;
use crate::model::{ImageId, ImageRef, Size};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = IMAGE)]
    image: ImageRef,
    /// Such as 2Gi
    #[arg(long, short, allow_hyphen_values = true)]
    size: Size,
    /// Destroy the data past the new size
    #[arg(long)]
    allow_shrink: bool,
    /// Shrink it even if a claim is bound to it, or ceph-csi's journal or an unfinished move has it
    #[arg(long, requires = "allow_shrink")]
    allow_bound: bool,
    /// Refuse an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    #[command(flatten)]
    options: CallFlags,
}

impl Command for Flags {
    type Report = Reply<ResizeReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let mut session = Session::open(self.options).await?;
        if self.allow_shrink {
            session.warn_if_kubernetes_is_unchecked();
        }
        let request = v1::ResizeImageRequest {
            image: Some((&self.image).into()),
            size_bytes: int64(self.size.bytes()),
            cluster: session.cluster.clone(),
            allow_shrink: self.allow_shrink,
            allow_bound: self.allow_bound,
            expected_id: or_empty(self.expected_id),
        };
        let v1::ResizeImageResponse { image, previous_size_bytes } =
            session.call(Client::resize_image, request).await?;
        Ok(session.reply(ResizeReport {
            name: self.image,
            image: image.unwrap_or_default().into(),
            previous_size_bytes,
        }))
    }
}

#[derive(Serialize)]
pub struct ResizeReport {
    #[serde(skip)]
    name: ImageRef,
    image: ImageView,
    previous_size_bytes: i64,
}

impl Report for ResizeReport {
    fn text(&self) -> String {
        let name = &self.name;
        let before = human(self.previous_size_bytes);
        let after = human(self.image.size_bytes);
        line(if before == after {
            format!("{name} is already {after}")
        } else {
            format!("Resized {name} from {before} to {after}")
        })
    }
}
