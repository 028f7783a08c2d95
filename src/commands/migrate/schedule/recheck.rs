//! Looks again at a volume that has moved. Another release, or a run in a copy of the cluster, may have left its
//! image in another state than the record says.

use crate::commands::migrate::candidate::Candidate;
use crate::commands::migrate::image::{examine, is_own_move, location_of, set_journal, set_mark};
use crate::commands::migrate::migration::Migration;
use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason};
use crate::commands::migrate::report::{State, VolumeEntry};
use crate::commands::migrate::swap::image_state;
use crate::kubernetes::locate::Location;
use crate::kubernetes::objects::Driver;
use crate::kubernetes::records::SavedMove;
use crate::model::UnfinishedWork;

pub async fn recheck(migration: &Migration<'_>, candidate: &Candidate) -> VolumeEntry {
    let Some(record) = &candidate.saved else {
        let mut entry = candidate.entry();
        entry.verdict.state = State::Moved;
        return entry;
    };
    let mut entry = VolumeEntry::of(record, State::Moved);
    if let Err(obstacle) = mend(migration, record, &mut entry).await {
        entry.verdict.state = State::Unfinished;
        entry.verdict.obstacles.push(obstacle);
    }
    entry
}

async fn mend(
    migration: &Migration<'_>,
    record: &SavedMove,
    entry: &mut VolumeEntry,
) -> Result<(), Obstacle> {
    let Location { image: name, route } = location_of(migration.context, record, record.to).await?;
    let examined = examine(migration.context, &route, record).await?;
    let image = image_state(record, &examined);
    if !image.has_new_name {
        // Renaming it again could take it from a copy of the cluster in which it has moved back.
        let old = &record.in_tree.image_name;
        let fate = if image.has_old_name { format!("is called {old} again") } else { "is not there".into() };
        return Err(ObstacleReason::ImageMissing.because(format!("its PV names image {name}, which {fate}")));
    }
    for condition in &examined.conditions {
        match &condition.work {
            work if is_own_move(work, &record.volume, &migration.context.state_namespace) => {}
            UnfinishedWork::Move { .. } => {
                return Err(ObstacleReason::ImageUnfinished.because(condition.explain(&name)));
            }
            _ => entry.verdict.notes.push(condition.explain(&name)),
        }
    }
    let lacks_journal = record.to == Driver::Csi && record.journal.is_some() && !image.has_whole_journal;
    if !migration.options.apply && (lacks_journal || image.is_marked) {
        entry.verdict.state = State::Unfinished;
        return Ok(());
    }
    if lacks_journal {
        set_journal(migration.context, record, &route, true).await?;
        entry.verdict.notes.push("ceph-csi's journal had lost it, and has been written again".into());
    }
    if image.is_marked {
        set_mark(migration.context, record, &route, false).await?;
    }
    Ok(())
}
