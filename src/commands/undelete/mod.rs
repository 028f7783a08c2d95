//! Brings a deleted claim back: its image from the trash, its PV and the claim itself.
//!
//! In the server, `controllers::recorder` saves what that takes. The command then has `find` match the records with
//! the trash, and `apply` loop over the pure `plan`.

mod apply;
mod find;
mod labels;
mod plan;

use self::apply::Restoration;
use self::find::Prospect;
pub use self::find::Restorable;
pub use self::labels::Labels;
use crate::kubernetes::api::{ApiError, NamespacedName};
use crate::kubernetes::locate::{Login, VolumeError};
use crate::kubernetes::objects::WITHOUT_IN_TREE;
use crate::kubernetes::records::{Lifetime, UndeleteStage};
use crate::kubernetes::steps::Patience;
use crate::kubernetes::trashed::ImageFate;
use crate::kubernetes::{Context, users};

const CALLER: &str = "undelete";

pub struct UndeleteOptions {
    pub claim: NamespacedName,
    /// The image's, if the name has been deleted more than once.
    pub id: Option<String>,
    pub new_name: Option<String>,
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
    #[error(
        "claim {0} was brought back already, as {1}; use that, or delete it and run this again with --id"
    )]
    BackUnderAnotherName(NamespacedName, NamespacedName),
    #[error("its pods could not mount it: {0}; nothing was changed")]
    Unmountable(VolumeError),
    #[error("{0}; nothing was changed")]
    CreateRefused(ApiError),
    #[error("claim {0} is back but not Bound yet, so its PV still has Retain; run this again to finish")]
    NotBound(NamespacedName),
    #[error("interrupted; nothing was changed")]
    Interrupted,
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
        candidate.prospect() < Prospect::Back && labels.match_those_of(candidate.record.claim.as_ref())
    });
    Ok(candidates)
}

pub async fn run(
    context: &Context,
    options: UndeleteOptions,
    patience: &Patience,
) -> Result<Undeleted, UndeleteError> {
    let candidate = choose(context, &options).await?;
    let (location, state) = candidate.image.clone()?;
    let claim = options
        .new_name
        .as_ref()
        .map_or(options.claim.clone(), |name| NamespacedName::new(options.claim.namespace(), name));
    let volume = candidate.volume.name.to_string();
    let image = location.image.to_string();
    if candidate.prospect() == Prospect::Back {
        let holder = context.store.volumes.get(&volume).and_then(|now| now.holder().cloned());
        let holder = holder.ok_or_else(|| no_record(context, &options))?;
        if holder != claim {
            return Err(UndeleteError::BackUnderAnotherName(options.claim, holder));
        }
        // Kubernetes may have been restored to before a second delete.
        let note = if state == ImageFate::InPool {
            "It had been brought back already."
        } else {
            apply::restore_image(context, &location, candidate.id()).await?;
            "The claim was there, but its image was in the trash."
        };
        return Ok(Undeleted { claim, volume, image, notes: vec![note.into()] });
    }
    if let Some(other) = users::others_than(context, &volume, &location).await.volumes.first() {
        return Err(UndeleteError::Shared(other.to_string()));
    }
    let unchecked_secret = check_mount_secret(context, &candidate).await?;
    let restoration = Restoration {
        context,
        candidate: &candidate,
        location: &location,
        claim: &claim,
        is_begun: candidate.is_unfinished(),
        is_in_trash: state != ImageFate::InPool,
        awaits_binding: false,
    };
    restoration.run(patience).await?;
    let notes = [
        (unchecked_secret, "The Secret with which nodes mount it could not be read, so see that it exists."),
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

/// Nodes mount with the PV's own Secret, which is often in the claim's namespace and goes with that. Returns
/// whether it could not be checked.
async fn check_mount_secret(context: &Context, candidate: &Restorable) -> Result<bool, UndeleteError> {
    let Some(login) = Login::of_volume(&candidate.volume) else { return Ok(false) };
    match context.locator.reach(&candidate.volume, Some(login)).await {
        Err(error) if error.is_bad_secret() => Err(UndeleteError::Unmountable(error)),
        reached => Ok(reached.is_err()),
    }
}

async fn choose(context: &Context, options: &UndeleteOptions) -> Result<Restorable, UndeleteError> {
    let mut candidates = find::candidates(context, |claim| *claim == options.claim).await?;
    candidates.retain(|candidate| options.id.as_ref().is_none_or(|id| id == candidate.id()));
    let best =
        candidates.iter().map(Restorable::prospect).min().ok_or_else(|| no_record(context, options))?;
    candidates.retain(|candidate| candidate.prospect() == best);
    candidates.sort_by_key(|candidate| candidate.record.lifetime.recorded);
    if candidates.len() > 1 && best < Prospect::Back {
        return Err(UndeleteError::Ambiguous(
            options.claim.clone(),
            candidates.iter().map(|one| one.id().into()).collect(),
        ));
    }
    let latest = candidates.pop().ok_or_else(|| no_record(context, options))?;
    let is_superseded = options.id.is_none() && was_deleted_again(context, &latest.record.lifetime).await?;
    match best {
        Prospect::Restorable if is_superseded => {
            Err(UndeleteError::NotTheLatest(options.claim.clone(), latest.id().into()))
        }
        Prospect::Back if is_superseded => Err(UndeleteError::Purged(options.claim.clone())),
        Prospect::Begun | Prospect::Restorable | Prospect::Back => Ok(latest),
        Prospect::PurgedAfterBegun => {
            // Nothing else would ever drop an unfinished record.
            context.records().open::<Lifetime>(&latest.record.lifetime.claim_uid).await?.delete().await?;
            Err(UndeleteError::Purged(options.claim.clone()))
        }
        Prospect::Purged => Err(UndeleteError::Purged(options.claim.clone())),
    }
}

/// Whoever names only the claim means its latest data.
async fn was_deleted_again(context: &Context, chosen: &Lifetime) -> Result<bool, ApiError> {
    let records = context.records().list_readable::<Lifetime>().await?;
    let is_later =
        |other: &Lifetime| other.claim_name == chosen.claim_name && other.recorded > chosen.recorded;
    Ok(records.iter().any(|saved| is_later(saved) && saved.stage != UndeleteStage::Restored))
}

fn no_record(context: &Context, options: &UndeleteOptions) -> UndeleteError {
    UndeleteError::NoRecord { claim: options.claim.clone(), state_namespace: context.state_namespace.clone() }
}
