//! Carries out a plan. Each write names the version that it was decided on, and the image is grown
//! before anything says so; so it is safe to be killed, or raced by another expander, at any step.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::plan::{Facts, MANAGER_TIME, Plan, Refusal};
use super::status_patch;
use super::witness::Witness;
use crate::fault::hold_at;
use crate::images::{Inspect, Resize, ResizeMode};
use crate::kubernetes::Context;
use crate::kubernetes::access::Location;
use crate::kubernetes::events::{EventReason, REPEAT_AFTER, Subject};
use crate::kubernetes::problem::Problem;
use crate::kubernetes::queue::Next;
use crate::kubernetes::records::{Claim, Class, PRE_RESIZE_CAPACITY, Progress, Volume};
use crate::kubernetes::table::Stored;
use crate::model::Size;
use crate::model::size::{human, quantity};

const HEAD_START: Duration = Duration::from_millis(250);

/// A claim with its volume and class, as we last saw them.
pub struct Expansion<'a> {
    context: &'a Context,
    witness: &'a Witness,
    claim: Arc<Stored<Claim>>,
    pub volume: Arc<Stored<Volume>>,
    class: Option<Arc<Stored<Class>>>,
}

impl<'a> Expansion<'a> {
    pub fn find(context: &'a Context, witness: &'a Witness, key: &str) -> Option<Self> {
        let claim = context.cache.claims.get(key)?;
        let volume =
            context.cache.volumes.get(&claim.volume).filter(|volume| context.serves_class(&volume.class))?;
        Some(Self { context, witness, class: context.cache.classes.get(&volume.class), claim, volume })
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            claim: &self.claim,
            volume: &self.volume,
            class: self.class.as_deref().map(|class| &**class),
            minor_version: self.context.cache.minor_version(),
            max_size: self.context.images.policy().max_image_size,
            witnessed: self.witness.age(&self.claim.key, &self.volume),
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

    pub async fn step(&mut self) -> Result<Next, Problem> {
        self.context.cache.refresh_version().await?;
        match self.facts().plan() {
            Plan::Nothing | Plan::AwaitNode => {}
            Plan::Grow(size) => return self.expand(size).await,
            Plan::Verify(size) if !self.image_fills_volume().await? => return self.expand(size).await,
            Plan::Verify(_) => self.witness.record(&self.claim.key, &self.volume),
            Plan::AwaitManager(time) => return Ok(Next::After(time)),
            Plan::Finish => self.claim = self.write_status(&self.facts().grown(), "").await?,
            Plan::Tidy => self.tidy().await?,
            Plan::Unmountable => {
                let message = format!(
                    "Kubernetes 1.{} can no longer mount or expand volume {}, since 1.31 removed spec.rbd; its data is \
                     intact, so re-create it as a static ceph-csi volume (docs/static-csi.md)",
                    self.context.cache.minor_version(),
                    self.volume.name
                );
                self.say(EventReason::VolumeUnsupported, message).await;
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

    async fn image_fills_volume(&self) -> Result<bool, Problem> {
        let Location { image, route } = self.context.access.locate(&self.volume, self.facts().class).await?;
        let info = self.context.access.run(&route, Subject::Claim(&self.claim), Inspect(image)).await?;
        Ok(info.layout.size >= self.volume.capacity)
    }

    async fn expand(&mut self, size: Size) -> Result<Next, Problem> {
        let Context { access, cache, options, events, images, .. } = self.context;
        images.policy().check_pool(&self.volume.pool)?;
        // With no namesake nothing can refuse it any more, so the mark need not wait for the Secret.
        let is_alone = cache.volumes.indexed(&self.volume.image_key()).len() == 1;
        let early_status = if is_alone { self.facts().growing() } else { self.claim.progress.clone() };
        let (location, claim) = tokio::join!(
            access.locate(&self.volume, self.facts().class),
            self.write_status(&early_status, "")
        );
        self.claim = claim?;
        let location = location?;
        if let Some(other) =
            self.context.sharer(&self.volume.name, &location, |other| other.phase == "Bound").await
        {
            self.refuse(&Refusal::SharedImage(other)).await;
            // It may also end because the other volume's cluster answers, with another fsid.
            return Ok(Next::Retry);
        }
        if options.dry_run {
            return self.rehearse(location, size).await;
        }
        if !is_alone {
            self.claim = self.write_status(&self.facts().growing(), "").await?;
        }
        hold_at("claim-marked");

        let (image, claim) = (&location.image, self.claim.clone());
        let message = format!("growing image {image} of volume {} to {size}", self.volume.name);
        let (growing, ended) = oneshot::channel::<()>();
        let announce = async {
            // The work goes first, unless it is slow.
            let _ = timeout(HEAD_START, ended).await;
            events.publish(Subject::Claim(&claim), EventReason::Resizing, message).await;
        };
        let real_size = tokio::join!(announce, self.grow(&location, size).inspect(|_| drop(growing))).1?;
        self.witness.record(&self.claim.key, &self.volume);
        hold_at("volume-grown");

        let finished = if self.facts().yields_status() {
            Ok(Next::After(MANAGER_TIME))
        } else {
            self.write_status(&self.facts().grown(), "").await.map(|_| Next::Done)
        };
        if finished.is_ok() {
            events.forget_warnings(Subject::Claim(&self.claim));
        }
        // The news holds even if kube-controller-manager was first to write the status.
        let done = format!("image {image} is now {}", human(real_size));
        if self.volume.needs_node() {
            self.say(
                EventReason::FileSystemResizeRequired,
                format!("{done}; the node grows the file system once it is mounted"),
            )
            .await;
        } else {
            self.say(EventReason::VolumeResizeSuccessful, done).await;
        }
        finished
    }

    /// Grows the image and then the PV, and returns the real size.
    async fn grow(&mut self, location: &Location, size: Size) -> Result<u64, Problem> {
        let job =
            Resize { image: location.image.clone(), size, mode: ResizeMode::AcceptLarger, expected_id: None };
        let real_size = self
            .context
            .access
            .run(&location.route, Subject::Claim(&self.claim), job)
            .await?
            .info
            .layout
            .size;
        hold_at("image-grown");
        self.record_capacity(real_size).await.map(|()| real_size)
    }

    /// Reads the image too, so that a dry run shows which Secrets and monitors would fail.
    async fn rehearse(&self, Location { image, route }: Location, size: Size) -> Result<Next, Problem> {
        let current = self
            .context
            .access
            .run(&route, Subject::Claim(&self.claim), Inspect(image.clone()))
            .await?
            .layout
            .size;
        let (claim, volume) = (&*self.claim.key, &self.volume.name);
        tracing::info!(claim, volume, %image, before_bytes = current, after_bytes = size.bytes().max(current), "dry run: would grow");
        Ok(Next::Done)
    }

    async fn record_capacity(&mut self, real_size: u64) -> Result<(), Problem> {
        // A claim that is re-created from here on starts at the old size, so its file system still grows.
        let needs_annotation = self.volume.needs_node() && !self.volume.has_pre_resize_capacity;
        if real_size != self.volume.capacity || needs_annotation {
            let mut patch = json!({"spec": {"capacity": {"storage": quantity(real_size)}}});
            if needs_annotation {
                patch["metadata"]["annotations"][PRE_RESIZE_CAPACITY] =
                    quantity(self.claim.progress.capacity).into();
            }
            self.write_volume(patch).await?;
            self.context.metrics.claim_grown(&self.claim.key);
        }
        Ok(())
    }

    async fn tidy(&mut self) -> Result<(), Problem> {
        if self.context.options.dry_run {
            tracing::info!(
                claim = &*self.claim.key,
                "dry run: would clear the marks of a finished expansion"
            );
            return Ok(());
        }
        self.claim = self.write_status(&self.facts().settled(), "").await?;
        if self.volume.has_pre_resize_capacity {
            self.write_volume(json!({"metadata": {"annotations": {PRE_RESIZE_CAPACITY: null}}})).await?;
        }
        Ok(())
    }

    async fn write_status(&self, wanted: &Progress, error: &str) -> Result<Arc<Stored<Claim>>, Problem> {
        if *wanted == self.claim.progress || self.context.options.dry_run {
            return Ok(self.claim.clone());
        }
        let status = status_patch::between(&self.claim.progress, wanted, error, Timestamp::now());
        let patch =
            Patch::Strategic(json!({"metadata": {"resourceVersion": self.claim.version}, "status": status}));
        let written =
            self.claims().patch_status(&self.claim.name.name, &PatchParams::default(), &patch).await;
        self.context.cache.claims.learn(written.map_err(Problem::trying_to("update the claim's status"))?)
    }

    async fn write_volume(&mut self, mut patch: Value) -> Result<(), Problem> {
        patch["metadata"]["resourceVersion"] = self.volume.version.clone().into();
        let written =
            self.volumes().patch(&self.volume.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        self.volume =
            self.context.cache.volumes.learn(written.map_err(Problem::trying_to("update the volume"))?)?;
        Ok(())
    }

    /// After a conflict. Usually the watch has already brought the change.
    pub async fn reread(&self) -> Result<(), Problem> {
        let cache = &self.context.cache;
        let now = Self::find(self.context, self.witness, &self.claim.key);
        if now.is_some_and(|now| {
            now.claim.version == self.claim.version && now.volume.version == self.volume.version
        }) {
            let (claims, volumes) = (self.claims(), self.volumes());
            let both = tokio::try_join!(claims.get(&self.claim.name.name), volumes.get(&self.volume.name));
            let (claim, volume) = both.map_err(Problem::trying_to("read the claim and its volume"))?;
            cache.claims.learn(claim).and(cache.volumes.learn(volume))?;
        }
        Ok(())
    }

    pub async fn report(&self, problem: &Problem) {
        let message = format!("cannot expand volume {}: {problem}", self.volume.name);
        self.say(EventReason::VolumeResizeFailed, message).await;
    }

    async fn refuse(&self, refusal: &Refusal) {
        self.say(
            EventReason::VolumeResizeRefused,
            format!("not expanding volume {}: {refusal}", self.volume.name),
        )
        .await;
    }

    async fn say(&self, reason: EventReason, message: String) {
        self.context.events.publish(Subject::Claim(&self.claim), reason, message).await;
    }

    fn claims(&self) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.context.client.clone(), &self.claim.name.namespace)
    }

    fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.context.client.clone())
    }
}
