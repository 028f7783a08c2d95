//! Scans the pools of the served classes and their volumes, for expired trash and safety snapshots. A delete
//! starts a scan too, but there may never be another in that pool.

use std::collections::HashSet;

use super::Shared;
use crate::kubernetes::pools::{PoolWay, Pools};

pub async fn run(Shared { context, settings, .. }: &Shared) {
    if context.writer.is_dry_run() {
        return;
    }
    loop {
        tokio::time::sleep(settings.purge_interval).await;
        let Pools { ways, unreached } =
            Pools::find(&context.store, &context.locator.remembering(), &settings.classes).await;
        // The audit names what is missing, and most servers are not meant to reach every volume.
        for (object, error) in unreached {
            tracing::debug!(object, %error, "cannot reach a pool to purge it");
        }
        let mut scanned = HashSet::new();
        for PoolWay { route, pool, .. } in &ways {
            if scanned.insert((&route.target, pool)) {
                context.images.purge(&route.target, pool).await;
            }
        }
    }
}
