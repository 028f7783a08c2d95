//! Decides when to purge the trash. `jobs::scan_trash` decides what.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::jobs::{Namespaces, Purge, Rescue, ScanTrash};
use super::{Call, Images, Target};
use crate::model::{Pool, Result};

const PURGE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// Lets one scan serve a whole batch of deletes.
const GATHERING_TIME: Duration = Duration::from_secs(1);

/// Pools with a purge under way, and whether a delete has since asked for another.
#[derive(Default)]
pub struct Pending(Mutex<HashMap<(Target, Pool), bool>>);

impl Images {
    pub(super) fn purge_soon(self: &Arc<Self>, target: Target, pool: Pool) {
        let (images, key) = (self.clone(), (target, pool));
        if self.purges.0.lock().insert(key.clone(), true).is_some() {
            return;
        }
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(GATHERING_TIME).await;
                images.purges.0.lock().insert(key.clone(), false);
                warn_on_failure(images.purge(&key.0, &key.1).await);
                let mut pending = images.purges.0.lock();
                if pending.get(&key) == Some(&false) {
                    pending.remove(&key);
                    return;
                }
            }
        });
    }

    /// Purges with the server's own credentials. A pool named without a namespace includes them all.
    pub async fn purge_periodically(self: Arc<Self>, pool: Pool, interval: Duration) {
        let own = Target::default();
        loop {
            warn_on_failure(self.purge(&own, &pool).await);
            if pool.namespace.is_none() {
                for namespace in warn_on_failure(self.run(call(&own), Namespaces(pool.clone())).await) {
                    warn_on_failure(
                        self.purge(&own, &Pool { namespace: Some(namespace), ..pool.clone() }).await,
                    );
                }
            }
            tokio::time::sleep(interval).await;
        }
    }

    async fn purge(self: &Arc<Self>, target: &Target, pool: &Pool) -> Result<()> {
        let findings = self.run(call(target), ScanTrash(pool.clone())).await?;
        // Each job logs its own outcome, and one that fails must not keep the others.
        for entry in findings.in_use {
            let _ = self.run(call(target), Rescue { pool: pool.clone(), entry }).await;
        }
        for entry in findings.expired {
            let _ = self.run(call(target), Purge::new(pool.clone(), entry)).await;
        }
        Ok(())
    }
}

fn call(target: &Target) -> Call {
    Call { caller: "trash purge".into(), target: target.clone(), timeout: Some(PURGE_TIMEOUT), guard: None }
}

fn warn_on_failure<T: Default>(result: Result<T>) -> T {
    result.inspect_err(|error| tracing::warn!(%error, "cannot purge the trash")).unwrap_or_default()
}
