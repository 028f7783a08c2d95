use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::call_flags::CallFlags;
use super::session::{Reply, Session, int64, or_empty};
use super::subject::IMAGE;
use super::views::{ImageView, human};
use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::line;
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
    options: CallFlags,
}

impl Command for Flags {
    type Report = Reply<CreateReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let session = Session::open(self.options).await?;
        let names = self.features.iter().filter(|list| *list != "none").cloned().collect();
        let request = v1::CreateImageRequest {
            defaults: None,
            image: Some((&self.image).into()),
            size_bytes: int64(self.size.bytes()),
            cluster: session.cluster.clone(),
            features: (!self.features.is_empty()).then_some(v1::Features { names }),
            object_size_bytes: self.object_size.map_or(0, int64),
            data_pool: or_empty(self.data_pool),
            return_id: self.return_id,
        };
        let reply = session.call(Client::create_image, request).await?;
        let image = reply.image.unwrap_or_default().into();
        Ok(session.reply(CreateReport {
            name: self.image,
            shows_id: self.return_id,
            image,
            created: reply.created,
        }))
    }
}

#[derive(Serialize)]
pub struct CreateReport {
    #[serde(skip)]
    name: ImageRef,
    #[serde(skip)]
    shows_id: bool,
    image: ImageView,
    created: bool,
}

impl Report for CreateReport {
    fn text(&self) -> String {
        let Self { name, image, .. } = self;
        let news = if self.created { format!("Created {name}") } else { format!("{name} is already there") };
        let id = if self.shows_id { format!(", id {}", image.id) } else { String::new() };
        line(format!("{news}, {}{id}", human(image.size_bytes)))
    }
}
