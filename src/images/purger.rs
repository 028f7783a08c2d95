//! Decides when to purge the trash. `jobs::scan_trash` decides what.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::jobs::{FindTrashed, Namespaces, Purge, Reach, Rescue, ScanTrash};
use super::{Call, Images, Target};
use crate::model::{Error, ImageId, Pool, Progress, Reason, Result, TrashEntry};

const PURGE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// Lets one scan serve a whole batch of deletes.
const GATHERING_TIME: Duration = Duration::from_secs(1);

/// Pools with a purge under way, and whether a delete has since asked for another.
#[derive(Default)]
pub struct Pending(Mutex<HashMap<(Target, Pool), bool>>);

#[derive(Default)]
pub struct Purged {
    pub removed: Vec<TrashEntry>,
    pub kept: Vec<Kept>,
}

/// An expired entry of ours that could not be removed.
pub struct Kept {
    pub name: String,
    pub id: String,
    pub error: Error,
}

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
        // Each job has the whole time, and logs its own outcome.
        self.sweep(pool, || call(target), &Progress::default()).await.map(drop)
    }

    /// What the next scan would purge, now.
    pub async fn purge_expired(self: &Arc<Self>, call: Call, pool: &Pool) -> Result<Purged> {
        self.check_writable(&call)?;
        let started = Instant::now();
        let rest = || Call { progress: Arc::default(), ..self.rest_of(&call, started) };
        self.sweep(pool, rest, &call.progress).await
    }

    /// `None`: the trash has no such entry.
    pub async fn purge_entry(
        self: &Arc<Self>,
        call: Call,
        pool: &Pool,
        id: &ImageId,
    ) -> Result<Option<TrashEntry>> {
        self.check_writable(&call)?;
        let started = Instant::now();
        match self.run(call.clone(), FindTrashed(pool.clone(), id.clone())).await? {
            Some(entry) => {
                self.run(self.rest_of(&call, started), Purge::new(pool.clone(), &entry, Reach::Named)).await
            }
            None => Ok(None),
        }
    }

    async fn sweep(
        self: &Arc<Self>,
        pool: &Pool,
        call: impl Fn() -> Call,
        progress: &Progress,
    ) -> Result<Purged> {
        let findings = self.run(call(), ScanTrash(pool.clone())).await?;
        // One job that fails must not keep the others.
        for entry in findings.in_use {
            let _ = self.run(call(), Rescue { pool: pool.clone(), entry }).await;
        }
        let (mut purged, total) = (Purged::default(), findings.expired.len() as u64);
        for (entry, done) in findings.expired.into_iter().zip(0..) {
            progress.set(done, total);
            match self.run(call(), Purge::new(pool.clone(), &entry, Reach::ExpiredAndOurs)).await {
                Ok(removed) => purged.removed.extend(removed),
                Err(error) if error.reason == Reason::DeadlineExceeded => return Err(error),
                Err(error) => purged.kept.push(Kept { name: entry.name, id: entry.id, error }),
            }
        }
        Ok(purged)
    }
}

fn call(target: &Target) -> Call {
    Call::new("trash purge", target.clone(), Some(PURGE_TIMEOUT))
}

fn warn_on_failure<T: Default>(result: Result<T>) -> T {
    result.inspect_err(|error| tracing::warn!(%error, "cannot purge the trash")).unwrap_or_default()
}
