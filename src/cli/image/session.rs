//! What every call needs, in a sidecar or in this process: a deadline, a progress bar and a clear error.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use serde::Serialize;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Response, Status};
use tonic_types::StatusExt;

use super::call_flags::{CallFlags, UNREACHABLE};
use super::claim::{ClaimFlags, ClaimName, LocatedClaim};
use crate::cli::connect::Engine;
use crate::cli::error::{CommandError, Exit};
use crate::cli::frame::Report;
use crate::cli::output::{percent_bar, tell};
use crate::client::{self, API_REVISION, Client, MAX_REPLY_BYTES, PROGRESS_ID, with_timeout};
use crate::grpc::Server;
use crate::images::Images;
use crate::model::{ImageId, ImageRef};
use crate::v1;

const TIMEOUT: Duration = Duration::from_secs(60);
const LONG_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const PIPE_BYTES: usize = 64 << 10;

pub struct Session {
    options: CallFlags,
    pub client: Client,
    pub cluster: Option<v1::Cluster>,
    /// Set if this process does the work.
    pub own_images: Option<Arc<Images>>,
    /// If the image was named by its claim.
    pub claim: Option<LocatedClaim>,
    /// The claim's image, if it has been looked up to check its pool.
    pub checked_image: Option<v1::Image>,
    is_kubernetes_unchecked: bool,
}

/// A command's report, with what holds for any call.
#[derive(Serialize)]
pub struct Reply<R> {
    #[serde(flatten)]
    report: R,
    #[serde(skip_serializing_if = "Option::is_none")]
    claim: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kubernetes_checked: Option<bool>,
}

impl<R: Report> Report for Reply<R> {
    fn text(&self) -> String {
        self.report.text()
    }

    fn exit(&self) -> Exit {
        self.report.exit()
    }
}

impl Session {
    /// For an image that is named as in Ceph. Nothing falls back on the other way.
    pub async fn open(options: CallFlags) -> Result<Self, CommandError> {
        if !options.names_a_sidecar()? && options.direct {
            let engine = options.engine()?;
            return Self::in_this_process(options, engine, None, None).await;
        }
        let cluster = options.cluster()?;
        Self::with_sidecar(options, cluster, None).await
    }

    /// Calls the sidecar at `--endpoint`, so that its policy and its log apply. Without one, this process does the work.
    pub async fn open_claim(
        options: CallFlags,
        name: ClaimName,
        flags: ClaimFlags,
    ) -> Result<(Self, ImageRef), CommandError> {
        let uses_sidecar = options.names_a_sidecar()?;
        let engine = options.engine()?;
        let claim = LocatedClaim::find(&engine, name, flags).await?;
        let cluster = claim.cluster();
        let mut image = claim.location.image.clone();
        let pool_id = claim.volume.pool_id();
        let mut session = if !uses_sidecar {
            Self::in_this_process(options, engine, cluster, Some(claim)).await?
        } else if cluster.is_some() {
            Self::with_sidecar(options, cluster, Some(claim)).await?
        } else {
            return Err(Exit::Refused.because(format!(
                "claim {}: no Secret is named for its volume, and the sidecar's own cluster may be another; \
                 add --direct, or name its image {image}",
                claim.name
            )));
        };
        // The name in the PV may be one that the pool has lost, or with topology pools, one that it never had.
        if pool_id.is_some() {
            let request = v1::GetImageRequest {
                image: Some((&image).into()),
                cluster: session.cluster.clone(),
                pool_id,
            };
            let found = session.call(Client::get_image, request).await?.image.unwrap_or_default();
            image.pool.name = found.pool.parse()?;
            session.checked_image = Some(found);
            session.claim.iter_mut().for_each(|claim| claim.location.image = image.clone());
        }
        Ok((session, image))
    }

    fn new(
        options: CallFlags,
        client: Client,
        cluster: Option<v1::Cluster>,
        claim: Option<LocatedClaim>,
    ) -> Self {
        Self {
            options,
            client,
            cluster,
            own_images: None,
            claim,
            checked_image: None,
            is_kubernetes_unchecked: false,
        }
    }

    /// An older sidecar would ignore the fields that it does not know, such as those that keep data safe.
    async fn with_sidecar(
        options: CallFlags,
        cluster: Option<v1::Cluster>,
        claim: Option<LocatedClaim>,
    ) -> Result<Self, CommandError> {
        let client = options.connect().await?;
        let session = Self::new(options, client, cluster, claim);
        let revision = session.call(Client::get_api_revision, v1::GetApiRevisionRequest {}).await?.revision;
        if revision < API_REVISION { Err(session.too_old()) } else { Ok(session) }
    }

    async fn in_this_process(
        options: CallFlags,
        engine: Engine,
        cluster: Option<v1::Cluster>,
        claim: Option<LocatedClaim>,
    ) -> Result<Self, CommandError> {
        let server = Server::new(engine.images.clone(), engine.metrics, None)
            .await
            .map_err(|error| Exit::Failed.because(error))?;
        let caller = claim.as_ref().map_or("--direct".into(), |claim| format!("claim {}", claim.name));
        let connect = tower::service_fn(move |_| {
            let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
            tokio::spawn(server.clone().serve_own_client(theirs, caller.clone()));
            std::future::ready(Ok::<_, std::io::Error>(TokioIo::new(ours)))
        });
        let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect);
        let client = Client::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
        Ok(Self { own_images: Some(engine.images), ..Self::new(options, client, cluster, claim) })
    }

    /// For a call that a sidecar with a controller would first check against the cluster's volumes and pods.
    pub fn warn_if_kubernetes_is_unchecked(&mut self) {
        self.is_kubernetes_unchecked = self.own_images.is_some() && self.claim.is_none();
        if self.is_kubernetes_unchecked {
            tell("warning: with --direct, Kubernetes is not checked for volumes or pods that use the image");
        }
    }

    pub fn timeout(&self) -> Duration {
        self.options.timeout.unwrap_or(TIMEOUT)
    }

    /// For a call whose work grows with the data.
    pub fn allow_hours(&mut self) {
        self.options.timeout.get_or_insert(LONG_TIMEOUT);
    }

    /// `method` is one of the client's, such as `Client::get_image`.
    pub async fn call<M, R>(
        &self,
        method: impl AsyncFnOnce(&mut Client, Request<M>) -> tonic::Result<Response<R>>,
        message: M,
    ) -> Result<R, CommandError> {
        self.send(method, with_timeout(message, self.timeout())).await
    }

    pub async fn describe(&self, image: &ImageRef) -> Result<v1::Image, CommandError> {
        let request =
            v1::GetImageRequest { image: Some(image.into()), cluster: self.cluster.clone(), pool_id: None };
        Ok(self.call(Client::get_image, request).await?.image.unwrap_or_default())
    }

    /// Refuses the answer of an older sidecar, which ignores `trash_id` and lists the image that has the name now.
    pub async fn list_snapshots(
        &self,
        image: &ImageRef,
        trash_id: Option<ImageId>,
    ) -> Result<v1::ListSnapshotsResponse, CommandError> {
        let trash_id = or_empty(trash_id);
        let request = v1::ListSnapshotsRequest {
            image: Some(image.into()),
            cluster: self.cluster.clone(),
            trash_id: trash_id.clone(),
        };
        let reply = self.call(Client::list_snapshots, request).await?;
        if trash_id.is_empty() || reply.image_id == trash_id { Ok(reply) } else { Err(self.too_old()) }
    }

    /// Unless the user gave one, the id of the image that was checked, so that no other can take its place.
    pub fn expected_id(&self, given: Option<ImageId>) -> String {
        or_empty(given.map(|id| id.to_string()).or_else(|| Some(self.checked_image.as_ref()?.id.clone())))
    }

    /// As `call`, with a progress bar if there is a terminal to show it.
    pub async fn call_with_bar<M, R>(
        &self,
        title: &str,
        method: impl AsyncFnOnce(&mut Client, Request<M>) -> tonic::Result<Response<R>>,
        message: M,
    ) -> Result<R, CommandError> {
        let mut request = with_timeout(message, self.timeout());
        let id = uuid::Uuid::new_v4().to_string();
        request.metadata_mut().insert(PROGRESS_ID, id.parse().map_err(|error| Exit::Failed.because(error))?);
        tokio::select! {
            reply = self.send(method, request) => reply,
            never = self.show_progress(title, id), if std::io::stderr().is_terminal() => match never {},
        }
    }

    async fn send<M, R>(
        &self,
        method: impl AsyncFnOnce(&mut Client, Request<M>) -> tonic::Result<Response<R>>,
        request: Request<M>,
    ) -> Result<R, CommandError> {
        let reply = method(&mut self.client.clone(), request).await;
        reply.map(Response::into_inner).map_err(|status| self.failure(&status))
    }

    async fn show_progress(&self, title: &str, id: String) -> std::convert::Infallible {
        let show = percent_bar(title);
        loop {
            tokio::time::sleep(PROGRESS_INTERVAL).await;
            // The call itself reports whatever is wrong.
            match self.call(Client::get_progress, v1::GetProgressRequest { id: id.clone() }).await {
                Ok(progress) if progress.total > 0 => {
                    show(progress.done.unsigned_abs(), progress.total.unsigned_abs())
                }
                _ => {}
            }
        }
    }

    /// An image or a snapshot, as the output names it.
    pub fn label(&self, name: impl std::fmt::Display) -> String {
        match &self.claim {
            Some(claim) => format!("{name} (claim {})", claim.name),
            None => name.to_string(),
        }
    }

    /// What comes before a snapshot's name in a command for this image, done in this way.
    pub fn snapshot_prefix(&self, image: &ImageRef) -> String {
        let direct = if self.options.direct { "--direct " } else { "" };
        match &self.claim {
            Some(claim) => format!("{direct}-n {} pvc/{} ", claim.name.namespace(), claim.name.name()),
            None => format!("{direct}{image}@"),
        }
    }

    pub fn reply<R>(&self, report: R) -> Reply<R> {
        let claim = self.claim.as_ref().map(|claim| claim.name.to_string());
        Reply { report, claim, kubernetes_checked: self.is_kubernetes_unchecked.then_some(false) }
    }

    fn too_old(&self) -> CommandError {
        let message = format!(
            "rbd-sidecar at {} is too old for this command line; upgrade it, or add --direct",
            self.options.endpoint()
        );
        Exit::Failed.because(message).with_reason("SIDECAR_TOO_OLD")
    }

    pub fn failure(&self, status: &Status) -> CommandError {
        let exit = Exit::of_code(status.code());
        match (status.get_details_error_info(), status.code()) {
            (Some(info), _) => {
                let claim =
                    self.claim.as_ref().map(|claim| format!("claim {}: ", claim.name)).unwrap_or_default();
                let hint = if exit == Exit::NotFound { &self.options.hint } else { "" };
                let error = exit.because(format!("{claim}{}{hint} [{}]", status.message(), info.reason));
                CommandError {
                    metadata: info.metadata.into_iter().collect(),
                    ..error.with_reason(&info.reason)
                }
            }
            (None, Code::InvalidArgument) => exit.because(status.message()),
            (None, Code::Unimplemented) => self.too_old(),
            (None, _) => {
                let endpoint = self.options.endpoint();
                let cause = client::root_cause(status);
                let message = format!(
                    "no answer from rbd-sidecar at {endpoint}: {cause}; check its log, and the --tls flags"
                );
                Exit::Unavailable.because(message).with_reason(UNREACHABLE)
            }
        }
    }
}

/// On the wire an empty value means "any" or "the default". That is not what `--id "$UNSET"` meant, so
/// these flags have types that refuse to be empty.
pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn int64(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
