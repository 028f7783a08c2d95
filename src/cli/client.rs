//! The commands that call a running sidecar.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Subcommand};
use tonic::{Code, Status};

use super::flags::{OutputFormat, at_least_a_second, duration};
use super::{CommandError, Exit, HELP, output};
use crate::client::{self, Client, DEFAULT_ENDPOINT, Tls, with_timeout};
use crate::model::{ImageId, ImageRef, Key, Monitors, Pool, PoolName, Size, User, size};
use crate::v1;

#[derive(Subcommand)]
pub enum Command {
    /// Create an image; repeating the same command succeeds
    #[command(after_help = HELP)]
    Create {
        #[command(flatten)]
        target: ImageArguments,
        /// Such as 2Gi
        #[arg(long, short, allow_hyphen_values = true)]
        size: Size,
        /// Comma-separated, or "none" [default: layering]
        #[arg(long, visible_alias = "feature", value_name = "LIST", value_parser = NonEmptyStringValueParser::new())]
        features: Vec<String>,
        /// [default: 4Mi]
        #[arg(long, value_name = "SIZE", value_parser = size::parse_typed)]
        object_size: Option<u64>,
        /// Keep the data in another pool, such as an erasure-coded one
        #[arg(long, value_name = "POOL")]
        data_pool: Option<PoolName>,
    },
    /// Describe an image
    Info(ImageArguments),
    /// Grow an image
    #[command(after_help = HELP)]
    Resize {
        #[command(flatten)]
        target: ImageArguments,
        /// Such as 2Gi
        #[arg(long, short, allow_hyphen_values = true)]
        size: Size,
        /// Destroy the data past the new size
        #[arg(long)]
        allow_shrink: bool,
        /// Shrink it even if a claim is bound to it
        #[arg(long, requires = "allow_shrink")]
        allow_bound: bool,
        /// Refuse an image with another id
        #[arg(long, value_name = "ID")]
        expected_id: Option<ImageId>,
    },
    /// Remove an image, or move it to the trash
    Delete {
        #[command(flatten)]
        target: ImageArguments,
        /// Keep it in the trash this long, such as 7d; 0 removes it now [default: the server's]
        #[arg(long, value_name = "TIME", value_parser = duration)]
        trash_period: Option<Duration>,
        /// Succeed if there is no such image
        #[arg(long)]
        allow_missing: bool,
        /// Delete it even if a claim is bound to it
        #[arg(long)]
        allow_bound: bool,
        /// Refuse an image with another id
        #[arg(long, value_name = "ID")]
        expected_id: Option<ImageId>,
    },
    /// Bring an image back from the trash
    Restore {
        #[command(flatten)]
        target: ImageArguments,
        /// The entry in `list --trash`; with it, the image may get a new name
        #[arg(long)]
        id: Option<ImageId>,
    },
    /// List a pool's images
    List {
        #[arg(value_name = "POOL[/NAMESPACE]")]
        pool: Pool,
        /// List the trash instead
        #[arg(long)]
        trash: bool,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(Args)]
pub struct ImageArguments {
    #[arg(value_name = "POOL/[NAMESPACE/]IMAGE")]
    image: ImageRef,
    #[command(flatten)]
    options: Options,
}

const TLS_FLAGS: [&str; 3] = ["tls_ca", "tls_cert", "tls_key"];

/// The variables differ from the server's, so that `kubectl exec` does not inherit its files.
#[derive(Args)]
#[command(group = ArgGroup::new("tls").args(TLS_FLAGS).multiple(true).requires_all(TLS_FLAGS))]
pub struct Options {
    /// The sidecar: unix://PATH or HOST:PORT
    #[arg(long, env = "RBD_SIDECAR_ENDPOINT", value_name = "ADDRESS", default_value = DEFAULT_ENDPOINT)]
    endpoint: String,
    #[arg(long, short, env = "RBD_SIDECAR_OUTPUT", value_name = "FORMAT", default_value = "text")]
    output: OutputFormat,
    /// How long to wait for the answer
    #[arg(long, env = "RBD_SIDECAR_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = at_least_a_second)]
    timeout: Duration,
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
    monitors: Option<Monitors>,
    /// The cephx user [default: admin]
    #[arg(long, env = "RBD_SIDECAR_CLIENT_CEPH_USER", value_name = "ID", help_heading = OTHER_CLUSTER, requires = "monitors")]
    ceph_user: Option<String>,
    /// The user's key, bare or in a keyring; /dev/stdin works
    #[arg(long, env = "RBD_SIDECAR_CLIENT_KEY_FILE", value_name = "FILE", help_heading = OTHER_CLUSTER, requires = "monitors", hide_env_values = true)]
    key_file: Option<PathBuf>,
}

const OTHER_CLUSTER: &str = "A cluster in place of the server's own";

impl Options {
    fn cluster(&self) -> Result<Option<v1::Cluster>, CommandError> {
        let Some((monitors, key_file)) = self.monitors.as_ref().zip(self.key_file.as_deref()) else {
            return Ok(None);
        };
        let bad = |flag| move |error| Exit::BadInput.because(format!("{flag}: {error}"));
        let user: User = self.ceph_user.as_deref().unwrap_or("admin").parse().map_err(bad("--ceph-user"))?;
        let key =
            Key::from_file_contents(&read("--key-file", key_file)?, &user).map_err(bad("--key-file"))?;
        Ok(Some(v1::Cluster {
            monitors: vec![monitors.to_string()],
            user: user.to_string(),
            key: key.expose().to_owned(),
        }))
    }

    async fn connect(&self) -> Result<Client, CommandError> {
        let tls = match (&self.tls_ca, &self.tls_cert, &self.tls_key) {
            (Some(ca), Some(cert), Some(key)) => Some(Tls::from_pem(
                &read("--tls-ca", ca)?,
                &read("--tls-cert", cert)?,
                &read("--tls-key", key)?,
            )),
            _ => None,
        };
        let advice = |error| {
            Exit::Unavailable.because(format!("{error}; start `rbd-sidecar serve`, or check --endpoint"))
        };
        client::connect(&self.endpoint, tls).await.map_err(advice)
    }
}

/// The error leaves out the path, where people sometimes paste the key itself.
fn read(flag: &str, path: &Path) -> Result<Vec<u8>, CommandError> {
    std::fs::read(path)
        .map_err(|error| Exit::BadInput.because(format!("cannot read the file given as {flag}: {error}")))
}

pub async fn run(command: Command) -> Result<Exit, CommandError> {
    let options = match &command {
        Command::Create { target, .. }
        | Command::Info(target)
        | Command::Resize { target, .. }
        | Command::Delete { target, .. }
        | Command::Restore { target, .. } => &target.options,
        Command::List { options, .. } => options,
    };
    let cluster = options.cluster()?;
    let report = call(&command, options.connect().await?, cluster, options.timeout).await;
    report.map_err(|status| failure(&status, &options.endpoint))?.print(options.output)?;
    Ok(Exit::Success)
}

async fn call(
    command: &Command,
    mut client: Client,
    cluster: Option<v1::Cluster>,
    timeout: Duration,
) -> tonic::Result<output::Printout> {
    let int64 = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
    Ok(match command {
        Command::Create { target, size, features, object_size, data_pool } => {
            let names = features.iter().filter(|list| *list != "none").cloned().collect();
            let request = v1::CreateImageRequest {
                image: Some((&target.image).into()),
                size_bytes: int64(size.bytes()),
                cluster,
                features: (!features.is_empty()).then_some(v1::Features { names }),
                object_size_bytes: object_size.map_or(0, int64),
                data_pool: text(data_pool.as_ref()),
            };
            output::created(
                &target.image,
                client.create_image(with_timeout(request, timeout)).await?.into_inner(),
            )
        }
        Command::Info(target) => {
            let request = v1::GetImageRequest { image: Some((&target.image).into()), cluster };
            output::described(
                &target.image,
                client.get_image(with_timeout(request, timeout)).await?.into_inner(),
            )
        }
        Command::Resize { target, size, allow_shrink, allow_bound, expected_id } => {
            let request = v1::ResizeImageRequest {
                image: Some((&target.image).into()),
                size_bytes: int64(size.bytes()),
                cluster,
                allow_shrink: *allow_shrink,
                allow_bound: *allow_bound,
                expected_id: text(expected_id.as_ref()),
            };
            output::resized(
                &target.image,
                client.resize_image(with_timeout(request, timeout)).await?.into_inner(),
            )
        }
        Command::Delete { target, trash_period, allow_missing, allow_bound, expected_id } => {
            let request = v1::DeleteImageRequest {
                image: Some((&target.image).into()),
                cluster,
                allow_missing: *allow_missing,
                allow_bound: *allow_bound,
                expected_id: text(expected_id.as_ref()),
                trash_period: trash_period.and_then(|period| period.try_into().ok()),
            };
            output::deleted(
                &target.image,
                client.delete_image(with_timeout(request, timeout)).await?.into_inner(),
            )
        }
        Command::Restore { target, id } => {
            let request = v1::RestoreImageRequest {
                image: Some((&target.image).into()),
                cluster,
                id: text(id.as_ref()),
            };
            output::restored(
                &target.image,
                client.restore_image(with_timeout(request, timeout)).await?.into_inner(),
            )
        }
        Command::List { pool, trash, .. } => {
            let (name, namespace) = (pool.name.to_string(), pool.namespace_str().to_owned());
            let request =
                v1::ListImagesRequest { pool: name, namespace, cluster, trash: *trash, ..Default::default() };
            let listing = client::list_all(&mut client, request, timeout).await?;
            if *trash { output::trash(listing) } else { output::images(listing) }
        }
    })
}

/// On the wire an empty value means "any" or "the default". That is not what `--id "$UNSET"` meant, so
/// these flags have types that refuse to be empty.
fn text(value: Option<&impl ToString>) -> String {
    value.map(ToString::to_string).unwrap_or_default()
}

fn failure(status: &Status, endpoint: &str) -> CommandError {
    let exit = match status.code() {
        Code::InvalidArgument => Exit::BadInput,
        Code::NotFound => Exit::NotFound,
        Code::AlreadyExists => Exit::Exists,
        Code::FailedPrecondition => Exit::Refused,
        Code::PermissionDenied | Code::Unauthenticated => Exit::NotAllowed,
        Code::Unavailable | Code::DeadlineExceeded | Code::ResourceExhausted | Code::Aborted => {
            Exit::Unavailable
        }
        _ => Exit::Failed,
    };
    match client::reason(status) {
        Some(reason) => exit.because(format!("{} [{reason}]", status.message())),
        None if status.code() == Code::InvalidArgument => exit.because(status.message()),
        None => {
            let cause = client::root_cause(status);
            Exit::Unavailable.because(format!(
                "no answer from rbd-sidecar at {endpoint}: {cause}; check its log, and the --tls flags"
            ))
        }
    }
}
