//! One thing that takes space and serves nobody.

use std::sync::Arc;

use jiff::Timestamp;

use crate::images::JournalKey;
use crate::kubernetes::api::Stored;
use crate::kubernetes::locate::{Location, Route};
use crate::kubernetes::objects::Volume;
use crate::model::Pool;

/// The names are a promise to users.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum WasteKind {
    #[default]
    OrphanImage,
    OrphanSnapshot,
    TempImage,
    ReleasedVolume,
    HeldVolume,
    JournalEntry,
    ExpiredSnapshot,
    ExpiredTrash,
    StuckTrash,
    Trash,
}

/// The names are a promise to users.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum WasteState {
    /// It goes if it is named.
    Removable,
    /// It goes with `--apply` alone.
    Due,
    #[default]
    Kept,
    Trashed,
    HandedBack,
    Removed,
    Failed,
}

#[derive(Default)]
pub struct Waste {
    pub kind: WasteKind,
    /// For what can be named, the name that `cleanup` takes.
    pub name: String,
    pub id: Option<String>,
    pub allocated: Option<u64>,
    /// When it was made, or for a volume and a trash entry, deleted.
    pub since: Option<Timestamp>,
    pub claim: Option<String>,
    /// The namespace in ceph-csi's journal.
    pub owner: Option<String>,
    /// ceph-csi's `--clustername`.
    pub cluster: Option<String>,
    pub state: WasteState,
    /// Whether something has it, or may have it, so that its space is not to be had.
    pub has_user: bool,
    /// Why it is kept, or what else to know.
    pub note: Option<String>,
    /// The image whose allocation it has.
    pub(super) image: Option<Location>,
    pub(super) removal: Option<Removal>,
}

pub(super) enum Removal {
    Trash,
    EndHold(Arc<Stored<Volume>>),
    Discard(Arc<Stored<Volume>>),
    Forget(Route, Pool, JournalKey),
    /// By a purge of its pool.
    Expire(Route, Pool),
}

impl Waste {
    /// `obstacle` is what keeps it.
    pub(super) fn with(self, removal: Removal, obstacle: Option<String>) -> Self {
        let state = match removal {
            _ if obstacle.is_some() => return Self { note: obstacle, ..self },
            Removal::Forget(..) | Removal::Expire(..) => WasteState::Due,
            _ => WasteState::Removable,
        };
        Self { state, removal: Some(removal), ..self }
    }
}
