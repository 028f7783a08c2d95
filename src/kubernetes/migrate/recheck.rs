//! Looks again at a volume that has moved. Another release, or a run in a copy of the cluster, may have left its
//! image in another state than the record says.

use super::Migration;
use super::draft::known_image;
use super::observe::image_state;
use super::obstacle::{Obstacle, ObstacleReason};
use super::plan::Side;
use super::report::{State, VolumeEntry};
use super::select::Candidate;
use crate::images::Rename;
use crate::kubernetes::volumes::{Driver, Location, SavedMove, VolumeError};
use crate::model::UnfinishedWork;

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
        let Location { image: name, route } = self.location_of(record, record.to).await?;
        let examined = self.examine(&route, record).await?;
        let image = image_state(record, &examined);
        // A move back in a copy of the cluster gives the image its old name.
        let needs_name = !image.has_new_name && image.has_old_name && !image.has_watchers;
        if !image.has_new_name && !needs_name {
            return Err(ObstacleReason::ImageMissing
                .because(format!("its PV names image {name}, which is not there")));
        }
        let other_work =
            examined.conditions.iter().filter(|it| !matches!(it.work, UnfinishedWork::Move { .. }));
        entry.verdict.notes.extend(other_work.map(|condition| condition.explain(&name)));
        let lacks_journal = record.to == Driver::Csi && record.journal.is_some() && !image.has_whole_journal;
        if !self.options.apply && (needs_name || lacks_journal || image.is_marked) {
            entry.verdict.state = State::Unfinished;
            return Ok(());
        }
        if needs_name {
            self.run(Some(&route), Rename(known_image(record, Side::New).map_err(VolumeError::Ceph)?))
                .await?;
            entry.verdict.notes.push("its image had its old name again, and has been renamed".into());
        }
        if lacks_journal {
            self.set_journal(record, Some(&route), true).await?;
            entry.verdict.notes.push("ceph-csi's journal had lost it, and has been written again".into());
        }
        if image.is_marked {
            self.set_mark(record, Some(&route), false).await?;
        }
        Ok(())
    }
}
