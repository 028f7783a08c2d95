use clap::Args;
use serde_json::json;

use super::subject::ImageOrClaim;
use crate::cli::output::{Printout, line};
use crate::cli::{CommandError, Exit};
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

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (mut session, name) = flags.subject.open().await?;
    session.allow_hours();
    let request = v1::AbandonRollbackRequest {
        image: Some((&name).into()),
        cluster: session.cluster.clone(),
        expected_id: session.expected_id(flags.expected_id),
    };
    let abandoned = session.call_with_bar("Mending", Client::abandon_rollback, request).await?.abandoned;
    let name = session.label(name);
    let text = if abandoned {
        format!("Abandoned the rollback of {name}; its data stays as it is")
    } else {
        format!("{name} has no unfinished rollback")
    };
    session.print(Printout { text: line(text), json: json!({"abandoned": abandoned}) })
}
