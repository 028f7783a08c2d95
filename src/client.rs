//! Connects to a sidecar.

use std::time::Duration;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic_types::StatusExt;

use crate::model::Address;
use crate::v1::image_service_client::ImageServiceClient;

/// Where `rbd-sidecar serve` listens unless told otherwise.
pub const DEFAULT_ENDPOINT: &str = "unix:///run/rbd-sidecar/rbd.sock";

/// The metadata that gives a call the id by which `GetProgress` finds it.
#[cfg(feature = "server")]
pub(crate) const PROGRESS_ID: &str = "rbd-progress-id";

/// The metadata that asks for an answer sooner than gRPC's own deadline, at which the client stops listening.
pub(crate) const ANSWER_WITHIN: &str = "rbd-answer-within-ms";
/// What `GetApiRevision` answers. It is raised whenever the command line comes to rely on a new field.
#[cfg(feature = "server")]
pub(crate) const API_REVISION: i32 = 1;
/// For an answer that is sent when the time is up, from a far or busy server.
const TIME_TO_ARRIVE: Duration = Duration::from_secs(2);

const PATIENCE: Duration = Duration::from_secs(5);
/// A full page of the longest names.
pub(crate) const MAX_REPLY_BYTES: usize = 8 << 20;

/// A client of `rbd.v1.ImageService`. Clones share the connection.
pub type Client = ImageServiceClient<Channel>;

/// What mutual TLS takes.
#[derive(Clone)]
pub struct Tls(ClientTlsConfig);

impl Tls {
    /// From the CA that signed the server's certificate, and the client's certificate and key.
    pub fn from_pem(ca: &[u8], certificate: &[u8], key: &[u8]) -> Self {
        let config = ClientTlsConfig::new().timeout(PATIENCE).ca_certificate(Certificate::from_pem(ca));
        Self(config.identity(Identity::from_pem(certificate, key)))
    }
}

/// The sidecar could not be reached.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach rbd-sidecar at {endpoint}: {cause}")]
pub struct ConnectError {
    endpoint: String,
    cause: String,
}

/// Connects to `unix://PATH` or `HOST:PORT`. Calls fail within ten seconds of the server going silent.
pub async fn connect(endpoint: &str, tls: Option<Tls>) -> Result<Client, ConnectError> {
    let failed = |error: &dyn std::error::Error| ConnectError {
        endpoint: endpoint.to_owned(),
        cause: root_cause(error),
    };
    let configured = match (endpoint.parse().map_err(|error| failed(&error))?, tls) {
        (Address::Unix(path), _) => Endpoint::from_shared(format!("unix://{}", path.display())),
        (Address::Tcp(_), None) if endpoint.trim().starts_with("https:") => {
            return Err(failed(&crate::model::Error::invalid("https needs a CA, a certificate and a key")));
        }
        (Address::Tcp(address), None) => Endpoint::from_shared(format!("http://{address}")),
        (Address::Tcp(address), Some(Tls(tls))) => {
            Endpoint::from_shared(format!("https://{address}")).and_then(|plain| plain.tls_config(tls))
        }
    };
    let configured = configured.map_err(|error| failed(&error))?;
    let configured =
        configured.connect_timeout(PATIENCE).http2_keep_alive_interval(PATIENCE).keep_alive_timeout(PATIENCE);
    let channel = configured.connect().await.map_err(|error| failed(&error))?;
    Ok(Client::new(channel).max_decoding_message_size(MAX_REPLY_BYTES))
}

/// The stable reason of an error, such as `IMAGE_NOT_FOUND`. `None` if it did not come from a sidecar.
pub fn reason(status: &tonic::Status) -> Option<String> {
    status.get_details_error_info().map(|info| info.reason)
}

pub(crate) fn with_timeout<T>(message: T, timeout: Duration) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    // tonic panics on a timeout that gRPC cannot express.
    let timeout = timeout.min(Duration::from_secs(365 * 24 * 3600));
    request.set_timeout(timeout + TIME_TO_ARRIVE);
    request
        .metadata_mut()
        .insert(ANSWER_WITHIN, u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX).into());
    request
}

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Fetches every page of a listing into one.
pub(crate) async fn list_all(
    client: &mut Client,
    mut request: crate::v1::ListImagesRequest,
    timeout: Duration,
) -> tonic::Result<crate::v1::ListImagesResponse> {
    let mut all = crate::v1::ListImagesResponse::default();
    request.page_size = i32::MAX;
    loop {
        let page = client.list_images(with_timeout(request.clone(), timeout)).await?.into_inner();
        all.images.extend(page.images);
        all.trash_entries.extend(page.trash_entries);
        if page.next_page_token.is_empty() {
            return Ok(all);
        }
        request.page_token = page.next_page_token;
    }
}
