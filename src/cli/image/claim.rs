//! Finds a claim's image and credentials as the expander does.

use std::sync::Arc;

use clap::Args;

use crate::cli::connect::{ContextFlag, Engine};
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::KubernetesFlags;
use crate::images::Harm;
use crate::kubernetes::Context;
use crate::kubernetes::api::{NamespacedName, Selection};
use crate::kubernetes::locate::{ClaimError, ClaimLocation, Location, VolumeError};
use crate::kubernetes::users::Evidence;
use crate::v1;

/// A claim, as the command line names it.
#[derive(Debug, PartialEq)]
pub struct ClaimName {
    /// `None` for the kubeconfig's.
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Args)]
pub struct ClaimFlags {
    #[command(flatten)]
    kubernetes: KubernetesFlags,
    #[command(flatten)]
    context: ContextFlag,
}

/// The claim that stands for a command's image.
pub struct LocatedClaim {
    pub name: NamespacedName,
    volume: Arc<str>,
    pub location: Location,
    /// If there is one, the image is in the pool with this id, whatever that is called.
    pub pool_id: Option<i64>,
    context: Context,
}

impl LocatedClaim {
    pub async fn find(engine: &Engine, claim: ClaimName, flags: ClaimFlags) -> Result<Self, CommandError> {
        let context = engine.context(flags.kubernetes.options(flags.context.context, true)).await?;
        let name = NamespacedName::new(
            claim.namespace.as_deref().unwrap_or(context.reader.0.default_namespace()),
            &claim.name,
        );
        let ClaimLocation { volume, location, pool_id } =
            context.locator.locate_claim(&name).await.map_err(|error| explain(&name, error))?;
        Ok(Self { name, volume, location, pool_id, context })
    }

    /// `None` if no Secret is named for its volume.
    pub fn cluster(&self) -> Option<v1::Cluster> {
        self.location.route.target.credentials.as_ref().map(|credentials| v1::Cluster {
            monitors: vec![credentials.monitors.to_string()],
            user: credentials.user.to_string(),
            key: credentials.key.expose().to_owned(),
        })
    }
    /// The sidecar may have no Kubernetes, or another than the user's. Returns the volume's name if it is ceph-csi's.
    pub async fn check_rollback(&self, allow_bound: bool) -> Result<Option<String>, CommandError> {
        let Self { context, location, .. } = self;
        // A class may name the only Secret that opens another volume's cluster. Without it, that one stays in doubt.
        let _ =
            context.reader.list(&Selection::default(), |update| context.store.classes.apply(update)).await;
        context.store.set_minor_version(context.reader.minor_version().await?);
        let evidence =
            Evidence::fresh(context, location.image.name.as_str()).await.with_mounts(context).await;
        let users = evidence.users_of_volume(context, &self.volume, location).await;
        users
            .allow(Harm::Rollback { shrinks: false }, allow_bound)
            .map_err(|error| error.about(format!("claim {}", self.name)))?;
        Ok(users.csi_volumes().into_iter().find(|name| **name == *self.volume))
    }
}

fn explain(claim: &NamespacedName, error: ClaimError) -> CommandError {
    let message = format!("claim {claim}: {error}");
    match error {
        ClaimError::Missing => Exit::NotFound.because(message).with_reason("CLAIM_NOT_FOUND"),
        ClaimError::NotBound | ClaimError::NotRbd(_) => Exit::Refused.because(message),
        ClaimError::Volume(error) => {
            let failure = Exit::of_volume(&error).because(message);
            match error {
                VolumeError::Ceph(error) | VolumeError::KeyRefused(_, error) => {
                    failure.with_reason(error.reason.into())
                }
                _ => failure,
            }
        }
    }
}
