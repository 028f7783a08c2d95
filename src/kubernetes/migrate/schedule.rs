//! The order of a run: unfinished moves, idle volumes many at a time, pods one at a time, and then classes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::observe::Memory;
use super::obstacle::ObstacleReason as Reason;
use super::report::{MigrationReport, State, VolumeEntry};
use super::select::{Candidate, group_by_pods};
use super::survey::Survey;
use super::swap::Swap;
use super::{MigrateError, Migration};
use crate::kubernetes::api::ApiError;
use crate::kubernetes::volumes::{Driver, split_ordinal};

pub const IDLE_AT_ONCE: usize = 16;
/// Pods can take hours to restart one by one, and another PV may meanwhile come to share an image.
const STORE_LIFETIME: Duration = Duration::from_secs(60);
/// How long a disruption budget may take to notice that the previous pod is back.
const BUDGET_TIME: Duration = Duration::from_secs(60);

/// What a run has done so far.
#[derive(Default)]
pub struct Tally {
    entries: BTreeMap<String, VolumeEntry>,
    total: usize,
    has_evicted: bool,
    /// The volume whose pod did not come back on its new PV. No further pod is evicted after that.
    failed: Option<String>,
}

impl Migration<'_> {
    pub(super) async fn move_all(&self) -> Result<MigrationReport, MigrateError> {
        let (to, mut candidates) = (self.options.to, self.candidates().await?);
        let selected = self.select(&candidates).await?;
        let mut tally = Tally { total: selected.len(), ..Tally::default() };
        let is_selected = |candidate: &&Candidate| selected.contains(&candidate.volume);

        let unfinished =
            candidates.values().filter(is_selected).filter(|candidate| candidate.driver.is_none());
        let unfinished: Vec<_> = unfinished.filter_map(|candidate| candidate.saved.clone()).collect();
        if !unfinished.is_empty() {
            self.resume(unfinished, &mut tally).await?;
            candidates = self.current_candidates().await?;
        }
        let (arrived, waiting): (Vec<_>, Vec<_>) = candidates
            .values()
            .filter(|candidate| is_selected(candidate) && !tally.entries.contains_key(&candidate.volume))
            .partition(|candidate| candidate.driver == Some(to));
        let rechecked = stream::iter(arrived).map(|found| self.recheck(found)).buffer_unordered(IDLE_AT_ONCE);
        self.add(&mut tally, rechecked.collect::<Vec<_>>().await);
        self.move_waiting(waiting, &mut tally).await?;

        let mut report = MigrationReport::default();
        if to == Driver::Csi {
            report.unselected =
                candidates.values().filter(|found| found.driver != Some(to) && !is_selected(found)).count();
        }
        if (self.options.replace_classes || to == Driver::InTree) && !self.interrupted.is_cancelled() {
            let candidates = self.current_candidates().await?;
            let is_ready =
                |name| tally.entries.get(name).is_some_and(|entry| entry.verdict.state == State::Ready);
            let behind: Vec<_> = candidates
                .values()
                .filter(|found| found.driver != Some(to) && !is_ready(&found.volume))
                .collect();
            let touched: HashSet<_> =
                candidates.values().filter(is_selected).map(|found| found.class.as_str()).collect();
            report.classes = self.replace_classes(&touched, &behind).await?;
        }
        report.volumes = tally.entries.into_values().collect();
        report.volumes.sort_by(|a, b| claim_order(a).cmp(&claim_order(b)));
        Ok(report)
    }

    async fn current_candidates(&self) -> Result<BTreeMap<String, Candidate>, MigrateError> {
        if self.options.apply {
            self.context.refresh().await?;
        }
        self.candidates().await
    }

    async fn move_waiting(&self, mut waiting: Vec<&Candidate>, tally: &mut Tally) -> Result<(), ApiError> {
        let namespaces: BTreeSet<_> =
            waiting.iter().filter_map(|found| Some(found.claim.as_ref()?.namespace())).collect();
        let mut pods_of = HashMap::<_, Vec<_>>::new();
        for namespace in namespaces {
            for pod in self.cluster.pods_in(namespace).await?.iter().filter(|pod| pod.node.is_some()) {
                for claim in &pod.claims {
                    pods_of.entry(format!("{namespace}/{}", claim.claim_name)).or_default().push(pod.uid);
                }
            }
        }
        let pods = |found: &Candidate| {
            found.claim.as_ref().and_then(|claim| pods_of.get(&*claim.0)).cloned().unwrap_or_default()
        };
        // A StatefulSet starts a pod only when those with lower numbers are Ready.
        waiting.sort_by_key(|found| found.claim.as_ref().map(|claim| split_ordinal(&claim.0)));
        let (idle, in_use): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|found| pods(found).is_empty() || !self.options.apply);

        // One that has got a pod by now waits its turn with the others.
        let mut moves =
            stream::iter(idle).map(|found| self.move_if_idle(found)).buffer_unordered(IDLE_AT_ONCE);
        let mut late = Vec::new();
        while let Some(moved) = moves.next().await {
            match moved {
                Ok(entry) => self.add(tally, [entry]),
                Err(found_with_pods) => late.push(found_with_pods),
            }
        }
        let mut refreshed = Instant::now();
        for group in group_by_pods(in_use.into_iter().map(|found| (found, pods(found))).chain(late)) {
            if refreshed.elapsed() > STORE_LIFETIME {
                self.context.refresh().await?;
                refreshed = Instant::now();
            }
            self.move_group(&group, tally).await;
        }
        Ok(())
    }

    async fn move_if_idle<'c>(
        &self,
        candidate: &'c Candidate,
    ) -> Result<VolumeEntry, (&'c Candidate, Vec<Uuid>)> {
        if self.interrupted.is_cancelled() {
            return Ok(not_tried(candidate, "the run was interrupted"));
        }
        let Survey { entry, record } = self.survey(candidate).await;
        match record.filter(|_| self.options.apply) {
            Some(record) if !record.pods.is_empty() => Err((candidate, record.pods)),
            Some(record) => {
                let mut group = [Swap::new(record, entry, Memory::default())];
                self.swap(&mut group).await;
                let [swap] = group;
                Ok(swap.entry)
            }
            None => Ok(entry),
        }
    }

    async fn move_group(&self, group: &[&Candidate], tally: &mut Tally) {
        let started = Instant::now();
        let surveys = loop {
            let why_not = tally
                .failed
                .as_ref()
                .map(|volume| format!("the move of volume {volume} failed after its pod was evicted"));
            if let Some(why) =
                why_not.or(self.interrupted.is_cancelled().then(|| "the run was interrupted".into()))
            {
                return self.add(tally, group.iter().map(|candidate| not_tried(candidate, &why)));
            }
            let surveys =
                futures::future::join_all(group.iter().map(|candidate| self.survey(candidate))).await;
            let mut obstacles = surveys.iter().flat_map(|survey| &survey.entry.verdict.obstacles);
            let may_pass = tally.has_evicted
                && obstacles
                    .any(|obstacle| matches!(obstacle.reason, Reason::EvictionRefused | Reason::RollingOut));
            if !may_pass || started.elapsed() > BUDGET_TIME.min(self.options.timeout) {
                break surveys;
            }
            sleep(Duration::from_secs(1)).await;
        };
        // The pod would restart twice, or not come back at all. A claim of its own is made anew for it.
        let holds_back = |entry: &&VolumeEntry| {
            let obstacles = &entry.verdict.obstacles;
            !obstacles.is_empty()
                && obstacles.iter().all(|obstacle| obstacle.reason != Reason::EphemeralClaim)
        };
        let left =
            surveys.iter().map(|survey| &survey.entry).find(holds_back).map(|entry| entry.volume.clone());
        let mut swaps = Vec::new();
        for Survey { mut entry, record } in surveys {
            match (record, &left) {
                (Some(record), None) => swaps.push(Swap::new(record, entry, Memory::default())),
                (Some(_), Some(other)) => {
                    let why = Reason::Stopped.because(format!("volume {other} of the same pod cannot move"));
                    (entry.verdict.state, entry.verdict.obstacles) = (State::Left, vec![why]);
                    self.add(tally, [entry]);
                }
                (None, _) => self.add(tally, [entry]),
            }
        }
        self.swap(&mut swaps).await;
        self.add_swapped(tally, swaps);
    }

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
        tally.entries.extend(entries.into_iter().map(|entry| (entry.volume.clone(), entry)));
        (self.progress)(tally.entries.len(), tally.total);
    }
}

fn claim_order(entry: &VolumeEntry) -> Option<(&str, Option<u32>)> {
    entry.claim.as_ref().map(|claim| split_ordinal(&claim.0))
}

fn not_tried(candidate: &Candidate, why: &str) -> VolumeEntry {
    let mut entry = candidate.entry();
    entry.verdict.obstacles.push(Reason::Stopped.because(why));
    entry
}
