use serde_json::{Value, json};
use strum::Display;

use super::error::MigrateError;
use super::forms::{Side, final_manifest, retained_manifest, side_of};
use super::obstacle::Obstacle;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::objects::{Driver, ReclaimPolicy, VolumeManifest};
use crate::kubernetes::records::SavedMove;

#[derive(Default)]
pub struct MigrationReport {
    /// What holds for the whole run.
    pub notes: Vec<String>,
    pub volumes: Vec<VolumeEntry>,
    pub classes: Vec<ClassEntry>,
    /// In-tree volumes that the selection leaves out.
    pub unselected: usize,
    /// The names of those among them whose moves are unfinished.
    pub unfinished_elsewhere: Vec<String>,
    /// Why the run ended early.
    pub failure: Option<MigrateError>,
}

impl MigrationReport {
    pub fn has(&self, state: State) -> bool {
        let volumes = self.volumes.iter().map(|entry| &entry.verdict);
        volumes.chain(self.classes.iter().map(|entry| &entry.verdict)).any(|verdict| verdict.state == state)
    }

    pub(super) fn note_policies(&mut self, keeps_delete_policy: bool) {
        let results = || self.volumes.iter().filter_map(|entry| entry.result.as_ref());
        let deleting_to_csi =
            || results().filter(|result| result.kind == "csi" && !result.old_policy.retains());
        let gets_delete_back = |result: &MoveResult| {
            result.kind == "in-tree" && result.old_policy.retains() && !result.reclaim_policy.retains()
        };
        let notes = [
            (
                deleting_to_csi().any(|result| result.reclaim_policy.retains()) && !keeps_delete_policy,
                "Moved volumes get the reclaim policy Retain, because with Delete ceph-csi destroys an image as soon as its claim is deleted. --keep-delete-policy keeps Delete; with `serve --hold-deletes`, such volumes have the trash period too.",
            ),
            (
                deleting_to_csi().any(|result| !result.reclaim_policy.retains()),
                "Volumes that keep the reclaim policy Delete have no trash: ceph-csi destroys an image as soon as its claim is deleted. `serve --hold-deletes` (the chart's holdDeletes) gives them one.",
            ),
            (
                results().any(gets_delete_back),
                "Volumes that had the reclaim policy Delete before their move get it back.",
            ),
        ];
        self.notes.extend(notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()));
    }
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
    /// The old PV, if both it and its record may be gone.
    pub last_copy: Option<VolumeManifest>,
    pub verdict: Verdict,
}

/// What a volume becomes.
pub struct MoveResult {
    /// `csi`, `static` or `in-tree`.
    pub kind: &'static str,
    pub image: String,
    pub reclaim_policy: ReclaimPolicy,
    old_policy: ReclaimPolicy,
}

pub struct ClassEntry {
    pub class: String,
    pub verdict: Verdict,
}

impl VolumeEntry {
    pub fn of(record: &SavedMove, state: State) -> Self {
        let mut entry =
            Self { volume: record.volume.clone(), claim: record.replaced.claim(), ..Self::default() };
        entry.describe(record);
        entry.verdict.state = state;
        entry
    }

    pub(super) fn keep_last_copy(&mut self, record: &SavedMove) {
        self.last_copy = Some(retained_manifest(record, Side::Old));
        let old = &record.in_tree.image_name;
        let new = &record.csi.image_name;
        self.verdict
            .notes
            .extend((old != new).then(|| format!("its image may be called {old} or {new} now")));
    }

    pub fn describe(&mut self, record: &SavedMove) {
        let image = |driver| format!("{}/{}", record.image.pool, record.form(driver).image_name);
        let kind = match (record.to, &record.journal) {
            (Driver::InTree, _) => "in-tree",
            (Driver::Csi, Some(_)) => "csi",
            (Driver::Csi, None) => "static",
        };
        self.image = image(record.to.other());
        self.result = Some(MoveResult {
            kind,
            image: image(record.to),
            reclaim_policy: side_of(record, Side::New).reclaim_policy,
            old_policy: side_of(record, Side::Old).reclaim_policy,
        });
        self.verdict.manifest = record.replaced.manager().map(|_| {
            let mut volume = final_manifest(record, Side::New);
            // These two are of this cluster at this moment, and a tool that applied them later would unbind the claim.
            if let Some(claim) = &mut volume.spec.claim_ref {
                claim.uid = None;
                claim.resource_version = None;
            }
            json!(volume)
        });
    }
}
