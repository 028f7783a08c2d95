//! What a run has done so far. It outlives the work, so that there is a report however that ends.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::obstacle::ObstacleReason as Reason;
use super::report::{MigrationReport, State, VolumeEntry};
use super::swap::Swap;
use super::{MigrateError, Migration};
use crate::kubernetes::volumes::split_ordinal;

#[derive(Default)]
pub struct Tally {
    pub entries: BTreeMap<String, VolumeEntry>,
    /// All but the volumes.
    pub report: MigrationReport,
    /// Of moves that were taken back to be begun anew, by volume.
    pub earlier_notes: BTreeMap<String, Vec<String>>,
    pub total: usize,
    pub has_evicted: bool,
    /// The volume whose pod did not come back on its new PV. No further pod is evicted after that.
    pub failed: Option<String>,
}

impl Migration<'_> {
    pub(super) fn add_swapped(&self, tally: &mut Tally, swaps: Vec<Swap>) {
        for swap in &swaps {
            let state = swap.entry.verdict.state;
            tally.has_evicted |= swap.memory.has_evicted;
            if swap.memory.has_evicted && state != State::Moved
                || state == State::Unfinished && !swap.record.pods.is_empty()
            {
                tally.failed.get_or_insert_with(|| swap.entry.volume.clone());
            }
        }
        self.add(tally, swaps.into_iter().map(|swap| swap.entry));
    }

    pub(super) fn add(&self, tally: &mut Tally, entries: impl IntoIterator<Item = VolumeEntry>) {
        for mut entry in entries {
            entry.verdict.notes.extend(tally.earlier_notes.remove(&entry.volume).into_iter().flatten());
            tally.entries.insert(entry.volume.clone(), entry);
        }
        (self.progress)(tally.entries.len(), tally.total);
    }

    /// A failure before there was anything to report is only that.
    pub(super) fn report(
        &self,
        tally: Tally,
        failure: Option<MigrateError>,
    ) -> Result<MigrationReport, MigrateError> {
        let Tally { mut entries, mut report, .. } = tally;
        for (volume, record) in std::mem::take(&mut *self.open_moves.lock()) {
            let mut entry = VolumeEntry::of(&record, State::Unfinished);
            if self.may_have_lost_records.load(Relaxed) {
                entry.keep_last_copy(&record);
            }
            entry.verdict.obstacles.extend(failure.iter().map(|failure| Reason::Stopped.because(failure)));
            entries.entry(volume).or_insert(entry);
        }
        report.volumes = entries.into_values().collect();
        report.volumes.sort_by(|a, b| claim_order(a).cmp(&claim_order(b)));
        report.note_policies(self.options.keep_delete_policy);
        match failure {
            Some(failure) if report.volumes.is_empty() && report.classes.is_empty() => Err(failure),
            failure => Ok(MigrationReport { failure, ..report }),
        }
    }
}

fn claim_order(entry: &VolumeEntry) -> Option<(&str, Option<u32>)> {
    entry.claim.as_ref().map(|claim| split_ordinal(&claim.0))
}
