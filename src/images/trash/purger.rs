//! Decides when to purge the trash and to end safety snapshots. `jobs::scan_trash` decides what.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::purge::{Purge, PurgeScope};
use super::restore::Rescue;
use super::scan::{FindTrashed, PlacesToScan, ScanTrash, TrashedBy};
use crate::images::image::Namespaces;
use crate::images::{Call, Images, Target};
use crate::model::{Error, ImageId, Pool, Progress, Reason, Result, TrashEntry};

const PURGE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// Lets one scan serve a whole batch of deletes.
const GATHERING_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Purges {
    /// Pools with a purge under way, and whether a delete has since asked for another.
    pending: Mutex<HashMap<(Target, Pool), bool>>,
    /// Where this process has deleted in its own cluster. A user who is confined to a namespace cannot list them.
    own_places: Mutex<BTreeSet<Pool>>,
}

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
    pub fn purge_soon(self: &Arc<Self>, target: Target, pool: Pool) {
        if target.credentials.is_none() {
            self.purges.own_places.lock().insert(pool.clone());
        }
        let images = self.clone();
        let key = (target, pool);
        if self.purges.pending.lock().insert(key.clone(), true).is_some() {
            return;
        }
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(GATHERING_TIME).await;
                images.purges.pending.lock().insert(key.clone(), false);
                images.purge(&key.0, &key.1).await;
                let mut pending = images.purges.pending.lock();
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
            self.purge(&own, &pool).await;
            if pool.namespace.is_none() {
                for namespace in warn_on_failure(self.run(call(&own), Namespaces(pool.clone())).await) {
                    self.purge(&own, &Pool { namespace: Some(namespace), ..pool.clone() }).await;
                }
            }
            tokio::time::sleep(interval).await;
        }
    }

    /// Purges what this server's user has trashed anywhere in its own cluster, also before a restart. The entries
    /// of others are left, since they may be for a Kubernetes cluster of which this server knows nothing.
    pub async fn purge_own_cluster(self: Arc<Self>, interval: Duration) {
        let own = Target::default();
        loop {
            tokio::time::sleep(interval).await;
            if self.policy().read_only || self.own_monitors().await.is_err() {
                continue;
            }
            let mut places = self.purges.own_places.lock().clone();
            for (_, name) in warn_on_failure(self.pools(&call(&own)).await) {
                if self.policy().check_pool(name.as_str()).is_ok() {
                    let pool = Pool { name, namespace: None };
                    places.extend(warn_on_failure(self.run(call(&own), PlacesToScan(pool)).await));
                }
            }
            for pool in places {
                let scan = ScanTrash(pool.clone(), TrashedBy::OwnUser);
                if let Err(error) = self.sweep(scan, || call(&own), &Progress::default()).await {
                    tracing::warn!(%error, "cannot purge the trash");
                    if matches!(error.reason, Reason::PoolNotFound | Reason::NamespaceNotFound) {
                        self.purges.own_places.lock().remove(&pool);
                    }
                }
            }
        }
    }

    /// One scan of a pool or a namespace. Each job has the whole time, and logs its own outcome.
    pub async fn purge(self: &Arc<Self>, target: &Target, pool: &Pool) {
        let scan = ScanTrash(pool.clone(), TrashedBy::AnySidecar);
        warn_on_failure(self.sweep(scan, || call(target), &Progress::default()).await);
    }

    /// What the next scan would purge, now.
    pub async fn purge_expired(self: &Arc<Self>, call: Call, pool: &Pool) -> Result<Purged> {
        self.check_writable(&call)?;
        let started = Instant::now();
        let rest = || Call { progress: Arc::default(), ..self.rest_of(&call, started) };
        self.sweep(ScanTrash(pool.clone(), TrashedBy::AnySidecar), rest, &call.progress).await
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
                self.run(self.rest_of(&call, started), Purge::new(pool.clone(), &entry, PurgeScope::Named))
                    .await
            }
            None => Ok(None),
        }
    }

    async fn sweep(
        self: &Arc<Self>,
        scan: ScanTrash,
        call: impl Fn() -> Call,
        progress: &Progress,
    ) -> Result<Purged> {
        let pool = scan.0.clone();
        let findings = self.run(call(), scan).await?;
        // One job that fails must not keep the others.
        for entry in findings.in_use {
            let _ = self.run(call(), Rescue { pool: pool.clone(), entry }).await;
        }
        for job in findings.safety_snapshots {
            let _ = self.run(call(), job).await;
        }
        let mut purged = Purged::default();
        let total = findings.expired.len() as u64;
        for (entry, done) in findings.expired.into_iter().zip(0..) {
            progress.set(done, total);
            match self.run(call(), Purge::new(pool.clone(), &entry, PurgeScope::ExpiredAndOurs)).await {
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
