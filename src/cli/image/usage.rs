use std::str::FromStr;

use clap::Args;
use serde::Serialize;

use super::session::{Reply, Session};
use super::subject::SubjectFlags;
use crate::cli::error::CommandError;
use crate::cli::frame::{Command, Format, Report};
use crate::cli::output::{labelled, share_bar};
use crate::client::Client;
use crate::model::{Error, ImageRef, Pool, Reason, size};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    /// POOL/NAME is the image of that name if there is one, and POOL/NAME/ always the namespace. With -n, a claim
    #[arg(
        value_name = "POOL[/NAMESPACE] | IMAGE | pvc/NAME",
        required_unless_present = "claim",
        conflicts_with = "claim"
    )]
    subject: Option<String>,
    #[command(flatten)]
    way: SubjectFlags,
}

#[derive(Debug, Clone)]
enum Measured {
    Pool(Pool),
    Image(ImageRef),
    Either(ImageRef, Pool),
}

impl FromStr for Measured {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match (text.strip_suffix('/'), text.matches('/').count()) {
            (Some(pool), _) => Self::Pool(pool.parse()?),
            (None, 0) => Self::Pool(text.parse()?),
            (None, 1) => Self::Either(text.parse()?, text.parse()?),
            (None, _) => Self::Image(text.parse()?),
        })
    }
}

impl Command for Flags {
    type Report = Reply<UsageReport>;

    async fn run(self, _: Format) -> Result<Self::Report, CommandError> {
        let (mut session, subject) = self.way.open(self.subject.as_deref(), Measured::Image).await?;
        session.allow_hours();
        let report = match subject {
            Measured::Pool(pool) => of_pool(&session, &pool).await,
            Measured::Image(image) => of_image(&session, &image).await,
            Measured::Either(image, pool) => match of_image(&session, &image).await {
                Err(missing) if missing.is(Reason::ImageNotFound) => of_pool(&session, &pool)
                    .await
                    .map_err(|error| if error.is(Reason::NamespaceNotFound) { missing } else { error }),
                // A user who is confined to a namespace may not look for the image.
                Err(denied) if denied.is(Reason::CephPermissionDenied) => {
                    of_pool(&session, &pool).await.or(Err(denied))
                }
                usage => usage,
            },
        };
        Ok(session.reply(report?))
    }
}

async fn of_image(session: &Session, image: &ImageRef) -> Result<UsageReport, CommandError> {
    let request = v1::GetImageUsageRequest { image: Some(image.into()), cluster: session.cluster.clone() };
    let v1::GetImageUsageResponse {
        size_bytes,
        allocated_bytes,
        allocated_without_snapshots_bytes,
        fast_diff,
    } = session.call_with_bar("Measuring", Client::get_image_usage, request).await?;
    Ok(UsageReport::Image {
        label: session.label(image),
        size_bytes,
        allocated_bytes,
        allocated_without_snapshots_bytes,
        fast_diff,
    })
}

async fn of_pool(session: &Session, pool: &Pool) -> Result<UsageReport, CommandError> {
    let request = v1::GetPoolUsageRequest {
        pool: pool.name.to_string(),
        namespace: pool.namespace_str().to_owned(),
        cluster: session.cluster.clone(),
    };
    let v1::GetPoolUsageResponse { image_count, provisioned_bytes, used_bytes, available_bytes } =
        session.call_with_bar("Measuring", Client::get_pool_usage, request).await?;
    Ok(UsageReport::Pool { pool: pool.clone(), image_count, provisioned_bytes, used_bytes, available_bytes })
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum UsageReport {
    Image {
        #[serde(skip)]
        label: String,
        size_bytes: i64,
        allocated_bytes: i64,
        allocated_without_snapshots_bytes: i64,
        fast_diff: bool,
    },
    Pool {
        #[serde(skip)]
        pool: Pool,
        image_count: i64,
        provisioned_bytes: i64,
        used_bytes: i64,
        available_bytes: Option<i64>,
    },
}

impl Report for UsageReport {
    fn text(&self) -> String {
        let rounded = |bytes: &i64| size::rounded(bytes.unsigned_abs());
        match self {
            Self::Image {
                label,
                size_bytes,
                allocated_bytes,
                allocated_without_snapshots_bytes: own,
                ..
            } => labelled([
                ("Image", label.clone()),
                ("Size", rounded(size_bytes)),
                (
                    "Allocated",
                    format!("{}  {}", rounded(own), share_bar(own.unsigned_abs(), size_bytes.unsigned_abs())),
                ),
                ("With snapshots", rounded(allocated_bytes)),
            ]),
            Self::Pool { pool, image_count, provisioned_bytes, used_bytes, available_bytes } => labelled([
                ("Pool", pool.to_string()),
                ("Images", image_count.to_string()),
                ("Provisioned", rounded(provisioned_bytes)),
                ("Used", rounded(used_bytes)),
                (
                    "Available",
                    available_bytes
                        .as_ref()
                        .map_or("unknown; see `ceph df`, which needs a manager".into(), rounded),
                ),
            ]),
        }
    }
}
