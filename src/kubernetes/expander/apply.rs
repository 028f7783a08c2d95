//! Carries out a growth plan. Each write names the version that it was decided on, and the image is grown
//! before anything says so; so it is safe to be killed, or raced by another expander, at any step.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::room::shortage;
use super::{Expander, status_patch};
use crate::fault::hold_at;
use crate::images::{Inspect, Resize, ResizeMode};
use crate::kubernetes::api::{EventReason, Precondition, REPEAT_AFTER, Stored};
use crate::kubernetes::runtime::Next;
use crate::kubernetes::volumes::growth::{Facts, MANAGER_TIME, Plan, Refusal};
use crate::kubernetes::volumes::{
    Claim, Class, Location, PRE_RESIZE_CAPACITY, Progress, Volume, VolumeError,
};
use crate::kubernetes::{Context, Intent, Verb, users};
use crate::model::size::{human, quantity};
use crate::model::{Layout, Size};

const HEAD_START: Duration = Duration::from_millis(250);

/// When a claim gets the condition `Resizing`.
#[derive(Clone, Copy, PartialEq)]
enum Mark {
    /// While the Secret is being read, and so before the image grows.
    First,
    /// After the check for a shared image, and before the image grows.
    UnlessRefused,
    /// While the image grows, or after a failure.
    Meanwhile,
    AfterFailure,
}

/// A claim with its volume and class, as we last saw them.
pub struct Expansion<'a> {
    expander: &'a Expander,
    context: &'a Context,
    claim: Arc<Stored<Claim>>,
    pub volume: Arc<Stored<Volume>>,
    class: Option<Arc<Stored<Class>>>,
}

impl<'a> Expansion<'a> {
    pub fn find(expander: &'a Expander, key: &str) -> Option<Self> {
        let (context, store) = (&*expander.context, &expander.context.store);
        let claim = store.claims.get(key)?;
        let volume =
            store.volumes.get(&claim.volume).filter(|volume| expander.classes.serves(&volume.class))?;
        Some(Self { expander, context, class: store.classes.get(&volume.class), claim, volume })
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            claim: &self.claim,
            volume: &self.volume,
            class: self.class.as_deref().map(|class| &**class),
            minor_version: self.context.store.minor_version(),
            max_size: self.context.images.policy().max_image_size,
            verified: self.expander.verified.age(&self.claim.name.0, &self.volume),
        }
    }

    /// For claims that were stuck before we started. The condition's time has whole seconds only.
    pub fn waited(&self) -> Duration {
        let since = self
            .claim
            .resizing_since
            .and_then(|since| Duration::try_from(Timestamp::now().duration_since(since)).ok());
        since.unwrap_or_default().saturating_sub(Duration::from_secs(1))
    }

    pub async fn step(&mut self) -> Result<Next, VolumeError> {
        match self.facts().plan() {
            Plan::Nothing | Plan::AwaitNode => {}
            Plan::Grow(size) => return self.expand(size).await,
            Plan::Verify(size) if !self.image_fills_volume().await? => return self.expand(size).await,
            Plan::Verify(_) => self.expander.verified.record(&self.claim.name.0, &self.volume),
            Plan::AwaitManager(time) => return Ok(Next::After(time)),
            Plan::Finish => self.claim = self.write_status(&self.facts().grown(), "").await?,
            Plan::Tidy => self.tidy().await?,
            Plan::Unmountable => {
                let message = format!(
                    "Kubernetes 1.{} can no longer mount or expand volume {}, since 1.31 removed spec.rbd; its data is \
                     intact, so move it to ceph-csi with `rbd-sidecar migrate` (docs/migrate.md)",
                    self.context.store.minor_version(),
                    self.volume.name
                );
                self.publish(EventReason::VolumeUnsupported, message).await;
                if self.claim.request > self.claim.progress.capacity {
                    return Ok(Next::After(REPEAT_AFTER));
                }
            }
            Plan::Refuse(refusal) => {
                self.refuse(&refusal).await;
                if let (Refusal::TooLarge { .. }, Some(status)) = (&refusal, self.facts().infeasible()) {
                    self.claim = self.write_status(&status, &refusal.to_string()).await?;
                }
                // The cause is in an object that we watch. This only keeps the event from expiring.
                return Ok(Next::After(REPEAT_AFTER));
            }
        }
        Ok(Next::Done)
    }

    async fn image_fills_volume(&self) -> Result<bool, VolumeError> {
        let Location { image, route } = self.context.locate(&self.volume).await?;
        let info = self.context.locator.ask(&route, self.claim.subject(), Inspect(image)).await?;
        Ok(info.layout.size >= self.volume.capacity)
    }

    async fn expand(&mut self, size: Size) -> Result<Next, VolumeError> {
        self.context.images.policy().check_pool(&self.volume.pool)?;
        let is_in_burst = self.expander.burst.count();
        let mark = if self.context.store.volumes.indexed(&self.volume.image).len() > 1 {
            Mark::UnlessRefused
        } else if !self.facts().may_grow_unmarked() {
            Mark::First
        } else if is_in_burst {
            Mark::AfterFailure
        } else {
            Mark::Meanwhile
        };
        let outcome = self.carry_out(size, mark).await;
        let has_failed = outcome.as_ref().is_err_and(|error| !error.is_conflict());
        if has_failed && matches!(mark, Mark::Meanwhile | Mark::AfterFailure) {
            // The first failure is the one to report, and the retry marks the claim if this does not.
            let _ = self.write_status(&self.facts().growing(), "").await;
        }
        outcome
    }

    async fn carry_out(&mut self, size: Size, mark: Mark) -> Result<Next, VolumeError> {
        let (context, expander) = (self.context, self.expander);
        let (location, claim) = tokio::join!(context.locate(&self.volume), self.mark_if(mark == Mark::First));
        self.claim = claim?;
        let location = location?;
        if let Some(refusal) =
            users::others_than(context, &self.volume.name, &location).await.growth_refusal()
        {
            self.refuse(&refusal).await;
            // It may also end because the other volume's cluster answers, with another fsid.
            return Ok(Next::Retry);
        }
        self.claim = self.mark_if(mark == Mark::UnlessRefused).await?;
        hold_at("image-located");

        let (image, subject) = (&location.image, self.claim.subject());
        let message = format!("growing image {image} of volume {} to {size}", self.volume.name);
        let (growing, ended) = oneshot::channel::<()>();
        let announce = async {
            // The work goes first, unless it is slow.
            let _ = timeout(HEAD_START, ended).await;
            expander.report_progress(&subject, EventReason::Resizing, message).await;
        };
        let ((), grown) = tokio::join!(announce, self.grow(&location, size, mark).inspect(|_| drop(growing)));
        let layout = grown?;
        self.expander.verified.record(&self.claim.name.0, &self.volume);
        hold_at("volume-grown");
        // Before the status, on which `grow --wait` stops looking.
        if let Some(message) = shortage(&context.images, &location, &layout).await {
            self.publish(EventReason::PoolOvercommitted, message).await;
        }

        let finished = if self.facts().yields_status() {
            Ok(Next::After(MANAGER_TIME))
        } else {
            self.write_status(&self.facts().grown(), "").await.map(|_| Next::Done)
        };
        if finished.as_ref().err().is_none_or(VolumeError::is_conflict) {
            context.writer.forget_warnings(&subject);
        }
        // The news holds even if kube-controller-manager was first to write the status.
        let done = format!("image {image} is now {}", human(layout.size));
        if self.volume.needs_node() {
            let message = format!("{done}; the node grows the file system once it is mounted");
            expander.report_progress(&subject, EventReason::FileSystemResizeRequired, message).await;
        } else {
            expander.report_progress(&subject, EventReason::VolumeResizeSuccessful, done).await;
        }
        finished
    }

    /// Grows the image and then the PV, and returns the image as it is now.
    async fn grow(&mut self, location: &Location, size: Size, mark: Mark) -> Result<Layout, VolumeError> {
        let subject = &self.claim.subject();
        let job =
            Resize { image: location.image.clone(), size, mode: ResizeMode::AcceptLarger, expected_id: None };
        let resize = self.context.images.run(location.route.call(subject, None), job);
        let intent = Intent { subject, verb: Verb::Grow, bytes: Some(size.bytes()) };
        let (resized, marked) = tokio::join!(
            self.context.change_image(location, intent, resize),
            self.mark_if(mark == Mark::Meanwhile)
        );
        // The PV has to follow the image in any case. A lasting cause also fails the next write of the status.
        if let Ok(claim) = marked {
            self.claim = claim;
        }
        let layout = resized?.info.layout;
        hold_at("image-grown");
        self.record_capacity(layout.size).await?;
        Ok(layout)
    }

    async fn record_capacity(&mut self, real_size: u64) -> Result<(), VolumeError> {
        // A claim that is re-created from here on starts at the old size, so its file system still grows.
        let needs_annotation = self.volume.needs_node() && !self.volume.has_pre_resize_capacity;
        if real_size != self.volume.capacity || needs_annotation {
            let mut patch = json!({"spec": {"capacity": {"storage": quantity(real_size)}}});
            if needs_annotation {
                patch["metadata"]["annotations"][PRE_RESIZE_CAPACITY] =
                    quantity(self.claim.progress.capacity).into();
            }
            self.write_volume(patch).await?;
            self.expander.metrics.claim_grown(&self.claim.name.0);
        }
        Ok(())
    }

    async fn tidy(&mut self) -> Result<(), VolumeError> {
        self.claim = self.write_status(&self.facts().settled(), "").await?;
        if self.volume.has_pre_resize_capacity {
            self.write_volume(json!({"metadata": {"annotations": {PRE_RESIZE_CAPACITY: null}}})).await?;
        }
        Ok(())
    }

    async fn mark_if(&self, is_due: bool) -> Result<Arc<Stored<Claim>>, VolumeError> {
        if is_due { self.write_status(&self.facts().growing(), "").await } else { Ok(self.claim.clone()) }
    }

    async fn write_status(&self, wanted: &Progress, error: &str) -> Result<Arc<Stored<Claim>>, VolumeError> {
        if *wanted == self.claim.progress {
            return Ok(self.claim.clone());
        }
        let patch =
            json!({"status": status_patch::between(&self.claim.progress, wanted, error, Timestamp::now())});
        let written = self.context.writer.patch(&self.claim, Precondition::Unchanged, patch).await?;
        Ok(self.context.store.claims.learn(written))
    }

    async fn write_volume(&mut self, patch: Value) -> Result<(), VolumeError> {
        let written = self.context.writer.patch(&self.volume, Precondition::Unchanged, patch).await?;
        self.volume = self.context.store.volumes.learn(written);
        Ok(())
    }

    /// After a conflict. Usually the watch has already brought the change.
    pub async fn reread(&self) -> Result<(), VolumeError> {
        let Context { reader, store, .. } = self.context;
        let is_same =
            |now: Self| now.claim.version == self.claim.version && now.volume.version == self.volume.version;
        if Self::find(self.expander, &self.claim.name.0).is_some_and(is_same)
            && let (Some(claim), Some(volume)) =
                tokio::try_join!(reader.get(&self.claim.name.0), reader.get(&self.volume.name))?
        {
            store.claims.learn(claim);
            store.volumes.learn(volume);
        }
        Ok(())
    }

    pub async fn report(&self, error: &VolumeError) {
        self.context.causes.note(self.claim.uid, error);
        let message = format!("cannot expand volume {}: {error}", self.volume.name);
        self.publish(EventReason::VolumeResizeFailed, message).await;
    }

    async fn refuse(&self, refusal: &Refusal) {
        self.context.causes.note(self.claim.uid, refusal);
        let message = format!("not expanding volume {}: {refusal}", self.volume.name);
        self.publish(EventReason::VolumeResizeRefused, message).await;
    }

    async fn publish(&self, reason: EventReason, message: String) {
        self.context.writer.publish(&self.claim.subject(), reason, message).await;
    }
}
