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
use crate::images::Images;
use crate::kubernetes::api::{ApiConnection, ApiErrorKind, NamespacedName, Reader};
use crate::kubernetes::volumes::{ClaimError, Location, Locator, VolumeError};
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
    pub location: Location,
    pub locator: Locator,
    pub reader: Reader,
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
    let (images, metrics) = own_images(&ceph, from_variables::<SafetyFlags>()?.policy())?;
    let mut kubernetes = flags.kubernetes.options(true);
    kubernetes.client.context = flags.context.context;
    let connection =
        ApiConnection::open(&kubernetes.client).await.map_err(|error| Exit::Unavailable.because(error))?;
    let reader = Reader(connection.client());
    let locator = Locator::new(reader.clone(), images.clone(), kubernetes.locator, true);
    let (location, pool_id) = locator.locate_claim(&claim).await.map_err(|error| explain(&claim, error))?;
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
    let claim = Some(Claim { name: claim, location, locator, reader });
    let mut session = Session { options, client, cluster, claim, checked_image: None };
    if let Some(pool_id) = pool_id {
        session.checked_image = Some(image_in_pool(&session, &image, pool_id).await?);
    }
    Ok((session, image))
}

/// The PV's pool may have been renamed, and its name given to one that holds a copy of the image.
async fn image_in_pool(
    session: &Session,
    image: &ImageRef,
    expected: i64,
) -> Result<v1::Image, CommandError> {
    let described = session.describe(image).await?;
    match described.pool_id {
        Some(found) if found != expected => Err(Exit::Refused.because(format!(
            "{} is in the pool with id {found}, but ceph-csi mounts the claim from the one with id {expected}; find \
             that in `ceph osd lspools`, and name the image in it",
            session.label(image)
        ))),
        // A sidecar that is too old to give the id has no method that changes an image by its claim.
        _ => Ok(described),
    }
}

async fn serve_here(
    images: Arc<Images>,
    metrics: Arc<Metrics>,
    claim: &NamespacedName,
) -> Result<Client, CommandError> {
    let server =
        Server::new(images, metrics, None, None).await.map_err(|error| Exit::Failed.because(error))?;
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

pub fn explain(claim: &NamespacedName, error: ClaimError) -> CommandError {
    let message = format!("claim {claim}: {error}");
    match error {
        ClaimError::Missing => Exit::NotFound.because(message).with_reason("CLAIM_NOT_FOUND"),
        ClaimError::Volume(VolumeError::Ceph(error) | VolumeError::KeyRefused(_, error)) => {
            Exit::of_code(crate::grpc::code(error.reason)).because(message).with_reason(error.reason.into())
        }
        ClaimError::Volume(VolumeError::Api(error)) if error.kind == ApiErrorKind::Forbidden => {
            Exit::NotAllowed.because(message)
        }
        ClaimError::Volume(VolumeError::Api(_)) => Exit::Unavailable.because(message),
        ClaimError::Volume(VolumeError::SecretForbidden(_)) => Exit::NotAllowed.because(message),
        ClaimError::NotBound | ClaimError::NotRbd(_) | ClaimError::Volume(_) => {
            Exit::Refused.because(message)
        }
    }
}
