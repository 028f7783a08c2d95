use serde_json::Value;
use strum::Display;

use super::MigrateError;
use super::forms::{RETAIN, manifest, retained_manifest, side_of};
use super::obstacle::Obstacle;
use super::plan::Side;
use crate::kubernetes::api::manager_of;
use crate::kubernetes::api::{NamespacedName, remove};
use crate::kubernetes::volumes::{Driver, SavedMove};

#[derive(Default)]
pub struct MigrationReport {
    /// What holds for the whole run.
    pub notes: Vec<&'static str>,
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
        // Whether a volume of this kind goes from a policy that deletes, or not, to one that does, or not.
        let any = |kind, change| {
            let mut results = self.volumes.iter().filter_map(|entry| entry.result.as_ref());
            results.any(|result| {
                result.kind == kind
                    && (result.old_policy != RETAIN, result.reclaim_policy != RETAIN) == change
            })
        };
        let notes = [
            (
                any("csi", (true, false)) && !keeps_delete_policy,
                "Moved volumes get the reclaim policy Retain, because with Delete ceph-csi destroys an image as soon as its claim is deleted. --keep-delete-policy keeps Delete.",
            ),
            (
                any("csi", (true, true)),
                "Volumes that keep the reclaim policy Delete have no trash: ceph-csi destroys an image as soon as its claim is deleted.",
            ),
            (
                any("in-tree", (false, true)),
                "Volumes that had the reclaim policy Delete before their move get it back.",
            ),
        ];
        self.notes = notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note).collect();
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
    pub last_copy: Option<Value>,
    pub verdict: Verdict,
}

/// What a volume becomes.
pub struct MoveResult {
    /// `csi`, `static` or `in-tree`.
    pub kind: &'static str,
    pub image: String,
    pub reclaim_policy: String,
    old_policy: String,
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

    pub(super) fn keep_last_copy(&mut self, record: &SavedMove) {
        self.last_copy = Some(retained_manifest(record, Side::Old));
        let (old, new) = (&record.in_tree.image_name, &record.csi.image_name);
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
        let [old_policy, reclaim_policy] =
            [Side::Old, Side::New].map(|side| side_of(record, side).1.reclaim_policy.clone());
        self.result = Some(MoveResult { kind, image: image(record.to), reclaim_policy, old_policy });
        self.verdict.manifest = manager_of(&record.replaced).map(|_| {
            let mut manifest = manifest(record, Side::New);
            // These two are of this cluster at this moment, and a tool that applied them later would unbind the claim.
            if let Some(claim) = manifest["spec"].get_mut("claimRef") {
                remove(claim, &["uid", "resourceVersion"]);
            }
            manifest
        });
    }
}
