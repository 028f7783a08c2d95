//! Looks again at a volume that has moved. Another release, or a run in a copy of the cluster, may have left its
//! image in another state than the record says.

use super::Migration;
use super::observe::image_state;
use super::obstacle::Obstacle;
use super::report::{State, VolumeEntry};
use super::select::Candidate;
use crate::kubernetes::volumes::{Driver, SavedMove};

impl Migration<'_> {
    pub(super) async fn recheck(&self, candidate: &Candidate) -> VolumeEntry {
        let Some(record) = &candidate.saved else {
            let mut entry = candidate.entry();
            entry.verdict.state = State::Moved;
            return entry;
        };
        let mut entry = VolumeEntry::of(record, State::Moved);
        if let Err(obstacle) = self.mend(record, &mut entry).await {
            entry.verdict.state = State::Unfinished;
            entry.verdict.obstacles.push(obstacle);
        }
        entry
    }

    async fn mend(&self, record: &SavedMove, entry: &mut VolumeEntry) -> Result<(), Obstacle> {
        let route = self.location_of(record, Driver::Csi).await?.route;
        let image = image_state(record, &self.examine(&route, record).await?);
        if image.is_marked && self.options.apply {
            self.set_mark(record, Some(&route), false).await?;
        } else if image.is_marked {
            entry.verdict.state = State::Unfinished;
        }
        Ok(())
    }
}
