//! What `undelete` prints.

use jiff::Timestamp;
use serde::Serialize;

use super::views::{UncheckedView, section, unchecked_section};
use crate::cli::error::{CommandError, Exit};
use crate::cli::frame::Report;
use crate::cli::output::{cell, headed_table, line, or_dash, time_cell};
use crate::commands::by_cause::Affected;
use crate::commands::undelete::Restorable;
use crate::kubernetes::trashed::ImageFate;
use crate::model::size::{human, rounded};

#[derive(Serialize)]
#[serde(untagged)]
pub enum UndeleteOutput {
    Undeleted { claim: String, volume: String, image: String, notes: Vec<String> },
    Listed { claims: Vec<RestorableView> },
    Several { claims: Vec<RestorableView>, dry_run: bool },
}

#[derive(Default, Serialize)]
pub struct RestorableView {
    claim: String,
    volume: String,
    image: String,
    id: String,
    size_bytes: u64,
    allocated_bytes: Option<u64>,
    delete_time: Option<Timestamp>,
    expire_time: Option<Timestamp>,
    state: &'static str,
    why: Option<String>,
    #[serde(flatten)]
    outcome: Option<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    namespace_create_time: Option<Timestamp>,
    outcome: &'static str,
    notes: Vec<String>,
    #[serde(skip)]
    exit: Exit,
}

impl From<&Restorable> for RestorableView {
    fn from(found: &Restorable) -> Self {
        let volume = &found.volume;
        let state = match &found.image {
            Err(_) => "unchecked",
            Ok(_) if found.is_unfinished() => "unfinished",
            Ok((_, ImageFate::InTrash { .. })) => "in-trash",
            Ok(_) if !found.has_volume => "in-pool",
            Ok(_) if volume.is_replaced => "replaced",
            Ok(_) if volume.is_reserved() => "reserved",
            Ok(_) if volume.awaits_deletion() => "being-deleted",
            Ok(_) if volume.reclaims_by_deleting => "held",
            Ok(_) => "released",
        };
        Self {
            claim: found.claim.to_string(),
            volume: volume.name.to_string(),
            image: volume.image_path(),
            id: found.id().into(),
            size_bytes: volume.capacity,
            allocated_bytes: found.allocated,
            delete_time: found.deleted(),
            expire_time: found.expires(),
            state,
            why: found.image.as_ref().err().map(ToString::to_string),
            outcome: None,
        }
    }
}

impl RestorableView {
    /// For a claim for which no image could be chosen.
    pub fn named(claim: String) -> Self {
        Self { claim, ..Self::default() }
    }

    pub fn with_outcome(
        self,
        namespace_create_time: Option<Timestamp>,
        notes: Result<Vec<String>, CommandError>,
        dry_run: bool,
    ) -> Self {
        let (outcome, exit, notes, why) = match notes {
            Ok(notes) => (if dry_run { "ready" } else { "back" }, Exit::Success, notes, None),
            Err(error) => ("left", error.exit, Vec::new(), Some(error.message)),
        };
        Self { why, outcome: Some(Outcome { namespace_create_time, outcome, notes, exit }), ..self }
    }

    /// With two more columns.
    fn row(&self, last: [String; 2]) -> [String; 8] {
        let [time, state] = last;
        let size = cell((self.size_bytes > 0).then(|| human(self.size_bytes)));
        let allocated = cell(self.allocated_bytes.map(rounded));
        [
            self.claim.clone(),
            size,
            allocated,
            or_dash(self.id.clone()),
            time_cell(self.delete_time),
            time,
            or_dash(self.state.into()),
            state,
        ]
    }
}

impl Report for UndeleteOutput {
    fn text(&self) -> String {
        let mut sections = Vec::new();
        match self {
            Self::Undeleted { claim, volume, image, notes } => {
                return line(format!("Claim {claim} is back, with volume {volume} and image {image}"))
                    + &String::from_iter(notes.iter().map(line));
            }
            Self::Listed { claims } | Self::Several { claims, .. } if claims.is_empty() => {
                return line("No deleted claim can be brought back here; -A selects all namespaces.");
            }
            Self::Listed { claims } => {
                let rows = claims.iter().map(|view| view.row([time_cell(view.expire_time), String::new()]));
                sections.push(headed_table(
                    ["CLAIM", "SIZE", "ALLOCATED", "ID", "DELETED", "UNTIL", "STATE", ""],
                    rows,
                ));
                let unchecked = |view: &RestorableView| {
                    Some(UncheckedView { object: view.claim.clone(), why: view.why.clone()? })
                };
                sections.extend(unchecked_section(&Vec::from_iter(claims.iter().filter_map(unchecked))));
            }
            Self::Several { claims, dry_run } => {
                let outcomes = || claims.iter().filter_map(|view| Some((view, view.outcome.as_ref()?)));
                let rows = outcomes()
                    .map(|(view, it)| view.row([time_cell(it.namespace_create_time), it.outcome.into()]));
                sections.push(headed_table(
                    ["CLAIM", "SIZE", "ALLOCATED", "ID", "DELETED", "NAMESPACE MADE", "WAS", "OUTCOME"],
                    rows,
                ));
                sections.extend(section(
                    "left",
                    claims.iter().filter_map(|view| Some(Affected::new(&view.claim, view.why.as_ref()?))),
                ));
                sections.extend(section(
                    "notes",
                    outcomes()
                        .flat_map(|(view, it)| it.notes.iter().map(|note| Affected::new(&view.claim, note))),
                ));
                sections.extend(dry_run.then(|| line("This was a dry run; nothing was changed.")));
            }
        }
        sections.join("\n")
    }

    fn exit(&self) -> Exit {
        match self {
            Self::Listed { claims } if claims.iter().any(|claim| claim.why.is_some()) => Exit::Unchecked,
            Self::Several { claims, .. } => {
                Exit::first_failure(claims.iter().filter_map(|view| Some(view.outcome.as_ref()?.exit)))
            }
            _ => Exit::Success,
        }
    }
}
