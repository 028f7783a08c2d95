//! The `undelete` command.

use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use serde::Serialize;

use super::views::{UncheckedView, unchecked_section};
use crate::cli::connect::{Access, ClusterFlags, SelectionFlags};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::{at_least_a_second, object_name};
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{cell, headed_table, line};
use crate::cli::signals::interruptibly;
use crate::commands::undelete::{self, Labels, Restorable, UndeleteError, UndeleteOptions, Undeleted};
use crate::kubernetes::api::{NamespacedName, Selection};
use crate::kubernetes::objects::NamedObject;
use crate::kubernetes::trashed::ImageFate;
use crate::model::ImageId;
use crate::model::size::human;

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = "pvc/NAME", required_unless_present = "list", conflicts_with_all = ["all_namespaces", "selector"])]
    target: Option<NamedObject>,
    /// Show what can be brought back, and until when
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    selection: SelectionFlags,
    /// The image in --list, if the name was deleted more than once
    #[arg(long, conflicts_with = "list")]
    id: Option<ImageId>,
    /// Give the claim another name
    #[arg(long = "as", value_name = "NAME", value_parser = object_name, conflicts_with = "list")]
    new_name: Option<String>,
    /// How long to wait for the claim to be Bound
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = at_least_a_second)]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Command for Flags {
    type Report = UndeleteOutput;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let name = match self.target {
            Some(NamedObject::Claim(name)) => Some(name),
            Some(_) => return Err(Exit::BadInput.because("name a claim, as pvc/NAME")),
            None => None,
        };
        let context =
            self.cluster.connect(if self.list { Access::Read } else { Access::Write }, None).await?;
        let Selection { namespace, labels, .. } = self.selection.selection(&context.reader);
        if let Some((namespace, name)) = namespace.as_ref().zip(name.as_ref()).filter(|_| !self.list) {
            let options = UndeleteOptions {
                claim: NamespacedName::new(namespace, name),
                id: self.id.map(|id| id.to_string()),
                new_name: self.new_name,
            };
            let Undeleted { claim, volume, image, notes } = interruptibly(self.timeout, async |patience| {
                undelete::run(&context, options, patience).await
            })
            .await??;
            return Ok(UndeleteOutput::Undeleted { claim: claim.to_string(), volume, image, notes });
        }
        let labels = labels
            .as_deref()
            .map_or(Ok(Labels::default()), str::parse)
            .map_err(|error| Exit::BadInput.because(error))?;
        let found = undelete::list(&context, namespace.as_deref(), name.as_deref(), &labels).await?;
        Ok(UndeleteOutput::Listed { claims: found.iter().map(Into::into).collect() })
    }
}

impl From<UndeleteError> for CommandError {
    fn from(error: UndeleteError) -> Self {
        let exit = match &error {
            UndeleteError::Api(error) => Exit::of_api(error),
            UndeleteError::NoRecord { .. } | UndeleteError::Purged(_) => Exit::NotFound,
            UndeleteError::Volume(error) if error.is_missing_image() => Exit::NotFound,
            UndeleteError::Volume(error) | UndeleteError::Unmountable(error) => {
                if error.is_bad_secret() {
                    Exit::NotAllowed
                } else {
                    Exit::of_volume(error)
                }
            }
            UndeleteError::BackUnderAnotherName(..)
            | UndeleteError::ClaimNameTaken(_)
            | UndeleteError::VolumeNameTaken(_) => Exit::Exists,
            UndeleteError::Ambiguous(..)
            | UndeleteError::NotTheLatest(..)
            | UndeleteError::OldVolume(_)
            | UndeleteError::Shared(_)
            | UndeleteError::CreateRefused(_) => Exit::Refused,
            UndeleteError::NotBound(_) | UndeleteError::Interrupted => Exit::Unavailable,
        };
        exit.because(error)
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum UndeleteOutput {
    Undeleted { claim: String, volume: String, image: String, notes: Vec<String> },
    Listed { claims: Vec<RestorableView> },
}

#[derive(Serialize)]
pub struct RestorableView {
    claim: String,
    volume: String,
    image: String,
    id: String,
    size_bytes: u64,
    delete_time: Option<Timestamp>,
    expire_time: Option<Timestamp>,
    state: &'static str,
    why: Option<String>,
}

impl From<&Restorable> for RestorableView {
    fn from(found: &Restorable) -> Self {
        let view = Self {
            claim: found.claim.to_string(),
            volume: found.volume.name.to_string(),
            image: found.volume.image_path(),
            id: found.id().into(),
            size_bytes: found.volume.capacity,
            delete_time: None,
            expire_time: None,
            state: "in-pool",
            why: None,
        };
        match &found.image {
            Err(error) => Self { state: "unchecked", why: Some(error.to_string()), ..view },
            Ok(_) if found.is_unfinished() => Self { state: "unfinished", ..view },
            Ok((_, ImageFate::InTrash { deleted, expires })) => {
                Self { state: "in-trash", delete_time: Some(*deleted), expire_time: Some(*expires), ..view }
            }
            Ok(_) => view,
        }
    }
}

impl Report for UndeleteOutput {
    fn text(&self) -> String {
        match self {
            Self::Undeleted { claim, volume, image, notes } => {
                line(format!("Claim {claim} is back, with volume {volume} and image {image}"))
                    + &String::from_iter(notes.iter().map(line))
            }
            Self::Listed { claims } if claims.is_empty() => {
                line("No deleted claim can be brought back here; -A selects all namespaces.")
            }
            Self::Listed { claims } => {
                let row = |view: &RestorableView| {
                    [
                        view.claim.clone(),
                        human(view.size_bytes),
                        view.id.clone(),
                        cell(view.delete_time),
                        cell(view.expire_time),
                        view.state.into(),
                    ]
                };
                let unchecked = |view: &RestorableView| {
                    Some(UncheckedView { object: view.claim.clone(), why: view.why.clone()? })
                };
                let mut sections = vec![headed_table(
                    ["CLAIM", "SIZE", "ID", "DELETED", "UNTIL", "STATE"],
                    claims.iter().map(row),
                )];
                sections.extend(unchecked_section(&Vec::from_iter(claims.iter().filter_map(unchecked))));
                sections.join("\n")
            }
        }
    }

    fn exit(&self) -> Exit {
        match self {
            Self::Listed { claims } if claims.iter().any(|claim| claim.why.is_some()) => Exit::Unchecked,
            _ => Exit::Success,
        }
    }
}
