use std::str::FromStr;

use clap::Args;
use serde_json::json;

use super::claim::{self, ClaimFlags};
use super::session::{Options, Session};
use crate::cli::output::{Printout, share_bar, table};
use crate::cli::{CommandError, Exit};
use crate::client::Client;
use crate::kubernetes::api::NamespacedName;
use crate::model::{Error, ImageRef, Pool, Reason, size};
use crate::v1;

#[derive(Args)]
pub struct Flags {
    /// POOL/NAME is the image of that name if there is one; POOL/NAME/ is always the namespace
    #[arg(
        value_name = "POOL[/NAMESPACE] | IMAGE",
        required_unless_present = "claim",
        conflicts_with = "claim"
    )]
    subject: Option<Subject>,
    /// The image of this claim
    #[arg(long, value_name = "NAMESPACE/NAME")]
    claim: Option<NamespacedName>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    kubernetes: ClaimFlags,
}

#[derive(Debug, Clone)]
enum Subject {
    Pool(Pool),
    Image(ImageRef),
    Either(ImageRef, Pool),
}

impl FromStr for Subject {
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

pub async fn run(flags: Flags) -> Result<Exit, CommandError> {
    let (mut session, subject) = match (flags.claim, flags.subject) {
        (Some(claim), _) => {
            let (session, image) = claim::open(claim, flags.kubernetes, flags.options).await?;
            (session, Subject::Image(image))
        }
        (None, Some(subject)) => (flags.options.open().await?, subject),
        (None, None) => return Err(Exit::BadInput.because("name a pool or an image, or give --claim")),
    };
    session.allow_hours();
    let printout = match subject {
        Subject::Pool(pool) => of_pool(&session, &pool).await,
        Subject::Image(image) => of_image(&session, &image).await,
        Subject::Either(image, pool) => match of_image(&session, &image).await {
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
    session.print(printout?)
}

async fn of_image(session: &Session, image: &ImageRef) -> Result<Printout, CommandError> {
    let request = v1::GetImageUsageRequest { image: Some(image.into()), cluster: session.cluster.clone() };
    let usage = session.call_with_bar("Measuring", Client::get_image_usage, request).await?;
    let (size, own) = (usage.size_bytes, usage.allocated_without_snapshots_bytes);
    let text = rows([
        ("Image", session.label(image)),
        ("Size", rounded(size)),
        ("Allocated", format!("{}  {}", rounded(own), share_bar(own.unsigned_abs(), size.unsigned_abs()))),
        ("With snapshots", rounded(usage.allocated_bytes)),
    ]);
    let json = json!({
        "size_bytes": size,
        "allocated_bytes": usage.allocated_bytes,
        "allocated_without_snapshots_bytes": own,
        "fast_diff": usage.fast_diff,
    });
    Ok(Printout { text, json })
}

async fn of_pool(session: &Session, pool: &Pool) -> Result<Printout, CommandError> {
    let (name, namespace) = (pool.name.to_string(), pool.namespace_str().to_owned());
    let request = v1::GetPoolUsageRequest { pool: name, namespace, cluster: session.cluster.clone() };
    let usage = session.call_with_bar("Measuring", Client::get_pool_usage, request).await?;
    let text = rows([
        ("Pool", pool.to_string()),
        ("Images", usage.image_count.to_string()),
        ("Provisioned", rounded(usage.provisioned_bytes)),
        ("Used", rounded(usage.used_bytes)),
        (
            "Available",
            usage
                .available_bytes
                .map_or_else(|| "unknown; see `ceph df`, which needs a manager".into(), rounded),
        ),
    ]);
    let json = json!({
        "image_count": usage.image_count,
        "provisioned_bytes": usage.provisioned_bytes,
        "used_bytes": usage.used_bytes,
        "available_bytes": usage.available_bytes,
    });
    Ok(Printout { text, json })
}

fn rows<const N: usize>(rows: [(&str, String); N]) -> String {
    table(rows.map(|(label, value)| [format!("{label}:"), value]))
}

fn rounded(bytes: i64) -> String {
    size::rounded(bytes.unsigned_abs())
}
