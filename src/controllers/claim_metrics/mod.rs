//! `--claim-metrics`: measures the images in the background, so that a scrape only reads what is already known.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::Shared;
use crate::fault::settable;
use crate::images::ImageKey;
use crate::kubernetes::Context;
use crate::kubernetes::api::Stored;
use crate::kubernetes::objects::Volume;
use crate::kubernetes::pools::{Measured, PoolRoom, PoolWay, Pools, measure};
use crate::telemetry::{ClaimFigures, Metrics, PoolFigures, UsageFigures};

const PUBLISH_INTERVAL: Duration = Duration::from_secs(60);
const LEAST_ROUND: Duration = Duration::from_secs(300);
/// Each batch may list its pool, and is in memory as a whole.
const IMAGES_PER_BATCH: usize = 10_000;

/// By the UID of a PV: the bytes that its image has allocated, and when that was measured.
type Allocations = parking_lot::Mutex<HashMap<Uuid, (u64, Instant)>>;

pub async fn run(shared: &Shared) {
    let Some(budget) = shared.settings.measuring_budget else { return };
    let _reset = Reset(&shared.metrics);
    let allocations = Allocations::default();
    let measured = tokio::sync::Notify::new();
    let publishing = async {
        loop {
            shared.metrics.set_usage(figures(shared, &allocations).await);
            let _ = tokio::time::timeout(settable("measuring", PUBLISH_INTERVAL), measured.notified()).await;
        }
    };
    let measuring = async {
        loop {
            let round = sleep(settable("measuring", LEAST_ROUND));
            for way in &find_pools(shared).await.ways {
                for batch in way.volumes.chunks(IMAGES_PER_BATCH) {
                    let started = Instant::now();
                    let requests = measure_batch(&shared.context, way, batch, &allocations).await;
                    measured.notify_one();
                    // The budget holds on average: the pause pays for the batch.
                    sleep((Duration::from_secs(requests) / budget).saturating_sub(started.elapsed())).await;
                }
            }
            round.await;
        }
    };
    tokio::join!(publishing, measuring);
}

async fn find_pools(Shared { context, settings, .. }: &Shared) -> Pools {
    Pools::find(&context.store, &context.locator.remembering(), &settings.classes).await
}

/// Returns about how many requests it took.
async fn measure_batch(
    context: &Context,
    PoolWay { route, pool, .. }: &PoolWay,
    batch: &[Arc<Stored<Volume>>],
    allocations: &Allocations,
) -> u64 {
    let images = Vec::from_iter(batch.iter().map(|volume| Measured {
        route,
        pool,
        key: ImageKey::Name(volume.image.to_string()),
    }));
    let outcomes = measure(context, images).await;
    let mut allocations = allocations.lock();
    let mut requests = 0;
    for (volume, outcome) in batch.iter().zip(outcomes) {
        requests += outcome.as_ref().map_or(1, |usage| usage.requests);
        match outcome {
            Ok(usage) => drop(allocations.insert(volume.uid, (usage.allocated, Instant::now()))),
            Err(error) if error.is_missing_image() => drop(allocations.remove(&volume.uid)),
            Err(error) => {
                tracing::debug!(object = volume.subject().to_string(), %error, "cannot measure the image")
            }
        }
    }
    requests
}

async fn figures(shared: &Shared, allocations: &Allocations) -> UsageFigures {
    let pools = find_pools(shared).await;
    for (object, error) in &pools.unreached {
        tracing::warn!(object, %error, "the claims of a pool have no metrics");
    }
    let pool_figures = |PoolRoom { fsid, name, provisioned, room, .. }| PoolFigures {
        fsid,
        pool: name.to_string(),
        provisioned,
        available: room.map(|room| room.available),
        stored: room.map(|room| room.stored),
    };
    let rooms = pools.rooms(&shared.context.locator).await;
    let mut figures =
        UsageFigures { pools: rooms.into_iter().map(pool_figures).collect(), ..UsageFigures::default() };

    let mut allocations = allocations.lock();
    let mut earlier = std::mem::take(&mut *allocations);
    for way in &pools.ways {
        let pool = Arc::new(way.pool.clone());
        for volume in &way.volumes {
            let allocated = earlier.remove(&volume.uid);
            allocations.extend(allocated.map(|allocated| (volume.uid, allocated)));
            figures.claims.extend(volume.holder().map(|claim| ClaimFigures {
                claim: claim.0.clone(),
                pool: pool.clone(),
                image: volume.image.clone(),
                size: volume.capacity,
                allocated: allocated.map(|(bytes, _)| bytes),
            }));
        }
    }
    figures.oldest = allocations.values().map(|(_, time)| time.into_std()).min();
    figures
}

/// Only the leader exports them.
struct Reset<'a>(&'a Metrics);

impl Drop for Reset<'_> {
    fn drop(&mut self) {
        self.0.set_usage(UsageFigures::default());
    }
}
