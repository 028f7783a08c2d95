//! The order of a run: unfinished moves, idle volumes many at a time, pods one at a time, and then classes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::observe::Memory;
use super::obstacle::ObstacleReason as Reason;
use super::report::{State, VolumeEntry};
use super::select::{Candidate, group_by_pods};
use super::survey::Survey;
use super::swap::Swap;
use super::tally::Tally;
use super::{MigrateError, Migration};
use crate::kubernetes::api::ApiError;
use crate::kubernetes::volumes::{Driver, split_ordinal};

/// They share their lists of pods and nodes, so the more there are, the fewer requests each takes.
pub const IDLE_AT_ONCE: usize = 64;
/// Pods can take hours to restart one by one, and another PV may meanwhile come to share an image.
const STORE_LIFETIME: Duration = Duration::from_secs(60);
/// How long a disruption budget may take to notice that the previous pod is back.
const BUDGET_TIME: Duration = Duration::from_secs(60);

impl Migration<'_> {
    pub(super) async fn move_all(&self, tally: &mut Tally) -> Result<(), MigrateError> {
        // Another run may have worked until a moment ago.
        let (to, mut candidates) = (self.options.to, self.current_candidates().await?);
        let selected = self.select(&candidates).await?;
        let is_selected = |candidate: &&Candidate| selected.contains(&candidate.volume);
        let (inside, outside): (Vec<_>, Vec<_>) = candidates.values().partition(is_selected);
        let is_unfinished = |candidate: &&Candidate| candidate.driver.is_none();
        tally.total = selected.len();
        tally.report.unfinished_elsewhere =
            outside.iter().copied().filter(is_unfinished).map(|found| found.volume.clone()).collect();
        if to == Driver::Csi {
            tally.report.unselected =
                outside.iter().filter(|found| found.driver != Some(to) && found.obstacle.is_none()).count();
        }

        let unfinished =
            Vec::from_iter(inside.into_iter().filter(is_unfinished).filter_map(|found| found.saved.clone()));
        if !unfinished.is_empty() {
            self.resume(unfinished, tally).await?;
            candidates = self.current_candidates().await?;
        }
        let (mut arrived, mut waiting) = (Vec::new(), Vec::new());
        for found in candidates.values().filter(is_selected) {
            match &found.obstacle {
                _ if tally.entries.contains_key(&found.volume) => {}
                Some(obstacle) => self.add(tally, [found.left_for(obstacle.clone())]),
                None if found.driver != Some(to)
                    || to == Driver::Csi && self.options.rename && found.is_static() =>
                {
                    waiting.push(found)
                }
                None => arrived.push(found),
            }
        }
        let rechecked = stream::iter(arrived).map(|found| self.recheck(found)).buffer_unordered(IDLE_AT_ONCE);
        self.add(tally, rechecked.collect::<Vec<_>>().await);
        self.move_waiting(waiting, tally).await?;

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
            self.replace_classes(&touched, &behind, &mut tally.report.classes).await?;
        }
        Ok(())
    }

    async fn current_candidates(&self) -> Result<BTreeMap<String, Candidate>, ApiError> {
        if self.options.apply {
            self.patiently(|| self.context.refresh()).await?;
        }
        self.patiently(|| self.candidates()).await
    }

    async fn move_waiting(&self, mut waiting: Vec<&Candidate>, tally: &mut Tally) -> Result<(), ApiError> {
        let namespaces: BTreeSet<_> =
            waiting.iter().filter_map(|found| Some(found.claim.as_ref()?.namespace())).collect();
        let mut pods_of = HashMap::<_, Vec<_>>::new();
        for namespace in namespaces {
            for pod in self
                .patiently(|| self.cluster.pods_in(namespace))
                .await?
                .iter()
                .filter(|pod| pod.node.is_some())
            {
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
                self.patiently(|| self.context.refresh()).await?;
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
        let Survey { entry, record, known } = self.survey(candidate).await;
        match record.filter(|_| self.options.apply) {
            Some(record) if !record.pods.is_empty() => Err((candidate, record.pods)),
            Some(record) => {
                crate::fault::hold_at("surveyed");
                let mut group = [Swap::new(record, entry, Memory::default(), known)];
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
        for Survey { mut entry, record, known } in surveys {
            match (record, &left) {
                (Some(record), None) => swaps.push(Swap::new(record, entry, Memory::default(), known)),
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
}

fn not_tried(candidate: &Candidate, why: &str) -> VolumeEntry {
    candidate.left_for(Reason::Stopped.because(why))
}
