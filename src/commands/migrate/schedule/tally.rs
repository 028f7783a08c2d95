//! What a run has done so far. It outlives the work, so that there is a report however that ends.

use std::collections::BTreeMap;

use crate::commands::migrate::error::MigrateError;
use crate::commands::migrate::migration::Migration;
use crate::commands::migrate::obstacle::ObstacleReason as Reason;
use crate::commands::migrate::report::{MigrationReport, State, VolumeEntry};
use crate::commands::migrate::swap::Swap;
use crate::kubernetes::objects::split_ordinal;

pub struct Tally<'a> {
    /// Told the number of volumes that are done, and the total.
    progress: &'a dyn Fn(usize, usize),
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

impl<'a> Tally<'a> {
    pub fn new(progress: &'a dyn Fn(usize, usize)) -> Self {
        Self {
            progress,
            entries: BTreeMap::new(),
            report: MigrationReport::default(),
            earlier_notes: BTreeMap::new(),
            total: 0,
            has_evicted: false,
            failed: None,
        }
    }

    pub fn add_swapped(&mut self, swaps: Vec<Swap>) {
        for swap in &swaps {
            let state = swap.entry.verdict.state;
            self.has_evicted |= swap.has_evicted();
            if swap.has_evicted() && state != State::Moved
                || state == State::Unfinished && !swap.record.pods.is_empty()
            {
                self.failed.get_or_insert_with(|| swap.entry.volume.clone());
            }
        }
        self.add(swaps.into_iter().map(|swap| swap.entry));
    }

    pub fn add(&mut self, entries: impl IntoIterator<Item = VolumeEntry>) {
        for mut entry in entries {
            entry.verdict.notes.extend(self.earlier_notes.remove(&entry.volume).into_iter().flatten());
            self.entries.insert(entry.volume.clone(), entry);
        }
        (self.progress)(self.entries.len(), self.total);
    }

    /// A failure before there was anything to report is only that.
    pub fn into_report(
        self,
        migration: &Migration,
        failure: Option<MigrateError>,
    ) -> Result<MigrationReport, MigrateError> {
        let Tally { mut entries, mut report, .. } = self;
        for (volume, record) in std::mem::take(&mut *migration.open_moves.lock()) {
            let mut entry = VolumeEntry::of(&record, State::Unfinished);
            if migration.lease.has_gone() {
                entry.keep_last_copy(&record);
            }
            entry.verdict.obstacles.extend(failure.iter().map(|failure| Reason::Stopped.because(failure)));
            entries.entry(volume).or_insert(entry);
        }
        report.volumes = entries.into_values().collect();
        report.volumes.sort_by(|a, b| claim_order(a).cmp(&claim_order(b)));
        report.note_policies(migration.options.keep_delete_policy);
        match failure {
            Some(failure) if report.volumes.is_empty() && report.classes.is_empty() => Err(failure),
            failure => Ok(MigrationReport { failure, ..report }),
        }
    }
}

fn claim_order(entry: &VolumeEntry) -> Option<(&str, Option<u32>)> {
    entry.claim.as_ref().map(|claim| split_ordinal(&claim.0))
}
