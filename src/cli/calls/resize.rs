use clap::Args;
use serde_json::json;

use super::session::{Options, int64, or_empty};
use super::subject::IMAGE;
use super::views::{human, image_json};
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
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
    options: Options,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (session, name) = (flags.options.open().await?, &flags.image);
    let request = v1::ResizeImageRequest {
        image: Some(name.into()),
        size_bytes: int64(flags.size.bytes()),
        cluster: session.cluster.clone(),
        allow_shrink: flags.allow_shrink,
        allow_bound: flags.allow_bound,
        expected_id: or_empty(flags.expected_id),
    };
    let reply = session.call(Client::resize_image, request).await?;
    let image = reply.image.unwrap_or_default();
    let (before, after) = (human(reply.previous_size_bytes), human(image.size_bytes));
    let text = if before == after {
        format!("{name} is already {after}")
    } else {
        format!("Resized {name} from {before} to {after}")
    };
    let json = json!({"image": image_json(&image), "previous_size_bytes": reply.previous_size_bytes});
    session.print(Printout { text: line(text), json })
}
