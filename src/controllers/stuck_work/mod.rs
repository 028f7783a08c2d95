//! Counts what is stuck, for the metrics. It goes by the store, so it also sees the failures of
//! kube-controller-manager and of other provisioners, though not their causes.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::Shared;
use crate::kubernetes::Context;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::objects::{ClassFilter, Phase};
use crate::telemetry::{Cause, Metrics, Waiter, Work};

const INTERVAL: Duration = Duration::from_secs(2);
/// With no failure known, what has waited this long counts as stuck.
const PATIENCE: Duration = Duration::from_secs(60);

struct Waiting {
    work: Work,
    uid: Uuid,
    claim: Option<NamespacedName>,
    has_failed: bool,
}

pub async fn run(Shared { context, settings, metrics, causes, .. }: &Shared) {
    let _reset = Reset(metrics);
    let mut first_seen = HashMap::new();
    loop {
        let (waiting, in_tree) = find_waiting(context, &settings.classes, metrics);
        let since = |uid| first_seen.get(&uid).copied().unwrap_or_else(Instant::now);
        first_seen = waiting.iter().map(|found| (found.uid, since(found.uid))).collect();
        causes.retain(|uid| first_seen.contains_key(uid));
        let waiter = |Waiting { work, uid, claim, has_failed }| {
            let cause = causes.of(uid);
            let is_overdue = first_seen.get(&uid)?.elapsed() > PATIENCE;
            let is_stuck = cause.is_some() || has_failed || is_overdue;
            let stuck_claim = claim.filter(|_| is_stuck).map(|claim| claim.to_string());
            // Expansions add up to `claims_waiting`.
            (is_stuck || work == Work::Expand).then(|| Waiter {
                cause: cause.unwrap_or(Cause::Unknown),
                work,
                stuck_claim,
            })
        };
        metrics.set_waiting(waiting.into_iter().filter_map(waiter).collect(), in_tree);
        sleep(INTERVAL).await;
    }
}

/// Also returns the number of in-tree volumes, of any class.
fn find_waiting(
    Context { store, .. }: &Context,
    classes: &ClassFilter,
    metrics: &Metrics,
) -> (Vec<Waiting>, usize) {
    let mut waiting = Vec::new();
    for claim in store.claims.all() {
        let work = if claim.request > claim.resize.capacity && metrics.is_waiting(&claim.name.0) {
            Work::Expand
        } else if store.awaited_class(&claim).is_some() && classes.serves(&claim.class) {
            Work::Provision
        } else {
            continue;
        };
        waiting.push(Waiting { work, uid: claim.uid, claim: Some(claim.name.clone()), has_failed: false });
    }
    let mut volumes = store.volumes.all();
    volumes.retain(|volume| volume.has_rbd_source());
    let doomed = volumes.iter().filter(|volume| volume.awaits_deletion() && classes.serves(&volume.class));
    waiting.extend(doomed.map(|volume| Waiting {
        work: Work::Delete,
        uid: volume.uid,
        claim: volume.claim.clone(),
        has_failed: volume.phase == Phase::Failed,
    }));
    (waiting, volumes.len())
}

/// Only the leader counts.
struct Reset<'a>(&'a Metrics);

impl Drop for Reset<'_> {
    fn drop(&mut self) {
        self.0.set_waiting(Vec::new(), 0);
    }
}
