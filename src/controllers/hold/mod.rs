//! `--hold-deletes`: gives ceph-csi's volumes the trash period, by taking each PV out of the provisioner's hands until
//! it has been released for that long.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{iter, select};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::plan::{Facts, Plan};
use super::Shared;
use crate::images::HoldStamp;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, EventReason, Precondition, Stored};
use crate::kubernetes::holds::{hand_back, stamp_image};
use crate::kubernetes::locate::VolumeError;
use crate::kubernetes::objects::{Hold, Volume};
use crate::kubernetes::records::{Holder, stable_hash};
use crate::kubernetes::runtime::{Controller, Next, run_controller};
use crate::model::Reason;
use crate::telemetry::HeldVolumes;

const COUNT_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// One reading of the API server's clock serves all that only wait.
const CLOCK_KEPT_FOR: Duration = Duration::from_secs(60);

pub async fn run(shared: &Arc<Shared>) {
    if !shared.settings.holds_deletes {
        return;
    }
    let store = &shared.context.store;
    store.namespaces.wait_until(|_| true).await;
    let of_claims = store.claims.changes().map(|claim| Arc::from(&*claim.volume));
    let preferences = select(store.classes.changes().map(drop), store.namespaces.changes().map(drop));
    let of_preferences =
        preferences.ready_chunks(usize::from(u16::MAX)).flat_map(|_| iter(store.volumes.all()));
    let volumes = select(store.volumes.all_and_changes(), of_preferences).map(|volume| volume.name.clone());
    let keeper = Arc::new(Keeper { shared: shared.clone(), clock: Mutex::default() });
    tokio::join!(
        run_controller(keeper.clone(), select(volumes, of_claims), shared.metrics.clone()),
        keeper.count(),
        keeper.show_life()
    );
}

struct Keeper {
    shared: Arc<Shared>,
    clock: Mutex<Option<(Instant, Timestamp)>>,
}

impl Controller for Keeper {
    const NAME: &str = "hold";

    fn lane(&self, key: &str) -> Option<String> {
        let (volume, plan) = self.plan(key)?;
        match plan {
            Plan::Nothing => None,
            // These need no Ceph, and must not wait for one that is down.
            Plan::Take | Plan::HandBack if volume.hold.as_ref().is_none_or(|hold| hold.stamp.is_none()) => {
                Some(String::new())
            }
            _ => Some(volume.cluster_id()?.id.into()),
        }
    }

    async fn reconcile(&self, key: &str) -> Next {
        let Some((volume, plan)) = self.plan(key) else { return Next::Done };
        let error = match self.apply(&volume, plan).await {
            Ok(next) => return next,
            Err(VolumeError::Api(error)) if error.is_passing() => return Next::Retry,
            Err(error) => error,
        };
        let remedy = match error.ceph_reason() {
            Some(Reason::ImageHasSnapshots) => "; remove them with `rbd-sidecar snapshot delete`",
            _ => "",
        };
        let state = if volume.hold.is_some() { "it stays held" } else { "its deletes are not held" };
        let message = format!("{state}: {error}{remedy}");
        self.shared.context.writer.publish(&volume.subject(), EventReason::HoldFailed, message).await;
        Next::Retry
    }
}

impl Keeper {
    fn plan(&self, key: &str) -> Option<(Arc<Stored<Volume>>, Plan)> {
        let Shared { context, settings, .. } = &*self.shared;
        let store = &context.store;
        let volume = store.volumes.get(key).filter(|volume| settings.classes.serves(&volume.class))?;
        let claim = store.claim_of(&volume);
        let namespace = volume.claim.as_ref().and_then(|claim| store.namespaces.get(claim.namespace()));
        let of_class = store.classes.get(&volume.class).and_then(|class| class.preferences.clone());
        let preferences = [of_class, namespace.map(|found| found.0.clone())];
        let plan =
            Facts { volume: &volume, claim: claim.as_deref().map(|claim| &claim.record), preferences }.plan();
        Some((volume, plan))
    }

    async fn apply(&self, volume: &Arc<Stored<Volume>>, plan: Plan) -> Result<Next, VolumeError> {
        let context = &*self.shared.context;
        if context.writer.is_dry_run() {
            tracing::info!(object = volume.subject().to_string(), ?plan, "dry run: would change its hold");
            return Ok(Next::Done);
        }
        match plan {
            Plan::Nothing => {}
            Plan::Take => {
                let provisioner = Some(volume.provisioned_by.to_string()).filter(|name| !name.is_empty());
                let period_seconds = context.images.policy().trash_period.as_secs();
                self.write(
                    volume,
                    &Hold { by: context.state_namespace.clone(), period_seconds, provisioner, stamp: None },
                )
                .await?;
            }
            Plan::HandBack => drop(hand_back(context, volume, None).await?),
            Plan::Stamp => self.stamp(volume).await?,
            Plan::Unstamp => self.set_stamp(volume, None).await?,
            Plan::EndAt(stamp) => {
                let left = |now| {
                    Duration::try_from(stamp.until.duration_since(now)).ok().filter(|left| !left.is_zero())
                };
                let left = match self.estimated_time().and_then(left) {
                    Some(left) => Some(left),
                    None => left(self.server_time().await?),
                };
                if let Some(left) = left {
                    return Ok(Next::After(left.min(LONGEST_WAIT)));
                }
                if !hand_back(context, volume, Some(&stamp)).await? {
                    self.stamp(volume).await?;
                }
            }
        }
        Ok(Next::Done)
    }

    async fn stamp(&self, volume: &Arc<Stored<Volume>>) -> Result<(), VolumeError> {
        let Context { images, writer, state_namespace, .. } = &*self.shared.context;
        let Some(hold) = &volume.hold else { return Ok(()) };
        let stamp = plan::stamp(volume, hold, images.policy().trash_period, self.server_time().await?);
        let until = stamp.until;
        self.set_stamp(volume, Some(stamp)).await?;
        let claim = volume.claim.clone().unwrap_or_default();
        let message = format!(
            "the sidecar of namespace {state_namespace} holds it until {until}; `rbd-sidecar undelete -n {} pvc/{}` brings the claim back",
            claim.namespace(),
            claim.name()
        );
        writer.publish(&volume.subject(), EventReason::VolumeHeld, message).await;
        Ok(())
    }

    /// On the image first, so that a kill in between gives a later delete.
    async fn set_stamp(
        &self,
        volume: &Arc<Stored<Volume>>,
        stamp: Option<HoldStamp>,
    ) -> Result<(), VolumeError> {
        let Some(hold) = volume.hold.as_deref() else { return Ok(()) };
        stamp_image(&self.shared.context, volume, stamp.clone()).await?;
        Ok(self.write(volume, &Hold { stamp, ..hold.clone() }).await?)
    }

    async fn write(&self, volume: &Arc<Stored<Volume>>, hold: &Hold) -> Result<(), ApiError> {
        let Context { writer, store, .. } = &*self.shared.context;
        store.volumes.learn(writer.patch(volume, Precondition::Unchanged, hold.patch()).await?);
        Ok(())
    }

    async fn server_time(&self) -> Result<Timestamp, ApiError> {
        let now = self.shared.context.reader.server_time().await?;
        *self.clock.lock() = Some((Instant::now(), now));
        Ok(now)
    }

    fn estimated_time(&self) -> Option<Timestamp> {
        let (read, time) = self.clock.lock().filter(|(read, _)| read.elapsed() < CLOCK_KEPT_FOR)?;
        time.checked_add(read.elapsed()).ok()
    }

    async fn count(&self) {
        let Shared { context, metrics, .. } = &*self.shared;
        loop {
            let now = self.estimated_time().unwrap_or_else(Timestamp::now);
            let mut held = HeldVolumes::default();
            for volume in context.store.volumes.all() {
                let Some(hold) = &volume.hold else { continue };
                if !volume.is_released() {
                    held.bound += 1;
                    continue;
                }
                held.bytes = held.bytes.saturating_add(volume.capacity);
                let is_on_time = hold.stamp.as_ref().is_some_and(|stamp| stamp.until > now);
                *if is_on_time { &mut held.waiting } else { &mut held.overdue } += 1;
            }
            metrics.volumes.set_held(&held);
            sleep(COUNT_INTERVAL).await;
        }
    }

    async fn show_life(&self) {
        let Shared { context, settings, .. } = &*self.shared;
        let classes = &settings.classes.0;
        let mut record = context.records().handle(&stable_hash(&classes.join(",")));
        loop {
            let save = async {
                record.overwrite(&Holder { classes: classes.clone(), seen: self.server_time().await? }).await
            };
            let saved = save
                .await
                .inspect_err(|error| tracing::warn!(%error, "cannot tell the audit that holds are served"));
            sleep(if saved.is_ok() { Holder::INTERVAL } else { CLOCK_KEPT_FOR }).await;
        }
    }
}

/// Only the leader counts.
impl Drop for Keeper {
    fn drop(&mut self) {
        self.shared.metrics.volumes.set_held(&HeldVolumes::default());
    }
}
