use clap::Args;
use serde_json::json;

use super::session::{Options, or_empty};
use super::subject::IMAGE;
use super::views::{detailed_json, human};
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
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
    options: Options,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (session, name) = (flags.options.open().await?, &flags.image);
    let request = v1::RestoreImageRequest {
        image: Some(name.into()),
        cluster: session.cluster.clone(),
        id: or_empty(flags.id),
    };
    let reply = session.call(Client::restore_image, request).await?;
    let image = reply.image.unwrap_or_default();
    let text = if reply.restored {
        format!("Restored {name}, {}", human(image.size_bytes))
    } else {
        format!("{name} is not in the trash but in place")
    };
    session.print(Printout {
        text: line(text),
        json: json!({"image": detailed_json(&image), "restored": reply.restored}),
    })
}
