//! `--autogrow`: raises a claim's request before its file system fills. The expander or ceph-csi does the rest.
//!
//! `rule` says when and by how much, `plan` whether a claim may grow now, and `room` whether its pool can take it.

mod plan;
#[cfg(test)]
mod plan_tests;
mod room;
mod rule;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval};
use uuid::Uuid;

use self::plan::{Facts, Growth, Plan, Trends, last_growth};
use self::room::{Refusal, Rooms};
use super::Shared;
use crate::fault::hold_at;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, EventReason, Precondition, REPEAT_AFTER, Stored};
use crate::kubernetes::autogrow::{AutogrowSettings, Levels};
use crate::kubernetes::fullness::{ByClaim, Fullness, Prometheus};
use crate::kubernetes::objects::{Autogrown, Claim, Source, Volume, split_ordinal};
use crate::model::size::{human, quantity};
use crate::telemetry::AutogrowState;

#[derive(Clone)]
pub struct AutogrowSource {
    pub prometheus: Prometheus,
    pub interval: Duration,
}

/// A claim that is to grow by itself.
struct Managed {
    claim: Arc<Stored<Claim>>,
    volume: Arc<Stored<Volume>>,
    settings: Result<AutogrowSettings, String>,
}

/// What is remembered of a claim between passes. A new leader does without it.
#[derive(Default)]
struct Memory {
    trends: Trends,
    /// The last refusal that was an event. Its figures change at each pass, so the writer would not see a repeat.
    told: Option<(AutogrowState, Instant)>,
}

struct Autogrower<'a> {
    shared: &'a Shared,
    memories: HashMap<Uuid, Memory>,
    /// Of this pass.
    states: Vec<(Arc<str>, AutogrowState)>,
}

pub async fn run(shared: &Shared) {
    let Some(AutogrowSource { mut prometheus, interval: period }) = shared.settings.autogrow.clone() else {
        return;
    };
    let Context { store, reader, .. } = &*shared.context;
    store.namespaces.wait_until(|_| true).await;
    store.sets.wait_until(|_| true).await;
    let mut grower = Autogrower { shared, memories: HashMap::new(), states: Vec::new() };
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_heard = Instant::now();
    loop {
        ticks.tick().await;
        let started = Instant::now();
        let figures = prometheus
            .read(reader)
            .await
            .inspect_err(|error| tracing::warn!(error, "no figures, so nothing grows"));
        let managed = grower.managed();
        if figures.as_ref().is_ok_and(|figures| !figures.is_empty() || managed.is_empty()) {
            last_heard = Instant::now();
        }
        grower.pass(managed, figures.as_ref().ok()).await;
        shared.metrics.volumes.set_autogrow(std::mem::take(&mut grower.states), last_heard.elapsed());
        shared.metrics.reconciled("autogrow", started.elapsed(), figures.is_err());
    }
}

impl Autogrower<'_> {
    fn managed(&self) -> Vec<Managed> {
        let Shared { context, settings, .. } = self.shared;
        let store = &context.store;
        let manage = |claim: Arc<Stored<Claim>>| {
            // ceph-csi reports what a block volume has allocated, which says nothing of how full it is.
            let volume = store.volumes.get(&claim.volume).filter(|volume| {
                volume.claim_uid == Some(claim.uid)
                    && !volume.is_block
                    && *volume.source != Source::Flex
                    && settings.classes.serves(&volume.class)
            })?;
            Some(Managed { settings: Levels::of(store, &claim).settings().transpose()?, claim, volume })
        };
        store
            .claims
            .all()
            .into_iter()
            .filter(|claim| claim.is_bound && !claim.is_deleting)
            .filter_map(manage)
            .collect()
    }

    async fn pass(&mut self, managed: Vec<Managed>, figures: Option<&ByClaim>) {
        let Context { store, locator, images, .. } = &*self.shared.context;
        let mut earlier = std::mem::take(&mut self.memories);
        let common_sizes = common_sizes(&managed);
        let mut growths = Vec::new();
        for one in &managed {
            let Managed { claim, volume, .. } = one;
            let mut memory = earlier.remove(&claim.uid).unwrap_or_default();
            let own = figures.and_then(|figures| figures.get(&claim.name)).copied();
            own.iter().for_each(|own| memory.trends.observe(claim, own));
            let trends = memory.trends;
            self.memories.insert(claim.uid, memory);
            let plan = match one.settings.clone() {
                Err(why) => Plan::Refuse(AutogrowState::BadSettings, why),
                Ok(_) if figures.is_none() => Plan::Wait(AutogrowState::NoFigures),
                Ok(settings) => {
                    let class = store.classes.get(&volume.class);
                    let common_size =
                        group_of(one).and_then(|group| common_sizes.get(group)).copied().unwrap_or(0);
                    let max_size = images.policy().max_image_size.bytes();
                    let class = class.as_deref().map(|class| &class.record);
                    Facts { claim, volume, class, settings, max_size, figures: own, trends, common_size }
                        .plan()
                }
            };
            match plan {
                Plan::Wait(state) => self.states.push((claim.name.0.clone(), state)),
                Plan::Refuse(state, why) => self.refuse(claim, (state, why)).await,
                Plan::Grow(growth) => growths.push((one, growth, own)),
            }
            self.confirm_request(claim, volume).await;
        }

        growths.sort_by_key(|(_, growth, _)| growth.urgency);
        let mut rooms = Rooms::new(store, locator);
        for (one, growth, figures) in growths {
            match Box::pin(self.grow(one, &growth, figures, &mut rooms)).await {
                Ok(()) => self.states.push((one.claim.name.0.clone(), AutogrowState::Growing)),
                Err((state, why)) => {
                    self.refuse(&one.claim, (state, format!("{}, but {why}", growth.why))).await
                }
            }
        }
    }

    /// The PV's note comes first, so that neither a kill nor a second leader leads to a second growth on these figures.
    async fn grow(
        &self,
        one: &Managed,
        growth: &Growth,
        figures: Option<Fullness>,
        rooms: &mut Rooms<'_>,
    ) -> Result<(), Refusal> {
        let Context { writer, store, .. } = &*self.shared.context;
        let Managed { claim, volume, settings } = one;
        let Growth { from, to, why, .. } = growth;
        let allows_unchecked = settings.as_ref().is_ok_and(|settings| settings.allows_unchecked_pool);
        let pool = rooms.check(volume, to - from, allows_unchecked).await?;
        let request = json!({"spec": {"resources": {"requests": {"storage": quantity(*to)}}}});
        writer.rehearse_patch(claim, request.clone()).await.map_err(failure)?;
        rooms.promise(&pool, to - from);
        let message = format!("from {} to {}, since {why}", human(*from), human(*to));
        if writer.is_dry_run() {
            tracing::info!(object = claim.subject().to_string(), "dry run: would grow it {message}");
            return Ok(());
        }

        let now = Timestamp::now();
        let mut steps = Vec::from_iter(volume.autogrown.iter().flat_map(|last| last.recent_steps(now)));
        if last_growth(claim, volume).is_none() {
            // That one never reached the claim.
            steps.pop();
        }
        steps.push((now, to - from));
        let Fullness { capacity, time, .. } = figures.unwrap_or_default();
        let note = Autogrown {
            claim_uid: claim.uid,
            to_bytes: *to,
            is_requested: false,
            file_system_bytes: capacity,
            figures_time: time,
            pool,
            steps,
        };
        let write = async {
            let volume =
                store.volumes.learn(writer.patch(volume, Precondition::Unchanged, note.patch()).await?);
            hold_at("growth-noted");
            let claim = store.claims.learn(writer.patch(claim, Precondition::Unchanged, request).await?);
            hold_at("growth-requested");
            Ok::<_, ApiError>((claim, volume))
        };
        let (claim, volume) = match write.await {
            // The next pass decides again.
            Err(error) if error.is_conflict() => return Ok(()),
            written => written.map_err(failure)?,
        };
        self.confirm_request(&claim, &volume).await;
        self.shared.metrics.volumes.autogrew();
        writer
            .publish(&claim.subject(), EventReason::Autogrowing, format!("raised its request {message}"))
            .await;
        Ok(())
    }

    /// From then on a lower request is its owner's doing, and no write of ours that was lost.
    async fn confirm_request(&self, claim: &Claim, volume: &Arc<Stored<Volume>>) {
        let Context { writer, store, .. } = &*self.shared.context;
        if let Some(last) = last_growth(claim, volume).filter(|last| !last.is_requested) {
            let patch = Autogrown { is_requested: true, ..last.clone() }.patch();
            match writer.patch(volume, Precondition::Unchanged, patch).await {
                Ok(written) => drop(store.volumes.learn(written)),
                Err(error) => tracing::debug!(%error, "noting the growth at the next pass"),
            }
        }
    }

    async fn refuse(&mut self, claim: &Claim, (state, why): Refusal) {
        self.states.push((claim.name.0.clone(), state));
        let told = &mut self.memories.entry(claim.uid).or_default().told;
        if told.is_none_or(|(last, time)| last != state || time.elapsed() > REPEAT_AFTER * 3) {
            *told = Some((state, Instant::now()));
            let writer = &self.shared.context.writer;
            // Thousands of claims may share one mistyped annotation, and those that are filling must not wait.
            if let Some(notice) = writer.announce(&claim.subject(), EventReason::AutogrowRefused, why)
                && let Err(notice) = self.shared.burst.post(notice)
            {
                writer.deliver(notice).await;
            }
        }
    }
}

/// Only the leader counts.
impl Drop for Autogrower<'_> {
    fn drop(&mut self) {
        self.shared.metrics.volumes.set_autogrow(Vec::new(), Duration::ZERO);
    }
}

fn failure(error: ApiError) -> Refusal {
    (if error.exceeds_quota() { AutogrowState::Quota } else { AutogrowState::Failed }, format!("we {error}"))
}

/// What the claims of one template have in common, like `shop/data-db`, if they are to have one size.
fn group_of(Managed { claim, settings, .. }: &Managed) -> Option<&str> {
    let (stem, ordinal) = split_ordinal(&claim.name.0);
    (ordinal.is_some() && settings.as_ref().is_ok_and(|settings| settings.is_together)).then_some(stem)
}

fn common_sizes(managed: &[Managed]) -> HashMap<&str, u64> {
    let mut sizes = HashMap::new();
    for (group, one) in managed.iter().filter_map(|one| Some((group_of(one)?, one))) {
        let size = sizes.entry(group).or_insert(0);
        *size = one.claim.request.max(*size);
    }
    sizes
}
