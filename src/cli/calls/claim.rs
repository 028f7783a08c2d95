//! `--claim`: finds a claim's image and credentials as the expander does, and a way to call with them.

use std::sync::Arc;

use clap::Args;
use hyper_util::rt::TokioIo;
use tonic::transport::Endpoint;

use super::session::{Options, Session};
use crate::cli::cluster::{ContextFlag, own_images};
use crate::cli::flags::{CephFlags, KubernetesFlags, from_variables};
use crate::cli::serve_flags::SafetyFlags;
use crate::cli::{CommandError, Exit};
use crate::client::{Client, MAX_REPLY_BYTES};
use crate::grpc::Server;
use crate::images::{Harm, Images};
use crate::kubernetes::Context;
use crate::kubernetes::api::{NamespacedName, Selection};
use crate::kubernetes::users::Evidence;
use crate::kubernetes::volumes::{ClaimError, ClaimLocation, Location, VolumeError};
use crate::model::ImageRef;
use crate::telemetry::Metrics;
use crate::v1;

const PIPE_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct ClaimFlags {
    #[command(flatten)]
    kubernetes: KubernetesFlags,
    #[command(flatten)]
    context: ContextFlag,
}

/// The claim that stands for a command's image.
pub struct Claim {
    pub name: NamespacedName,
    pub volume: Arc<str>,
    location: Location,
    pub context: Context,
}

impl Claim {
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

/// Calls the sidecar at `--endpoint`, so that its policy and its log apply. Without one, this process does the work.
pub async fn open(
    claim: NamespacedName,
    flags: ClaimFlags,
    options: Options,
) -> Result<(Session, ImageRef), CommandError> {
    let mut ceph = from_variables::<CephFlags>()?;
    if let Some((monitors, key_file)) = options.monitors.clone().zip(options.key_file.clone()) {
        ceph.replace_login(monitors, options.user()?, key_file);
    }
    let (images, metrics) = own_images(&ceph, from_variables::<SafetyFlags>()?.policy(false))?;
    let mut kubernetes = flags.kubernetes.options(true);
    kubernetes.client.context = flags.context.context;
    let context = Context::unlisted(kubernetes, images.clone()).await?;
    let ClaimLocation { volume, mut location, pool_id } =
        context.locator.locate_claim(&claim).await.map_err(|error| explain(&claim, error))?;
    let Location { image, route } = location.clone();

    let cluster = route.target.credentials.map(|credentials| v1::Cluster {
        monitors: vec![credentials.monitors.to_string()],
        user: credentials.user.to_string(),
        key: credentials.key.expose().to_owned(),
    });
    let client = match (&options.endpoint, &cluster) {
        (None, _) => serve_here(images, metrics, &claim).await?,
        (Some(_), Some(_)) => options.connect().await?,
        (Some(_), None) => {
            return Err(Exit::Refused.because(format!(
                "claim {claim}: no Secret is named for its volume, and the sidecar's own cluster may be another; \
                 leave out --endpoint and RBD_SIDECAR_ENDPOINT, or name its image {image}"
            )));
        }
    };
    let claim = Some(Claim { name: claim, volume, location: location.clone(), context });
    let mut session = Session { options, client, cluster, claim, checked_image: None };
    if let Some(pool_id) = pool_id {
        let found = image_in_pool(&session, &image, pool_id).await?;
        location.image.pool.name = found.pool.parse()?;
        session.checked_image = Some(found);
        session.claim.iter_mut().for_each(|claim| claim.location = location.clone());
    }
    Ok((session, location.image))
}

/// The name in the PV may be one that the pool has lost, or with topology pools, one that it never had.
async fn image_in_pool(session: &Session, image: &ImageRef, pool_id: i64) -> Result<v1::Image, CommandError> {
    let request = v1::GetImageRequest {
        image: Some(image.into()),
        cluster: session.cluster.clone(),
        pool_id: Some(pool_id),
    };
    let found = session.call(Client::get_image, request).await?.image.unwrap_or_default();
    if found.pool_id == Some(pool_id) {
        Ok(found)
    } else {
        Err(session
            .too_old(&format!("to find the pool with id {pool_id}, from which ceph-csi mounts the claim")))
    }
}

async fn serve_here(
    images: Arc<Images>,
    metrics: Arc<Metrics>,
    claim: &NamespacedName,
) -> Result<Client, CommandError> {
    let server = Server::new(images, metrics, None).await.map_err(|error| Exit::Failed.because(error))?;
    let caller = format!("claim {claim}");
    let connect = tower::service_fn(move |_| {
        let ((ours, theirs), server, caller) =
            (tokio::io::duplex(PIPE_BYTES), server.clone(), caller.clone());
        tokio::spawn(async move { server.serve_own_client(theirs, caller).await });
        std::future::ready(Ok::<_, std::io::Error>(TokioIo::new(ours)))
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect);
    Ok(Client::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))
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
