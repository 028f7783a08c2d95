//! Brings a deleted claim back: its image from the trash, its PV and the claim itself.
//!
//! In the server, `recorder` saves what that takes. The command then has `find` match the records with
//! the trash, and `apply` loop over the pure `plan`.

mod apply;
mod find;
mod labels;
mod plan;
mod recorder;

use std::time::Duration;

use self::apply::Restoration;
pub use self::find::{Restorable, Whereabouts};
pub use self::labels::Labels;
pub use self::recorder::Recorder;
use super::Context;
use super::api::{ApiError, NamespacedName};
use super::volumes::growth::WITHOUT_IN_TREE;
use super::volumes::saved_claims::{Lifetime, Stage};
use super::volumes::{Saved, VolumeError};

const CALLER: &str = "undelete";

pub struct UndeleteOptions {
    pub claim: NamespacedName,
    /// The image's, if the name has been deleted more than once.
    pub id: Option<String>,
    pub new_name: Option<String>,
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum UndeleteError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error(
        "namespace {state_namespace} has no record of a deleted claim {claim}; see `undelete --list -A`. Its image \
         may still be in `rbd-sidecar list POOL --trash`"
    )]
    NoRecord { claim: NamespacedName, state_namespace: String },
    #[error(
        "the image of claim {0} is no longer in the trash: it was purged, or restored under another name"
    )]
    Purged(NamespacedName),
    #[error("claim {} was deleted more than once; choose an image with --id: {}", .0, .1.join(", "))]
    Ambiguous(NamespacedName, Vec<String>),
    #[error(
        "claim {0} was deleted again later, and that image is not in the trash; for the earlier one, give --id {1}"
    )]
    NotTheLatest(NamespacedName, String),
    #[error(
        "another claim is called {0} now; delete that one, or bring this one back under another name with --as"
    )]
    ClaimNameTaken(NamespacedName),
    #[error(
        "another PV is called {0} now; if it is of no use, set it to Retain, delete it, and run this again"
    )]
    VolumeNameTaken(String),
    #[error("the old PV {0} still exists; wait until it has gone, or set it to Retain and delete it")]
    OldVolume(String),
    #[error("{0}; set that volume to Retain and delete it, or use it instead")]
    Shared(String),
    #[error("{0}; nothing was changed")]
    CreateRefused(ApiError),
    #[error("claim {0} is back but not Bound yet, so its PV still has Retain; run this again to finish")]
    NotBound(NamespacedName),
}

pub struct Undeleted {
    pub claim: NamespacedName,
    pub volume: String,
    pub image: String,
    pub notes: Vec<String>,
}

/// What can be brought back, or cannot be shown not to.
pub async fn list(
    context: &Context,
    namespace: Option<&str>,
    name: Option<&str>,
    labels: &Labels,
) -> Result<Vec<Restorable>, ApiError> {
    let is_wanted = |claim: &NamespacedName| {
        namespace.is_none_or(|it| it == claim.namespace()) && name.is_none_or(|it| it == claim.name())
    };
    let mut candidates = find::candidates(context, is_wanted).await?;
    candidates.retain(|candidate| {
        !candidate.is_restored()
            && !candidate.is_purged()
            && labels.match_those_of(candidate.record.claim.as_ref())
    });
    Ok(candidates)
}

pub async fn run(context: &Context, options: UndeleteOptions) -> Result<Undeleted, UndeleteError> {
    let candidate = choose(context, &options).await?;
    let (location, state) = candidate.image.clone()?;
    let claim = options
        .new_name
        .as_ref()
        .map_or(options.claim.clone(), |name| NamespacedName::new(options.claim.namespace(), name));
    let (volume, image) = (candidate.volume.name.to_string(), location.image.to_string());
    if candidate.is_restored() {
        let claim = context
            .store
            .volumes
            .get(&volume)
            .and_then(|now| now.holder().cloned())
            .ok_or_else(|| no_record(context, &options))?;
        return Ok(Undeleted {
            claim,
            volume,
            image,
            notes: vec!["It had been brought back already.".into()],
        });
    }
    if let Some(other) = context.sharers(&location, &volume).await.first() {
        return Err(UndeleteError::Shared(other.to_string()));
    }
    let (is_begun, is_in_trash) = (candidate.is_unfinished(), state != Whereabouts::InPool);
    Restoration { context, candidate: &candidate, location: &location, claim: &claim, is_begun, is_in_trash }
        .run(options.timeout)
        .await?;
    let notes = [
        (
            candidate.record.claim.is_none(),
            "No sidecar saw the claim go, so it is made from its PV, without its labels and annotations.",
        ),
        (
            context.store.minor_version() >= WITHOUT_IN_TREE,
            "This Kubernetes cannot mount it; move it with `rbd-sidecar migrate`.",
        ),
    ];
    Ok(Undeleted {
        claim,
        volume,
        image,
        notes: notes.iter().filter(|(applies, _)| *applies).map(|&(_, note)| note.into()).collect(),
    })
}

async fn choose(context: &Context, options: &UndeleteOptions) -> Result<Restorable, UndeleteError> {
    let mut candidates = find::candidates(context, |claim| *claim == options.claim).await?;
    candidates.retain(|candidate| options.id.as_ref().is_none_or(|id| id == candidate.id()));
    // What was begun comes first. What is back already counts only if there is nothing else.
    let rank =
        |candidate: &Restorable| (candidate.is_purged(), candidate.is_restored(), !candidate.is_unfinished());
    let best = candidates.iter().map(rank).min().ok_or_else(|| no_record(context, options))?;
    candidates.retain(|candidate| rank(candidate) == best);
    match (<[Restorable; 1]>::try_from(candidates), best) {
        (Ok([only]), (true, ..)) if only.is_unfinished() => {
            // Nothing else would ever drop an unfinished record.
            let (reader, uid) = (&context.reader, &only.record.lifetime.claim_uid);
            if let Some(saved) = Saved::<Lifetime>::get(reader, &context.state_namespace, uid).await? {
                context.writer.delete(&saved).await?;
            }
            Err(UndeleteError::Purged(options.claim.clone()))
        }
        (_, (true, ..)) => Err(UndeleteError::Purged(options.claim.clone())),
        (Ok([only]), (_, false, true))
            if options.id.is_none() && was_deleted_again(context, &only.record.lifetime).await? =>
        {
            Err(UndeleteError::NotTheLatest(options.claim.clone(), only.id().into()))
        }
        (Ok([only]), _) => Ok(only),
        (Err(several), _) => Err(UndeleteError::Ambiguous(
            options.claim.clone(),
            several.iter().map(|one| one.id().into()).collect(),
        )),
    }
}

/// Whoever names only the claim means its latest data.
async fn was_deleted_again(context: &Context, chosen: &Lifetime) -> Result<bool, ApiError> {
    let records = Saved::<Lifetime>::list_readable(&context.reader, &context.state_namespace).await?;
    let is_later =
        |other: &Lifetime| other.claim_name == chosen.claim_name && other.recorded > chosen.recorded;
    Ok(records.iter().any(|saved| is_later(&saved.0) && saved.0.stage != Stage::Restored))
}

fn no_record(context: &Context, options: &UndeleteOptions) -> UndeleteError {
    UndeleteError::NoRecord { claim: options.claim.clone(), state_namespace: context.state_namespace.clone() }
}
