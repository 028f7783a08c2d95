//! The way to a sidecar, and what every call of it needs: a deadline, a progress bar and a clear error.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args};
use tonic::{Code, Request, Response, Status};
use tonic_types::StatusExt;

use super::claim::Claim;
use crate::cli::flags::{OutputFormat, at_least_a_second};
use crate::cli::output::{Printout, percent_bar};
use crate::cli::{CommandError, Exit};
use crate::client::{self, Client, DEFAULT_ENDPOINT, PROGRESS_ID, Tls, with_timeout};
use crate::model::{ImageId, ImageRef, Key, Monitors, User};
use crate::v1;

const TIMEOUT: Duration = Duration::from_secs(60);
const LONG_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const UNREACHABLE: &str = "SIDECAR_UNREACHABLE";

const TLS_FLAGS: [&str; 3] = ["tls_ca", "tls_cert", "tls_key"];

/// The variables differ from the server's, so that `kubectl exec` does not inherit its files.
#[derive(Args)]
#[command(group = ArgGroup::new("tls").args(TLS_FLAGS).multiple(true).requires_all(TLS_FLAGS))]
pub struct Options {
    /// The sidecar: unix://PATH or HOST:PORT [default: unix:///run/rbd-sidecar/rbd.sock]
    #[arg(long, env = "RBD_SIDECAR_ENDPOINT", value_name = "ADDRESS")]
    pub endpoint: Option<String>,
    #[arg(long, short, env = "RBD_SIDECAR_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    /// How long to wait for the answer [default: 60s; 24h for a rollback, a flatten, a purge and usage]
    #[arg(long, env = "RBD_SIDECAR_TIMEOUT", value_name = "TIME", value_parser = at_least_a_second)]
    timeout: Option<Duration>,
    /// The CA that signed the server's certificate
    #[arg(long, env = "RBD_SIDECAR_CLIENT_TLS_CA", value_name = "FILE", help_heading = "Mutual TLS")]
    tls_ca: Option<PathBuf>,
    /// This client's certificate
    #[arg(long, env = "RBD_SIDECAR_CLIENT_TLS_CERT", value_name = "FILE", help_heading = "Mutual TLS")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(
        long,
        env = "RBD_SIDECAR_CLIENT_TLS_KEY",
        value_name = "FILE",
        help_heading = "Mutual TLS",
        hide_env_values = true
    )]
    tls_key: Option<PathBuf>,
    /// Monitor addresses
    #[arg(long, env = "RBD_SIDECAR_CLIENT_MONITORS", value_name = "LIST", help_heading = OTHER_CLUSTER, requires = "key_file")]
    pub monitors: Option<Monitors>,
    /// The cephx user [default: admin]
    #[arg(long, env = "RBD_SIDECAR_CLIENT_CEPH_USER", value_name = "ID", help_heading = OTHER_CLUSTER, requires = "monitors")]
    ceph_user: Option<String>,
    /// The user's key, bare or in a keyring; /dev/stdin works
    #[arg(long, env = "RBD_SIDECAR_CLIENT_KEY_FILE", value_name = "FILE", help_heading = OTHER_CLUSTER, requires = "monitors", hide_env_values = true)]
    pub key_file: Option<PathBuf>,
}

const OTHER_CLUSTER: &str = "A cluster in place of the server's own";

impl Options {
    pub async fn open(self) -> Result<Session, CommandError> {
        let (cluster, client) = (self.cluster()?, self.connect().await?);
        Ok(Session { options: self, client, cluster, claim: None, checked_image: None })
    }

    fn cluster(&self) -> Result<Option<v1::Cluster>, CommandError> {
        let Some((monitors, key_file)) = self.monitors.as_ref().zip(self.key_file.as_deref()) else {
            return Ok(None);
        };
        let user = self.user()?;
        let key = Key::from_file_contents(&read("--key-file", key_file)?, &user);
        let key = key.map_err(|error| Exit::BadInput.because(error.about("--key-file")))?;
        Ok(Some(v1::Cluster {
            monitors: vec![monitors.to_string()],
            user: user.to_string(),
            key: key.expose().to_owned(),
        }))
    }

    pub fn user(&self) -> Result<User, CommandError> {
        let user = self.ceph_user.as_deref().unwrap_or("admin").parse::<User>();
        user.map_err(|error| Exit::BadInput.because(error.about("--ceph-user")))
    }

    fn endpoint(&self) -> &str {
        self.endpoint.as_deref().unwrap_or(DEFAULT_ENDPOINT)
    }

    pub async fn connect(&self) -> Result<Client, CommandError> {
        let tls = match (&self.tls_ca, &self.tls_cert, &self.tls_key) {
            (Some(ca), Some(cert), Some(key)) => Some(Tls::from_pem(
                &read("--tls-ca", ca)?,
                &read("--tls-cert", cert)?,
                &read("--tls-key", key)?,
            )),
            _ => None,
        };
        let advice = |error| {
            let message = format!("{error}; start `rbd-sidecar serve`, or check --endpoint");
            Exit::Unavailable.because(message).with_reason(UNREACHABLE)
        };
        client::connect(self.endpoint(), tls).await.map_err(advice)
    }
}

/// The error leaves out the path, where people sometimes paste the key itself.
fn read(flag: &str, path: &Path) -> Result<Vec<u8>, CommandError> {
    std::fs::read(path)
        .map_err(|error| Exit::BadInput.because(format!("cannot read the file given as {flag}: {error}")))
}

pub struct Session {
    pub options: Options,
    pub client: Client,
    pub cluster: Option<v1::Cluster>,
    /// If the image was named by its claim.
    pub claim: Option<Claim>,
    /// The claim's image, if it has been looked up to check its pool.
    pub checked_image: Option<v1::Image>,
}

impl Session {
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
        let (mut request, id) = (with_timeout(message, self.timeout()), uuid::Uuid::new_v4().to_string());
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

    pub fn print(&self, mut printout: Printout) -> Result<Exit, CommandError> {
        if let Some(claim) = &self.claim {
            printout.json["claim"] = claim.name.to_string().into();
        }
        printout.print(self.options.output).map(|()| Exit::Success)
    }

    pub fn too_old(&self, consequence: &str) -> CommandError {
        let message =
            format!("rbd-sidecar at {} is too old {consequence}; upgrade it", self.options.endpoint());
        Exit::Failed.because(message).with_reason("SIDECAR_TOO_OLD")
    }

    pub fn failure(&self, status: &Status) -> CommandError {
        let exit = Exit::of_code(status.code());
        match (status.get_details_error_info(), status.code()) {
            (Some(info), _) => {
                let claim =
                    self.claim.as_ref().map(|claim| format!("claim {}: ", claim.name)).unwrap_or_default();
                let error = exit.because(format!("{claim}{} [{}]", status.message(), info.reason));
                CommandError {
                    metadata: info.metadata.into_iter().collect(),
                    ..error.with_reason(&info.reason)
                }
            }
            (None, Code::InvalidArgument) => exit.because(status.message()),
            (None, Code::Unimplemented) => self.too_old("for this command"),
            (None, _) => {
                let (endpoint, cause) = (self.options.endpoint(), client::root_cause(status));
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
