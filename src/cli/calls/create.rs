use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::session::{Options, int64, or_empty};
use super::subject::IMAGE;
use super::views::{human, image_json};
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
use crate::client::Client;
use crate::model::{ImageRef, PoolName, Size, size};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = IMAGE)]
    image: ImageRef,
    /// Such as 2Gi
    #[arg(long, short, allow_hyphen_values = true)]
    size: Size,
    /// Comma-separated, or "none" [default: layering]
    #[arg(long, visible_alias = "feature", value_name = "LIST", value_parser = NonEmptyStringValueParser::new())]
    features: Vec<String>,
    /// [default: 4Mi]
    #[arg(long, value_name = "SIZE", value_parser = size::parse_typed)]
    object_size: Option<u64>,
    /// Keep the data in another pool, such as an erasure-coded one
    #[arg(long, value_name = "POOL")]
    data_pool: Option<PoolName>,
    /// Print the new image's id
    #[arg(long)]
    return_id: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (session, name) = (flags.options.open().await?, &flags.image);
    let names = flags.features.iter().filter(|list| *list != "none").cloned().collect();
    let request = v1::CreateImageRequest {
        defaults: None,
        image: Some(name.into()),
        size_bytes: int64(flags.size.bytes()),
        cluster: session.cluster.clone(),
        features: (!flags.features.is_empty()).then_some(v1::Features { names }),
        object_size_bytes: flags.object_size.map_or(0, int64),
        data_pool: or_empty(flags.data_pool),
        return_id: flags.return_id,
    };
    let reply = session.call(Client::create_image, request).await?;
    let image = reply.image.unwrap_or_default();
    let facts = match (flags.return_id, &*image.id) {
        (false, _) => human(image.size_bytes),
        (true, "") => {
            return Err(session.too_old(&format!("to return the id of {name}, which it has created")));
        }
        (true, id) => format!("{}, id {id}", human(image.size_bytes)),
    };
    let text = if reply.created {
        format!("Created {name}, {facts}")
    } else {
        format!("{name} is already there, {facts}")
    };
    session.print(Printout {
        text: line(text),
        json: json!({"image": image_json(&image), "created": reply.created}),
    })
}
