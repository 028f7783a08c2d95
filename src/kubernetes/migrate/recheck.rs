//! Looks again at a volume that has moved. Another release, or a run in a copy of the cluster, may have left its
//! image in another state than the record says.

use super::Migration;
use super::gates::is_own_move;
use super::observe::image_state;
use super::obstacle::{Obstacle, ObstacleReason};

use super::report::{State, VolumeEntry};
use super::select::Candidate;

use crate::kubernetes::volumes::{Driver, Location, SavedMove};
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
        if !image.has_new_name {
            // Renaming it again could take it from a copy of the cluster in which it has moved back.
            let old = &record.in_tree.image_name;
            let fate =
                if image.has_old_name { format!("is called {old} again") } else { "is not there".into() };
            return Err(
                ObstacleReason::ImageMissing.because(format!("its PV names image {name}, which {fate}"))
            );
        }
        for condition in &examined.conditions {
            match &condition.work {
                work if is_own_move(work, &record.volume, &self.context.state_namespace) => {}
                UnfinishedWork::Move { .. } => {
                    return Err(ObstacleReason::ImageUnfinished.because(condition.explain(&name)));
                }
                _ => entry.verdict.notes.push(condition.explain(&name)),
            }
        }
        let lacks_journal = record.to == Driver::Csi && record.journal.is_some() && !image.has_whole_journal;
        if !self.options.apply && (lacks_journal || image.is_marked) {
            entry.verdict.state = State::Unfinished;
            return Ok(());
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
