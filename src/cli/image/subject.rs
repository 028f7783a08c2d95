//! An image or a snapshot on the command line, named as in Ceph or by its claim.
//!
//! A pool may be called `pvc`. So `pvc/NAME` is a claim only where it could not be an image: with `-n`, or before a
//! snapshot's name that stands alone.

use std::str::FromStr;

use clap::Args;

use super::call_flags::CallFlags;
use super::claim::{ClaimFlags, ClaimName};
use super::session::Session;
use crate::cli::error::{CommandError, Exit};
use crate::cli::flags::object_name;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::objects::NamedObject;
use crate::model::{Error, ImageRef, SnapshotName, SnapshotRef, hide_keys};

pub const IMAGE: &str = "POOL/[NAMESPACE/]IMAGE";
pub const SNAPSHOT: &str = "POOL/[NAMESPACE/]IMAGE@SNAPSHOT";

#[derive(Debug, PartialEq)]
enum Named<T> {
    InCeph(T),
    Claim(ClaimName),
}

#[derive(Args)]
pub struct SubjectFlags {
    /// The namespace of pvc/NAME
    #[arg(long, short, value_name = "NAME", value_parser = object_name, conflicts_with = "claim")]
    namespace: Option<String>,
    /// The same as -n NAMESPACE pvc/NAME
    #[arg(long, value_name = "NAMESPACE/NAME")]
    claim: Option<String>,
    #[command(flatten)]
    options: CallFlags,
    #[command(flatten)]
    kubernetes: ClaimFlags,
}

impl SubjectFlags {
    /// `of_image` makes the subject of a claim's image.
    pub async fn open<T: FromStr<Err = Error>>(
        self,
        argument: Option<&str>,
        of_image: fn(ImageRef) -> T,
    ) -> Result<(Session, T), CommandError> {
        let named =
            name_image(argument, self.namespace.as_deref(), self.claim.as_deref()).map_err(bad_input)?;
        self.open_named(named, argument.unwrap_or_default(), of_image).await
    }

    async fn open_named<T>(
        mut self,
        named: Named<T>,
        text: &str,
        of_image: fn(ImageRef) -> T,
    ) -> Result<(Session, T), CommandError> {
        match named {
            Named::InCeph(subject) => {
                if let Ok(NamedObject::Claim(name)) = text.split('@').next().unwrap_or_default().parse() {
                    self.options.hint = format!(". If you mean the claim {name}, add -n NAMESPACE");
                }
                Ok((Session::open(self.options).await?, subject))
            }
            Named::Claim(claim) => {
                let (session, image) = Session::open_claim(self.options, claim, self.kubernetes).await?;
                Ok((session, of_image(image)))
            }
        }
    }
}

#[derive(Args)]
pub struct ImageOrClaim {
    /// An image, or with -n a claim
    #[arg(
        value_name = "POOL/[NAMESPACE/]IMAGE | pvc/NAME",
        required_unless_present = "claim",
        conflicts_with = "claim"
    )]
    image: Option<String>,
    #[command(flatten)]
    way: SubjectFlags,
}

impl ImageOrClaim {
    pub async fn open(self) -> Result<(Session, ImageRef), CommandError> {
        self.way.open(self.image.as_deref(), |image| image).await
    }
}

#[derive(Args)]
pub struct SnapshotOrClaim {
    /// A snapshot of an image, or a claim and the name of its snapshot
    #[arg(
        value_name = "POOL/[NAMESPACE/]IMAGE@SNAPSHOT | pvc/NAME SNAPSHOT",
        required_unless_present = "claim"
    )]
    words: Vec<String>,
    #[command(flatten)]
    way: SubjectFlags,
}

impl SnapshotOrClaim {
    pub fn is_claim(&self) -> bool {
        matches!(self.named(), Ok((Named::Claim(_), _)))
    }

    pub async fn open(self) -> Result<(Session, SnapshotRef), CommandError> {
        let (named, name) = self.named().map_err(bad_input)?;
        let (session, image) = self.way.open_named(named, &self.words.concat(), |image| image).await?;
        Ok((session, SnapshotRef { image, name }))
    }

    fn named(&self) -> Result<(Named<ImageRef>, SnapshotName), String> {
        let words = Vec::from_iter(self.words.iter().map(String::as_str));
        name_snapshot(&words, self.way.namespace.as_deref(), self.way.claim.as_deref())
    }
}

fn bad_input(message: String) -> CommandError {
    Exit::BadInput.because(hide_keys(&message))
}

fn name_image<T: FromStr<Err = Error>>(
    argument: Option<&str>,
    namespace: Option<&str>,
    claim_flag: Option<&str>,
) -> Result<Named<T>, String> {
    let argument = argument.unwrap_or_default();
    match (claim_flag, namespace) {
        (Some(claim), _) => claim_of_flag(claim).map(Named::Claim),
        (None, Some(_)) => claim_of_word(argument, namespace).map(Named::Claim),
        (None, None) => argument.parse().map(Named::InCeph).map_err(|error: Error| error.to_string()),
    }
}

fn name_snapshot(
    words: &[&str],
    namespace: Option<&str>,
    claim_flag: Option<&str>,
) -> Result<(Named<ImageRef>, SnapshotName), String> {
    if let ([word], None, None) = (words, namespace, claim_flag) {
        let SnapshotRef { image, name } = word.parse().map_err(|error: Error| error.to_string())?;
        return Ok((Named::InCeph(image), name));
    }
    let once = || "name the snapshot once: POOL/IMAGE@SNAPSHOT, or -n NAMESPACE pvc/NAME SNAPSHOT".to_owned();
    let (claim, rest) = claim_flag
        .map(|claim| (claim, words))
        .or(words.split_first().map(|(first, rest)| (*first, rest)))
        .ok_or_else(once)?;
    let (claim, snapshot) = match (claim.split_once('@'), rest) {
        (Some(both), []) => both,
        (None, [snapshot]) => (claim, snapshot.strip_prefix('@').unwrap_or(snapshot)),
        _ => return Err(once()),
    };
    let claim = if claim_flag.is_some() { claim_of_flag(claim)? } else { claim_of_word(claim, namespace)? };
    Ok((
        Named::Claim(claim),
        snapshot.parse().map_err(|error| format!("{error}; the claim stands for the image"))?,
    ))
}

fn claim_of_flag(text: &str) -> Result<ClaimName, String> {
    let claim: NamespacedName = text.parse().map_err(|error| format!("--claim: {error}"))?;
    Ok(ClaimName { namespace: Some(claim.namespace().into()), name: claim.name().into() })
}

fn claim_of_word(word: &str, namespace: Option<&str>) -> Result<ClaimName, String> {
    match word.parse() {
        Ok(NamedObject::Claim(name)) => Ok(ClaimName { namespace: namespace.map(Into::into), name }),
        _ => Err(format!(
            "{word:?} is no claim; write -n NAMESPACE pvc/NAME, or with no -n, an image as {IMAGE} and its snapshot after an @"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Splits a line into `-n`, `--claim` and the other words, and reads it as an image or a snapshot.
    fn read(line: &str, is_snapshot: bool) -> Result<String, String> {
        let mut words = Vec::from_iter(line.split(' '));
        let mut flag = |name| {
            words.iter().position(|word| *word == name).and_then(|at| words.drain(at..at + 2).next_back())
        };
        let namespace = flag("-n");
        let claim = flag("--claim");
        let show = |named: Named<ImageRef>| match named {
            Named::InCeph(image) => format!("image {image}"),
            Named::Claim(ClaimName { namespace, name }) => {
                format!("claim {}/{name}", namespace.unwrap_or("?".into()))
            }
        };
        if is_snapshot {
            name_snapshot(&words, namespace, claim).map(|(named, name)| format!("{} {name}", show(named)))
        } else {
            name_image(words.first().copied(), namespace, claim).map(show)
        }
    }

    fn check(is_snapshot: bool, cases: &[(&str, Result<&str, &str>)]) {
        for (line, expected) in cases {
            match (read(line, is_snapshot), expected) {
                (Ok(found), Ok(expected)) => assert_eq!(found, *expected, "{line}"),
                (Err(error), Err(part)) => assert!(error.contains(part), "{line}: {error}"),
                (found, _) => panic!("{line} gave {found:?}"),
            }
        }
    }

    #[test]
    fn a_name_is_a_claims_only_where_it_cannot_be_an_images() {
        check(
            false,
            &[
                ("pvc/db", Ok("image pvc/db")),
                ("-n shop pvc/db", Ok("claim shop/db")),
                ("PersistentVolumeClaim/db -n shop", Ok("claim shop/db")),
                ("--claim shop/db", Ok("claim shop/db")),
                ("-n shop kube/db", Err("is no claim")),
                ("-n shop db", Err("pvc/NAME")),
                ("-n shop sts/db", Err("is no claim")),
                ("--claim db", Err("NAMESPACE/NAME")),
            ],
        );
    }

    #[test]
    fn a_snapshot_is_named_once() {
        check(
            true,
            &[
                ("pvc/db@old", Ok("image pvc/db old")),
                ("pvc/db old", Ok("claim ?/db old")),
                ("-n shop pvc/db old", Ok("claim shop/db old")),
                ("-n shop pvc/db@old", Ok("claim shop/db old")),
                ("--claim shop/db old", Ok("claim shop/db old")),
                ("--claim shop/db @old", Ok("claim shop/db old")),
                ("--claim shop/db@old", Ok("claim shop/db old")),
                ("--claim shop/db@old new", Err("once")),
                ("--claim shop/db", Err("once")),
                ("-n shop pvc/db", Err("once")),
                ("-n shop pvc/a pvc/b old", Err("once")),
                ("kube/db old", Err("is no claim")),
                ("--claim shop/db ", Err("is empty")),
                ("--claim shop/db kube/a@old", Err("stands for the image")),
                ("--claim db old", Err("NAMESPACE/NAME")),
            ],
        );
    }
}
