//! Gives a claim an image and a PV.
//!
//! A finalizer goes on the claim before the image is created, and comes off once the PV exists. So
//! at any moment something in Kubernetes leads to the image, and a crash cannot leak it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;

use super::new_volume::{NewVolume, Placement, volume_name};
use super::plan::{Facts, KeepReason, Plan};
use super::removal::remove_image;
use super::{Provisioner, ProvisionerError};
use crate::controllers::Shared;
use crate::fault::hold_at;
use crate::images::{ClaimNames, Inspect, NameClaim};
use crate::kubernetes::api::{ApiError, EventReason, Precondition, REPEAT_AFTER, Stored};
use crate::kubernetes::locate::{Location, VolumeError, addresses_for_nodes};
use crate::kubernetes::objects::{Claim, FINALIZER_OWNER, PLACEMENT, PROVISIONING_FINALIZER, Volume};
use crate::kubernetes::runtime::{Controller, Next};
use crate::kubernetes::{Context, Intent, Verb};
use crate::model::{Reason, size};
use crate::telemetry::Cause;

pub struct Creator(pub Arc<Provisioner>);

impl Controller for Creator {
    const NAME: &str = "provision";

    fn lane(&self, key: &str) -> Option<String> {
        let Shared { context, settings, .. } = &*self.0.shared;
        let claim = context
            .store
            .claims
            .get(key)
            .filter(|claim| claim.unprovisioned.is_some() && settings.classes.serves(&claim.class))?;
        let plan = self.plan(&claim, context.store.volumes.get(&volume_name(&claim)).is_some());
        (!matches!(plan, Plan::Nothing)).then(|| claim.class.to_string())
    }

    async fn reconcile(&self, key: &str) -> Next {
        let Some(claim) = self.0.shared.context.store.claims.get(key) else { return Next::Done };
        let on_failure = if claim.is_deleting {
            EventReason::ProvisioningCleanupFailed
        } else {
            EventReason::ProvisioningFailed
        };
        self.0.attempt((&claim.subject(), claim.uid), on_failure, Box::pin(self.apply(key))).await
    }
}

impl Creator {
    fn plan(&self, claim: &Claim, volume_exists: bool) -> Plan {
        let Shared { context, .. } = &*self.0.shared;
        let name = &self.0.name;
        let class = context.store.class(&claim.class);
        let minor_version = context.store.minor_version();
        let max_size = context.images.policy().max_image_size;
        Facts { provisioner: name, claim, class: class.as_ref(), volume_exists, minor_version, max_size }
            .plan()
    }

    /// Decides again on what the API server says now, since the store may lag behind our own last attempt.
    async fn apply(&self, key: &str) -> Result<Next, ProvisionerError> {
        let Context { reader, writer, .. } = &*self.0.shared.context;
        let Some(claim) = reader.get::<Claim>(key).await? else { return Ok(Next::Done) };
        let volume_exists = reader.get::<Volume>(&volume_name(&claim)).await?.is_some();
        match self.plan(&claim, volume_exists) {
            Plan::Nothing => return Ok(Next::Done),
            Plan::Refuse(refusal) => {
                self.0.shared.causes.note(claim.uid, Cause::Unsupported);
                let message = format!("cannot provision with StorageClass {:?}: {refusal}", claim.class);
                writer.publish(&claim.subject(), EventReason::ProvisioningFailed, message).await;
                return Ok(Next::After(REPEAT_AFTER));
            }
            Plan::Stuck(unreachable) => return Err(unreachable.into()),
            Plan::Provision(new) => self.provision(&claim, &new).await?,
            Plan::Withdraw(placement) => {
                match remove_image(&self.0, &claim.subject(), None, &self.locate(&placement).await?).await {
                    // The image's fate is then that volume's.
                    Ok(_) | Err(ProvisionerError::Kept(_, KeepReason::Shared(_))) => {}
                    Err(error) => return Err(error),
                }
            }
            Plan::Release => {}
        }
        self.remove_finalizer(&claim).await?;
        Ok(Next::Done)
    }

    async fn provision(&self, claim: &Arc<Stored<Claim>>, new: &NewVolume) -> Result<(), VolumeError> {
        let context = &*self.0.shared.context;
        let subject = &claim.subject();
        let location = self.locate(&new.placement).await?;
        let Location { image, route } = &location;
        // If Ceph cannot be asked now, it could not be asked to clean up, and the finalizer would stick.
        if let Err(error) = context.locator.ask(route, subject, Inspect(image.clone())).await
            && error.ceph_reason() != Some(Reason::ImageNotFound)
        {
            return Err(error);
        }
        self.add_finalizer(claim, &new.placement).await?;
        context.writer.publish(subject, EventReason::Provisioning, format!("creating image {image}")).await;
        hold_at("finalizer-set");

        let create = context.images.run(route.call(subject, None), new.job());
        let intent = Intent { subject, verb: Verb::Provision, bytes: Some(new.size.bytes()) };
        let bytes = context.change_image(&location, intent, create).await?.info.layout.size;
        hold_at("image-created");

        // With --monitor-map these are the current ones, not the class's.
        let monitors =
            route.target.credentials.as_ref().map_or(&new.placement.monitors, |used| &used.monitors);
        let name = volume_name(claim);
        let names =
            NameClaim(image.clone(), ClaimNames::new(claim.name.namespace(), claim.name.name(), &name));
        context.images.run(route.call(subject, None), names).await.map_err(|error| route.explain(error))?;
        let manifest = new.manifest(bytes, addresses_for_nodes(monitors).await);
        context.writer.create::<PersistentVolume>(&name, &manifest).await?;
        hold_at("volume-created");
        let message = format!("provisioned volume {name} of {}", size::human(bytes));
        context.writer.publish(subject, EventReason::ProvisioningSucceeded, message).await;
        Ok(())
    }

    async fn locate(
        &self,
        Placement { monitors, login, image }: &Placement,
    ) -> Result<Location, VolumeError> {
        let route = self.0.shared.context.locator.route(monitors.clone(), Some(login.clone())).await?;
        Ok(Location { image: image.clone(), route })
    }

    /// Only on the claim as we judged it: not on one that has been bound meanwhile.
    async fn add_finalizer(&self, claim: &Arc<Stored<Claim>>, placement: &Placement) -> Result<(), ApiError> {
        if claim.unprovisioned.as_ref().is_some_and(|state| state.has_our_finalizer) {
            return Ok(());
        }
        let annotations = json!({PLACEMENT: placement.describe(), FINALIZER_OWNER: self.0.name});
        let patch = json!({"metadata": {"annotations": annotations, "finalizers": [PROVISIONING_FINALIZER]}});
        self.0.shared.context.writer.patch(claim, Precondition::Unchanged, patch).await.map(drop)
    }

    async fn remove_finalizer(&self, claim: &Arc<Stored<Claim>>) -> Result<(), ApiError> {
        let patch = json!({"metadata": {
            "annotations": {PLACEMENT: null, FINALIZER_OWNER: null},
            "$deleteFromPrimitiveList/finalizers": [PROVISIONING_FINALIZER],
        }});
        self.0.shared.context.writer.patch(claim, Precondition::SameObject, patch).await.map(drop)
    }
}
