use std::time::Duration;

use clap::Args;
use serde::Serialize;

use super::session::{Reply, Session, or_empty};
use super::subject::SubjectFlags;
use super::views::human;
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::{CsiInstanceFlag, object_name};
use crate::cli::frame::{Command, Either, Format, Report};
use crate::cli::output::line;
use crate::cli::signals::interruptibly;
use crate::client::Client;
use crate::commands::clone_claim::{self, CloneError, CloneOptions, ClonedClaim};
use crate::kubernetes::api::NamespacedName;
use crate::model::{ImageId, ImageRef, PoolName, SnapshotRef, hide_keys, size};
use crate::v1;

const TIME_TO_BIND: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Flags {
    #[arg(value_name = "POOL/[NAMESPACE/]IMAGE@SNAPSHOT | pvc/NAME@SNAPSHOT")]
    snapshot: String,
    #[arg(value_name = "POOL/[NAMESPACE/]NEW-IMAGE", required_unless_present = "new_claim")]
    image: Option<ImageRef>,
    /// Make a claim of this name, beside the one that has the snapshot
    #[arg(long = "as", value_name = "NEW-CLAIM", value_parser = object_name)]
    #[arg(conflicts_with_all = ["image", "flatten", "data_pool", "expected_id", "expected_snapshot_id"])]
    new_claim: Option<String>,
    /// Copy all data, so that the clone no longer needs the snapshot; also for a clone that is already there
    #[arg(long)]
    flatten: bool,
    /// Keep the clone's data in another pool, such as an erasure-coded one
    #[arg(long, value_name = "POOL")]
    data_pool: Option<PoolName>,
    /// Refuse a snapshot of an image with another id
    #[arg(long, value_name = "ID")]
    expected_id: Option<ImageId>,
    /// Refuse a snapshot with another id
    #[arg(long, value_name = "ID")]
    expected_snapshot_id: Option<i64>,
    #[command(flatten)]
    instance: CsiInstanceFlag,
    #[command(flatten)]
    way: SubjectFlags,
}

impl Command for Flags {
    type Report = Either<Reply<CloneReport>, ClaimCloneReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let image = match (self.image, self.new_claim) {
            (Some(image), _) if !self.way.has_namespace() => image,
            (_, Some(name)) => {
                return clone_claim(self.way, &self.snapshot, &name, self.instance).await.map(Either::Right);
            }
            _ => {
                return Err(Exit::BadInput
                    .because("for a claim, write -n NAMESPACE pvc/NAME@SNAPSHOT --as NEW-CLAIM"));
            }
        };
        let snapshot = self
            .snapshot
            .parse::<SnapshotRef>()
            .map_err(|error| Exit::BadInput.because(hide_keys(&error.message)))?;
        let mut session = Session::open(self.way.options).await?;
        if self.flatten {
            session.allow_hours();
        }
        let request = v1::CloneImageRequest {
            snapshot: Some((&snapshot).into()),
            image: Some((&image).into()),
            cluster: session.cluster.clone(),
            expected_id: or_empty(self.expected_id),
            expected_snapshot_id: self.expected_snapshot_id,
            flatten: self.flatten,
            data_pool: or_empty(self.data_pool),
        };
        let v1::CloneImageResponse { id, size_bytes, created, flattened } =
            session.call_with_bar("Copying", Client::clone_image, request).await?;
        Ok(Either::Left(session.reply(CloneReport {
            snapshot,
            name: image,
            id,
            size_bytes,
            created,
            flattened,
        })))
    }
}

async fn clone_claim(
    way: SubjectFlags,
    source: &str,
    name: &str,
    instance: CsiInstanceFlag,
) -> Result<ClaimCloneReport, CommandError> {
    let (source, snapshot) = way.claim_snapshot(&[source])?;
    let timeout = way.options.timeout.unwrap_or(TIME_TO_BIND);
    let (context, namespace) = way.connect(source.namespace).await?;
    let [source, claim] = [&source.name, name].map(|name| NamespacedName::new(&namespace, name));
    let options = CloneOptions { source, snapshot, claim, csi_instance: instance.csi_instance };
    let cloned =
        interruptibly(timeout, async |patience| clone_claim::run(&context, &options, patience).await).await?;
    let ClonedClaim { volume, image, size, is_new } = cloned.map_err(|error| match error {
        CloneError::Source(error) => CommandError::from(error).about(format!("claim {}", options.source)),
        CloneError::Volume(error) => error.into(),
        CloneError::Unsupported(_) => Exit::Refused.because(error).about(format!("claim {}", options.source)),
        CloneError::NameTaken(_) => Exit::Exists.because(error),
        CloneError::NotBound(_) => Exit::Unavailable.because(error),
    })?;
    let source = format!("{}@{}", options.source, options.snapshot);
    Ok(ClaimCloneReport {
        claim: options.claim.to_string(),
        source,
        volume,
        image: image.to_string(),
        size_bytes: size,
        created: is_new,
    })
}

#[derive(Serialize)]
pub struct ClaimCloneReport {
    claim: String,
    source: String,
    volume: String,
    image: String,
    size_bytes: u64,
    created: bool,
}

impl Report for ClaimCloneReport {
    fn text(&self) -> String {
        let Self { claim, source, created, .. } = self;
        let verb = if *created { "is now" } else { "is already" };
        line(format!(
            "Claim {claim} {verb} a clone of {source}, {}. Its volume is deleted with it.",
            size::human(self.size_bytes)
        ))
    }
}

#[derive(Serialize)]
pub struct CloneReport {
    #[serde(skip)]
    snapshot: SnapshotRef,
    #[serde(skip)]
    name: ImageRef,
    id: String,
    size_bytes: i64,
    created: bool,
    flattened: bool,
}

impl Report for CloneReport {
    fn text(&self) -> String {
        let Self { snapshot, name, .. } = self;
        let news = if self.created {
            format!("Cloned {snapshot} to {name}")
        } else {
            format!("{name} is already a clone of {snapshot}")
        };
        let tie =
            if self.flattened { "it no longer needs the snapshot" } else { "it shares the snapshot's data" };
        line(format!("{news}, {}; {tie}", human(self.size_bytes)))
    }
}
