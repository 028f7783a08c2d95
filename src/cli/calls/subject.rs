//! An image or a snapshot on the command line, named directly or by its claim.

use clap::Args;

use super::claim::{self, ClaimFlags};
use super::session::{Options, Session};
use crate::cli::{CommandError, Exit};
use crate::kubernetes::api::NamespacedName;
use crate::model::{ImageRef, SnapshotName, SnapshotRef};

pub const IMAGE: &str = "POOL/[NAMESPACE/]IMAGE";
pub const SNAPSHOT: &str = "POOL/[NAMESPACE/]IMAGE@SNAPSHOT";

#[derive(Args)]
pub struct ImageOrClaim {
    #[arg(value_name = IMAGE, required_unless_present = "claim", conflicts_with = "claim")]
    image: Option<ImageRef>,
    /// The image of this claim
    #[arg(long, value_name = "NAMESPACE/NAME")]
    claim: Option<NamespacedName>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    kubernetes: ClaimFlags,
}

impl ImageOrClaim {
    pub async fn open(self) -> Result<(Session, ImageRef), CommandError> {
        match (self.claim, self.image) {
            (Some(claim), _) => claim::open(claim, self.kubernetes, self.options).await,
            (None, Some(image)) => Ok((self.options.open().await?, image)),
            (None, None) => Err(Exit::BadInput.because("name an image, or give --claim")),
        }
    }
}

#[derive(Args)]
pub struct SnapshotOrClaim {
    /// With --claim, only the snapshot's name
    #[arg(value_name = SNAPSHOT, required_unless_present = "claim")]
    snapshot: Option<String>,
    /// The image of this claim
    #[arg(long, value_name = "NAMESPACE/NAME[@SNAPSHOT]")]
    claim: Option<String>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    kubernetes: ClaimFlags,
}

impl SnapshotOrClaim {
    pub fn is_claim(&self) -> bool {
        self.claim.is_some()
    }

    pub async fn open(self) -> Result<(Session, SnapshotRef), CommandError> {
        let Some(claim) = &self.claim else {
            let snapshot =
                self.snapshot.unwrap_or_default().parse().map_err(|error| Exit::BadInput.because(error))?;
            return Ok((self.options.open().await?, snapshot));
        };
        let (claim, name) =
            of_claim(claim, self.snapshot.as_deref()).map_err(|error| Exit::BadInput.because(error))?;
        let (session, image) = claim::open(claim, self.kubernetes, self.options).await?;
        Ok((session, SnapshotRef { image, name }))
    }
}

fn of_claim(claim: &str, argument: Option<&str>) -> Result<(NamespacedName, SnapshotName), String> {
    let (claim, snapshot) = match (claim.split_once('@'), argument) {
        (Some(both), None) => both,
        (None, Some(snapshot)) => (claim, snapshot.strip_prefix('@').unwrap_or(snapshot)),
        _ => return Err("name the snapshot once: --claim NAMESPACE/NAME SNAPSHOT".into()),
    };
    let claim = claim.parse().map_err(|error| format!("--claim: {error}"))?;
    Ok((claim, snapshot.parse().map_err(|error| format!("{error}; --claim stands for the image"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claims_snapshot_is_named_once_in_any_of_three_ways() {
        for (claim, argument, expected) in [
            ("shop/db", Some("old"), Ok("shop/db old")),
            ("shop/db", Some("@old"), Ok("shop/db old")),
            ("shop/db@old", None, Ok("shop/db old")),
            ("shop/db@old", Some("new"), Err("once")),
            ("shop/db", None, Err("once")),
            ("shop/db", Some(""), Err("is empty")),
            ("shop/db", Some("kube/a@old"), Err("stands for the image")),
            ("db", Some("old"), Err("NAMESPACE/NAME")),
        ] {
            match (of_claim(claim, argument), expected) {
                (Ok((claim, name)), Ok(expected)) => assert_eq!(format!("{claim} {name}"), expected),
                (Err(error), Err(part)) => assert!(error.contains(part), "{error}"),
                (actual, _) => panic!("{claim} {argument:?} gave {actual:?}"),
            }
        }
    }
}
