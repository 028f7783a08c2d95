use clap::Args;
use serde::Serialize;

use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::image::session::Reply;
use crate::cli::image::subject::ImageOrClaim;
use crate::cli::output::line;
use crate::client::Client;
use crate::model::ImageId;
use crate::v1;

#[derive(Args)]
pub struct Flags {
    /// Refuse an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    #[command(flatten)]
    subject: ImageOrClaim,
}

impl Command for Flags {
    type Report = Reply<AbandonReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let (mut session, name) = self.subject.open().await?;
        session.allow_hours();
        let request = v1::AbandonRollbackRequest {
            image: Some((&name).into()),
            cluster: session.cluster.clone(),
            expected_id: session.expected_id(self.expected_id),
        };
        let abandoned = session.call_with_bar("Mending", Client::abandon_rollback, request).await?.abandoned;
        Ok(session.reply(AbandonReport { label: session.label(name), abandoned }))
    }
}

#[derive(Serialize)]
pub struct AbandonReport {
    #[serde(skip)]
    label: String,
    abandoned: bool,
}

impl Report for AbandonReport {
    fn text(&self) -> String {
        let label = &self.label;
        line(if self.abandoned {
            format!("Abandoned the rollback of {label}; its data stays as it is")
        } else {
            format!("{label} has no unfinished rollback")
        })
    }
}
