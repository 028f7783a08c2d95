//! Gives a claim an image and a PV.
//!
//! A finalizer goes on the claim before the image is created, and comes off once the PV exists. So
//! at any moment something in Kubernetes leads to the image, and a crash cannot leak it.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::plan::{self, Placement};
use super::{DELETE_TIMEOUT, Provisioner};
use crate::fault::hold_at;
use crate::images::{Delete, Inspect, resolve};
use crate::kubernetes::Context;
use crate::kubernetes::access::Location;
use crate::kubernetes::events::{EventReason, REPEAT_AFTER, Subject};
use crate::kubernetes::problem::Problem;
use crate::kubernetes::queue::{Controller, Next};
use crate::kubernetes::records::{Claim, Class, FINALIZER_OWNER, PROVISIONING_FINALIZER};
use crate::model::{Error, Host, Monitor, Monitors, Reason, size};

/// Says where the image of a claim with our finalizer is. Users can write it, so it is only ever
/// compared with what the class says, never followed.
const PLACEMENT_ANNOTATION: &str = "rbd-sidecar/provisioning-image";

pub struct Creator(pub Arc<Provisioner>);

impl Controller for Creator {
    fn lane(&self, key: &str) -> Option<String> {
        let Provisioner { context, name, .. } = &*self.0;
        let claim = context.cache.claims.get(key).filter(|claim| context.serves_class(&claim.class))?;
        let class = context.cache.classes.get(&claim.class);
        let is_wanted = class.as_ref().is_some_and(|class| plan::should_provision(name, &claim, class));
        let is_unfinished =
            claim.has_our_finalizer && claim.finalizer_owner.as_ref().is_none_or(|owner| owner == name);
        (is_unfinished || is_wanted && context.cache.volumes.get(&plan::volume_name(&claim)).is_none())
            .then(|| claim.class.clone())
    }

    async fn reconcile(&self, key: &str) -> Next {
        let Some(claim) = self.0.context.cache.claims.get(key) else { return Next::Done };
        let on_failure = if claim.is_deleting {
            EventReason::ProvisioningCleanupFailed
        } else {
            EventReason::ProvisioningFailed
        };
        self.0.attempt(Subject::Claim(&claim), on_failure, self.advance(&claim)).await
    }
}

impl Creator {
    async fn advance(&self, cached: &Claim) -> Result<Next, Problem> {
        let Provisioner { context, name, .. } = &*self.0;
        let claims = Api::<PersistentVolumeClaim>::namespaced(context.client.clone(), &cached.name.namespace);
        let Some(object) =
            claims.get_opt(&cached.name.name).await.map_err(Problem::trying_to("read the claim"))?
        else {
            return Ok(Next::Done);
        };
        let claim = Claim::read(object.clone()).ok_or(Problem::Conflict)?;
        let mut order = Order { context, class: context.cache.class(&claim.class), claim, object, claims };

        let volume_name = plan::volume_name(&order.claim);
        let volume =
            order.volumes().get_opt(&volume_name).await.map_err(Problem::trying_to("look for the volume"))?;
        // Once a PV has existed the image may hold data, and its fate is the PV's.
        if volume.is_none() && order.claim.volume != volume_name {
            match order.class.clone().filter(|class| plan::should_provision(name, &order.claim, class)) {
                Some(class) => return order.provision(&class).await,
                None if order.claim.has_our_finalizer => order.withdraw().await?,
                None => {}
            }
        }
        order.set_finalizer(None).await.map(|()| Next::Done)
    }
}

struct Order<'a> {
    context: &'a Context,
    claims: Api<PersistentVolumeClaim>,
    object: PersistentVolumeClaim,
    claim: Claim,
    class: Option<Class>,
}

impl Order<'_> {
    async fn provision(&mut self, class: &Class) -> Result<Next, Problem> {
        let Context { access, images, options, .. } = self.context;
        let spec = self.object.spec.clone().unwrap_or_default();
        let planned = Placement::new(&self.claim, class).and_then(|placement| {
            let job = plan::image(&self.claim, &spec, class, placement.image.clone())?;
            images.policy().check_size(job.size).map(|()| (placement, job))
        });
        let (placement, job) = match planned {
            Ok(planned) => planned,
            Err(error) => {
                self.say(
                    EventReason::ProvisioningFailed,
                    format!("cannot provision with StorageClass {:?}: {error}", class.name),
                )
                .await;
                return Ok(Next::After(REPEAT_AFTER));
            }
        };
        let location = self.locate(&placement).await?;
        // If Ceph cannot be asked now, it could not be asked to clean up, and the finalizer would stick.
        match access.run(&location.route, Subject::Claim(&self.claim), Inspect(location.image.clone())).await
        {
            Ok(_) | Err(Problem::Ceph(Error { reason: Reason::ImageNotFound, .. })) => {}
            Err(problem) => return Err(problem),
        }
        if options.dry_run {
            tracing::info!(claim = %self.claim.name, image = %location.image, size_bytes = job.size.bytes(), "dry run: would provision");
            return Ok(Next::Done);
        }

        self.set_finalizer(Some(placement.describe())).await?;
        self.say(EventReason::Provisioning, format!("creating image {}", location.image)).await;
        hold_at("finalizer-set");
        let bytes = match access.run(&location.route, Subject::Claim(&self.claim), job).await {
            Err(Problem::Ceph(Error { reason: Reason::ImageIncomplete, .. })) => {
                return self.delete_image(location).await.map(|()| Next::Retry);
            }
            created => created?.info.layout.size,
        };
        hold_at("image-created");
        // With --monitor-map these are the current ones, not the class's.
        let monitors = location.route.target.credentials.map_or(placement.monitors, |used| used.monitors);
        let volume = plan::volume(
            &self.claim,
            &spec,
            class,
            &location.image,
            bytes,
            addresses_for_nodes(monitors).await,
        );
        self.volumes()
            .create(&PostParams::default(), &volume)
            .await
            .map_err(Problem::trying_to("create the volume"))?;
        hold_at("volume-created");
        self.say(
            EventReason::ProvisioningSucceeded,
            format!("provisioned volume {} of {}", volume.name_any(), size::human(bytes)),
        )
        .await;
        self.set_finalizer(None).await.map(|()| Next::Done)
    }

    /// The claim was deleted, or bound to another volume, before it got its PV.
    async fn withdraw(&self) -> Result<(), Problem> {
        let placement = self.class.as_ref().and_then(|class| Placement::new(&self.claim, class).ok());
        let placement =
            placement.ok_or_else(|| self.out_of_reach("its StorageClass is gone or was replaced"))?;
        let location = self.locate(&placement).await?;
        if self.context.sharer("", &location, |_| true).await.is_some() {
            return Ok(());
        }
        if self.context.options.dry_run {
            tracing::info!(claim = %self.claim.name, image = %location.image, "dry run: would delete the image of an abandoned claim");
            return Ok(());
        }
        self.delete_image(location).await
    }

    async fn locate(&self, placement: &Placement) -> Result<Location, Problem> {
        let recorded =
            self.object.annotations().get(PLACEMENT_ANNOTATION).filter(|_| self.claim.has_our_finalizer);
        if recorded.is_some_and(|recorded| !placement.is(recorded)) {
            return Err(self.out_of_reach("its StorageClass now names another pool or cluster"));
        }
        let route =
            self.context.access.route(placement.monitors.clone(), Some(placement.login.clone())).await?;
        Ok(Location { image: placement.image.clone(), route })
    }

    fn out_of_reach(&self, why: &str) -> Problem {
        Problem::Other(format!(
            "the image in the claim's annotation {PLACEMENT_ANNOTATION} may exist, but {why}; restore the \
             class, or delete that image and remove the finalizer {PROVISIONING_FINALIZER}"
        ))
    }

    async fn delete_image(&self, Location { image, route }: Location) -> Result<(), Problem> {
        let job = Delete { image, expected_id: None, allow_missing: true, trash_period: None };
        let deleted = self
            .context
            .images
            .delete(route.call(Subject::Claim(&self.claim), Some(DELETE_TIMEOUT)), job)
            .await;
        deleted.map(drop).map_err(|error| route.blame(error))
    }

    /// Adds the finalizer with the image's placement, or removes both.
    async fn set_finalizer(&mut self, placement: Option<String>) -> Result<(), Problem> {
        if self.claim.has_our_finalizer == placement.is_some() || self.context.options.dry_run {
            return Ok(());
        }
        let owner = placement.as_ref().and(self.context.options.provisioner.as_ref());
        let mut metadata = json!({"uid": self.claim.uid, "annotations": {PLACEMENT_ANNOTATION: placement, FINALIZER_OWNER: owner}});
        if placement.is_some() {
            // Only on the claim as we judged it: not on one that has been bound meanwhile.
            metadata["resourceVersion"] = self.object.resource_version().into();
            metadata["finalizers"] = json!([PROVISIONING_FINALIZER]);
        } else {
            metadata["$deleteFromPrimitiveList/finalizers"] = json!([PROVISIONING_FINALIZER]);
        }
        let patch = Patch::Strategic(json!({"metadata": metadata}));
        let written = self.claims.patch(&self.claim.name.name, &PatchParams::default(), &patch).await;
        self.object = written.map_err(Problem::trying_to("change the claim's finalizer"))?;
        self.claim.has_our_finalizer = placement.is_some();
        Ok(())
    }

    async fn say(&self, reason: EventReason, message: String) {
        self.context.events.publish(Subject::Claim(&self.claim), reason, message).await;
    }

    fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.context.client.clone())
    }
}

/// Nodes cannot resolve names in cluster DNS, so a PV gets the addresses. As in the old provisioner,
/// a name with no IPv4 address stays. The kernel takes no `v2:` entries, so those go if others remain.
async fn addresses_for_nodes(monitors: Monitors) -> Vec<String> {
    let has_others = monitors.iter().any(|monitor| monitor.protocol != "v2:");
    let mut addresses = Vec::new();
    for monitor in monitors.iter().filter(|monitor| monitor.protocol != "v2:" || !has_others) {
        let name = Monitor { protocol: "", ..monitor.clone() };
        let mut found = tokio::task::spawn_blocking({
            let name = name.clone();
            move || resolve(&name)
        })
        .await
        .unwrap_or_default();
        found.retain(|address| matches!(address.host, Host::Ip(IpAddr::V4(_))));
        addresses.extend(if found.is_empty() { vec![name] } else { found }.iter().map(Monitor::to_string));
    }
    addresses.dedup();
    addresses
}
