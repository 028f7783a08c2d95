use super::obstacle::Obstacle;
use super::report::VolumeEntry;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::objects::Driver;
use crate::kubernetes::records::SavedMove;

/// A volume that is in-tree, or has been.
#[derive(Clone, Default)]
pub struct Candidate {
    pub volume: String,
    pub claim: Option<NamespacedName>,
    pub class: String,
    pub image: String,
    /// `None` in the middle of a move.
    pub driver: Option<Driver>,
    pub saved: Option<SavedMove>,
    /// What keeps it from moving, if that is known without a survey.
    pub obstacle: Option<Obstacle>,
}

impl Candidate {
    pub fn entry(&self) -> VolumeEntry {
        let Self { volume, claim, image, .. } = self.clone();
        VolumeEntry { volume, claim, image, ..VolumeEntry::default() }
    }

    pub fn left_for(&self, obstacle: Obstacle) -> VolumeEntry {
        let mut entry = self.entry();
        entry.verdict.obstacles.push(obstacle);
        entry
    }

    /// Whether a move has made it a static volume.
    pub fn is_static(&self) -> bool {
        self.saved.as_ref().is_some_and(|saved| saved.is_finished && saved.journal.is_none())
    }
}
