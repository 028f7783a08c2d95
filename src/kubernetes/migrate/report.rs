use serde_json::Value;
use strum::Display;

use super::forms::manifest;
use super::obstacle::Obstacle;
use crate::kubernetes::api::manager_of;
use crate::kubernetes::api::{NamespacedName, remove};
use crate::kubernetes::volumes::{Driver, SavedMove};

#[derive(Default)]
pub struct MigrationReport {
    pub volumes: Vec<VolumeEntry>,
    pub classes: Vec<ClassEntry>,
    /// In-tree volumes that the selection leaves out.
    pub unselected: usize,
}

/// The names are a promise to users.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display)]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    /// It would move with `--apply`.
    Ready,
    Moved,
    /// It is as it was.
    #[default]
    Left,
    /// A saved record says how to go on.
    Unfinished,
}

#[derive(Default)]
pub struct Verdict {
    pub state: State,
    pub notes: Vec<String>,
    pub obstacles: Vec<Obstacle>,
    /// For an object that a tool manages: what that tool must have from now on.
    pub manifest: Option<Value>,
}

#[derive(Default)]
pub struct VolumeEntry {
    pub volume: String,
    pub claim: Option<NamespacedName>,
    /// Like `statefulset/db`.
    pub workloads: Vec<String>,
    /// `POOL/IMAGE`, before the move.
    pub image: String,
    pub result: Option<MoveResult>,
    pub verdict: Verdict,
}

/// What a volume becomes.
pub struct MoveResult {
    /// `csi`, `static` or `in-tree`.
    pub kind: &'static str,
    pub image: String,
    pub reclaim_policy: String,
}

pub struct ClassEntry {
    pub class: String,
    pub verdict: Verdict,
}

impl VolumeEntry {
    pub fn of(record: &SavedMove, state: State) -> Self {
        let mut entry = Self { volume: record.volume.clone(), claim: record.claim(), ..Self::default() };
        entry.describe(record);
        entry.verdict.state = state;
        entry
    }

    pub fn describe(&mut self, record: &SavedMove) {
        let image = |driver| format!("{}/{}", record.image.pool, record.form(driver).image_name);
        let kind = match (record.to, &record.journal) {
            (Driver::InTree, _) => "in-tree",
            (Driver::Csi, Some(_)) => "csi",
            (Driver::Csi, None) => "static",
        };
        self.image = image(record.to.other());
        let reclaim_policy = record.form(record.to).reclaim_policy.clone();
        self.result = Some(MoveResult { kind, image: image(record.to), reclaim_policy });
        self.verdict.manifest = manager_of(&record.replaced).map(|_| {
            let mut manifest = manifest(record, record.to);
            // These two are of this cluster at this moment, and a tool that applied them later would unbind the claim.
            if let Some(claim) = manifest["spec"].get_mut("claimRef") {
                remove(claim, &["uid", "resourceVersion"]);
            }
            manifest
        });
    }
}
