//! The order of a run: unfinished moves, idle volumes many at a time, pods one at a time, and then classes.

mod recheck;
mod resume;
mod select;
mod tally;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::Instant;
use uuid::Uuid;

use self::recheck::recheck;
use self::resume::resume;
use self::select::{candidates, group_by_pods, select};
pub use self::tally::Tally;
use super::candidate::Candidate;
use super::classes::replace_classes;
use super::error::MigrateError;
use super::gates::{Assessment, assess};
use super::migration::Migration;
use super::obstacle::ObstacleReason as Reason;
use super::report::{State, VolumeEntry};
use super::swap::{Swap, swap_together};
use crate::fault::hold_at;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::objects::{Driver, split_ordinal};
use crate::kubernetes::steps::pause;

/// They share their lists of pods and nodes, so the more there are, the fewer requests each takes.
pub const IDLE_AT_ONCE: usize = 64;
/// Pods can take hours to restart one by one, and another PV may meanwhile come to share an image.
const STORE_LIFETIME: Duration = Duration::from_secs(60);
/// How long a disruption budget may take to notice that the previous pod is back.
const BUDGET_TIME: Duration = Duration::from_secs(60);

pub async fn move_all(migration: &Migration<'_>, tally: &mut Tally<'_>) -> Result<(), MigrateError> {
    // Another run may have worked until a moment ago.
    let to = migration.options.to;
    let mut candidates = current_candidates(migration).await?;
    let selected = select(migration, &candidates).await?;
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
        resume(migration, unfinished, tally).await?;
        candidates = current_candidates(migration).await?;
    }
    let mut arrived = Vec::new();
    let mut waiting = Vec::new();
    for found in candidates.values().filter(is_selected) {
        match &found.obstacle {
            _ if tally.entries.contains_key(&found.volume) => {}
            Some(obstacle) => tally.add([found.left_for(obstacle.clone())]),
            None if found.driver != Some(to)
                || to == Driver::Csi && migration.options.rename && found.is_static() =>
            {
                waiting.push(found)
            }
            None => arrived.push(found),
        }
    }
    let rechecked =
        stream::iter(arrived).map(|found| recheck(migration, found)).buffer_unordered(IDLE_AT_ONCE);
    tally.add(rechecked.collect::<Vec<_>>().await);
    move_waiting(migration, waiting, tally).await?;

    if (migration.options.replace_classes || to == Driver::InTree)
        && !migration.patience.interrupted.is_cancelled()
    {
        let candidates = current_candidates(migration).await?;
        let is_ready =
            |name| tally.entries.get(name).is_some_and(|entry| entry.verdict.state == State::Ready);
        let behind: Vec<_> = candidates
            .values()
            .filter(|found| found.driver != Some(to) && !is_ready(&found.volume))
            .collect();
        let touched: HashSet<_> =
            candidates.values().filter(is_selected).map(|found| found.class.as_str()).collect();
        replace_classes(migration, &touched, &behind, &mut tally.report.classes).await?;
    }
    Ok(())
}

async fn current_candidates(migration: &Migration<'_>) -> Result<BTreeMap<String, Candidate>, ApiError> {
    if migration.options.apply {
        migration.patiently(|| migration.context.refresh()).await?;
    }
    migration.patiently(|| candidates(migration)).await
}

async fn move_waiting(
    migration: &Migration<'_>,
    mut waiting: Vec<&Candidate>,
    tally: &mut Tally<'_>,
) -> Result<(), ApiError> {
    let namespaces: BTreeSet<_> =
        waiting.iter().filter_map(|found| Some(found.claim.as_ref()?.namespace())).collect();
    let mut pods_of = HashMap::<_, Vec<_>>::new();
    for namespace in namespaces {
        let list = migration.context.fresh.pods_in(namespace);
        for pod in migration.patiently(|| list.collect()).await?.iter().filter(|pod| pod.node.is_some()) {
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
        waiting.into_iter().partition(|found| pods(found).is_empty() || !migration.options.apply);

    // One that has got a pod by now waits its turn with the others.
    let mut moves =
        stream::iter(idle).map(|found| move_if_idle(migration, found)).buffer_unordered(IDLE_AT_ONCE);
    let mut late = Vec::new();
    while let Some(moved) = moves.next().await {
        match moved {
            Ok(entry) => tally.add([entry]),
            Err(found_with_pods) => late.push(found_with_pods),
        }
    }
    let mut refreshed = Instant::now();
    for group in group_by_pods(in_use.into_iter().map(|found| (found, pods(found))).chain(late)) {
        if refreshed.elapsed() > STORE_LIFETIME {
            migration.patiently(|| migration.context.refresh()).await?;
            refreshed = Instant::now();
        }
        move_group(migration, &group, tally).await;
    }
    Ok(())
}

async fn move_if_idle<'c>(
    migration: &Migration<'_>,
    candidate: &'c Candidate,
) -> Result<VolumeEntry, (&'c Candidate, Vec<Uuid>)> {
    if migration.patience.interrupted.is_cancelled() {
        return Ok(not_tried(candidate, "the run was interrupted"));
    }
    let Assessment { entry, record, last_seen } = assess(migration, candidate).await;
    match record.filter(|_| migration.options.apply) {
        Some(record) if !record.pods.is_empty() => Err((candidate, record.pods)),
        Some(record) => {
            hold_at("surveyed");
            let mut group = [Swap::new(migration, record, entry, last_seen)];
            swap_together(&mut group).await;
            let [swap] = group;
            Ok(swap.entry)
        }
        None => Ok(entry),
    }
}

async fn move_group(migration: &Migration<'_>, group: &[&Candidate], tally: &mut Tally<'_>) {
    let started = Instant::now();
    let assessments = loop {
        let why_not = tally
            .failed
            .as_ref()
            .map(|volume| format!("the move of volume {volume} failed after its pod was evicted"));
        if let Some(why) = why_not.or(migration
            .patience
            .interrupted
            .is_cancelled()
            .then(|| "the run was interrupted".into()))
        {
            return tally.add(group.iter().map(|candidate| not_tried(candidate, &why)));
        }
        let assessments =
            futures::future::join_all(group.iter().map(|candidate| assess(migration, candidate))).await;
        let mut obstacles = assessments.iter().flat_map(|assess| &assess.entry.verdict.obstacles);
        let may_pass = tally.has_evicted
            && obstacles
                .any(|obstacle| matches!(obstacle.reason, Reason::EvictionRefused | Reason::RollingOut));
        if !may_pass || started.elapsed() > BUDGET_TIME.min(migration.patience.timeout) {
            break assessments;
        }
        pause(started).await;
    };
    // The pod would restart twice, or not come back at all. A claim of its own is made anew for it.
    let holds_back = |entry: &&VolumeEntry| {
        let obstacles = &entry.verdict.obstacles;
        !obstacles.is_empty() && obstacles.iter().all(|obstacle| obstacle.reason != Reason::EphemeralClaim)
    };
    let left =
        assessments.iter().map(|assess| &assess.entry).find(holds_back).map(|entry| entry.volume.clone());
    let mut swaps = Vec::new();
    for Assessment { mut entry, record, last_seen } in assessments {
        match (record, &left) {
            (Some(record), None) => swaps.push(Swap::new(migration, record, entry, last_seen)),
            (Some(_), Some(other)) => {
                let why = Reason::Stopped.because(format!("volume {other} of the same pod cannot move"));
                entry.verdict.state = State::Left;
                entry.verdict.obstacles = vec![why];
                tally.add([entry]);
            }
            (None, _) => tally.add([entry]),
        }
    }
    swap_together(&mut swaps).await;
    tally.add_swapped(swaps);
}

fn not_tried(candidate: &Candidate, why: &str) -> VolumeEntry {
    candidate.left_for(Reason::Stopped.because(why))
}
