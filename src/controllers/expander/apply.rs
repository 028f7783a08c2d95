//! Carries out a growth plan. Each write names the version that it was decided on, and the image is grown
//! before anything says so; so it is safe to be killed, or raced by another expander, at any step.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Expander;
use super::room::shortage;
use crate::controllers::Shared;
use crate::fault::{hold_at, settable};
use crate::images::{Inspect, Resize, ResizeMode};
use crate::kubernetes::api::{EventReason, Precondition, REPEAT_AFTER, Stored};
use crate::kubernetes::expansion::status_patch;
use crate::kubernetes::expansion::{ExpansionFacts, ExpansionPlan, ExpansionRefusal, MANAGER_TIME};
use crate::kubernetes::locate::{Location, VolumeError};
use crate::kubernetes::objects::{Claim, Class, PRE_RESIZE_CAPACITY, ResizeState, Volume};
use crate::kubernetes::runtime::Next;
use crate::kubernetes::{Context, Intent, Verb, users};
use crate::model::size::{human, quantity};
use crate::model::{Layout, Size};

/// A growth that takes longer says on the claim that it is under way. A quicker one only says that it is done.
const QUICK: Duration = Duration::from_millis(250);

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
        let Shared { context, settings, .. } = &*expander.shared;
        let store = &context.store;
        let claim = store.claims.get(key)?;
        let volume =
            store.volumes.get(&claim.volume).filter(|volume| settings.classes.serves(&volume.class))?;
        Some(Self { expander, context, class: store.classes.get(&volume.class), claim, volume })
    }

    pub fn facts(&self) -> ExpansionFacts<'_> {
        ExpansionFacts {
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
            ExpansionPlan::Nothing | ExpansionPlan::AwaitNode => {}
            ExpansionPlan::Grow(size) => return self.expand(size).await,
            ExpansionPlan::Verify(size) if !self.image_fills_volume().await? => {
                return self.expand(size).await;
            }
            ExpansionPlan::Verify(_) => self.expander.verified.record(&self.claim.name.0, &self.volume),
            ExpansionPlan::AwaitManager(time) => return Ok(Next::After(time)),
            ExpansionPlan::Finish => self.claim = self.write_status(&self.facts().grown(), "").await?,
            ExpansionPlan::Tidy => self.tidy().await?,
            ExpansionPlan::Unmountable => {
                let message = format!(
                    "Kubernetes 1.{} can no longer mount or expand volume {}, since 1.31 removed spec.rbd; its data is \
                     intact, so move it to ceph-csi with `rbd-sidecar migrate` (docs/migrate.md)",
                    self.context.store.minor_version(),
                    self.volume.name
                );
                self.publish(EventReason::VolumeUnsupported, message).await;
                if self.claim.request > self.claim.resize.capacity {
                    return Ok(Next::After(REPEAT_AFTER));
                }
            }
            ExpansionPlan::Refuse(refusal) => {
                self.refuse(&refusal).await;
                if let (ExpansionRefusal::TooLarge { .. }, Some(status)) =
                    (&refusal, self.facts().infeasible())
                {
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
        self.expander.shared.burst.count();
        let outcome = self.carry_out(size).await;
        if outcome.as_ref().is_err_and(|error| !error.is_conflict()) {
            // The first failure is the one to report, and the retry marks the claim if this does not.
            let _ = self.mark_resizing().await;
        }
        outcome
    }

    async fn carry_out(&mut self, size: Size) -> Result<Next, VolumeError> {
        let Self { context, expander, .. } = *self;
        let location = context.locate(&self.volume).await?;
        if let Some(refusal) =
            users::others_than(context, &self.volume.name, &location).await.growth_refusal()
        {
            self.refuse(&refusal).await;
            // It may also end because the other volume's cluster answers, with another fsid.
            return Ok(Next::Retry);
        }
        if !self.facts().may_grow_unmarked() {
            self.mark_resizing().await?;
        }
        hold_at("image-located");

        let image = &location.image;
        let subject = self.claim.subject();
        let grown = self.grow(&location, size).await;
        self.announce(&location, size).await;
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
    async fn grow(&mut self, location: &Location, size: Size) -> Result<Layout, VolumeError> {
        let subject = &self.claim.subject();
        let job =
            Resize { image: location.image.clone(), size, mode: ResizeMode::AcceptLarger, expected_id: None };
        let resize = self.context.images.run(location.route.call(subject, None), job);
        let intent = Intent { subject, verb: Verb::Grow, bytes: Some(size.bytes()) };
        let mut resize = std::pin::pin!(self.context.change_image(location, intent, resize));
        let resized = match timeout(settable("quick", QUICK), &mut resize).await {
            Ok(resized) => resized,
            Err(_) => {
                self.announce(location, size).await;
                // The PV has to follow the image in any case. A lasting cause also fails the next write of the status.
                tokio::join!(resize, self.mark_resizing()).0
            }
        };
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
                    quantity(self.claim.resize.capacity).into();
            }
            self.write_volume(patch).await?;
            self.expander.shared.metrics.claim_grown(&self.claim.name.0);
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

    /// Writes nothing if the claim has the condition already.
    async fn mark_resizing(&mut self) -> Result<(), VolumeError> {
        self.claim = self.write_status(&self.facts().growing(), "").await?;
        Ok(())
    }

    /// The writer drops a repeat.
    async fn announce(&self, Location { image, .. }: &Location, size: Size) {
        let message = format!("growing image {image} of volume {} to {size}", self.volume.name);
        self.expander.report_progress(&self.claim.subject(), EventReason::Resizing, message).await;
    }

    async fn write_status(
        &self,
        wanted: &ResizeState,
        error: &str,
    ) -> Result<Arc<Stored<Claim>>, VolumeError> {
        if *wanted == self.claim.resize {
            return Ok(self.claim.clone());
        }
        let patch =
            json!({"status": status_patch::between(&self.claim.resize, wanted, error, Timestamp::now())});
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
        self.expander.shared.causes.note(self.claim.uid, error);
        let message = format!("cannot expand volume {}: {error}", self.volume.name);
        self.publish(EventReason::VolumeResizeFailed, message).await;
    }

    async fn refuse(&self, refusal: &ExpansionRefusal) {
        self.expander.shared.causes.note(self.claim.uid, refusal);
        let message = format!("not expanding volume {}: {refusal}", self.volume.name);
        self.publish(EventReason::VolumeResizeRefused, message).await;
    }

    async fn publish(&self, reason: EventReason, message: String) {
        self.context.writer.publish(&self.claim.subject(), reason, message).await;
    }
}
