//! Brings a deleted claim back: from a hold, from a PV that has outlived it, or from the trash.
//!
//! In the server, `controllers::recorder` saves what the PV does not know. The command has `find` gather what is left,
//! `choose` pick each claim's image, and `apply` loop over the pure `plan`.

mod apply;
mod choose;
mod error;
mod find;
mod labels;
mod observe;
mod plan;

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;

use self::apply::Restoration;
pub use self::choose::Wanted;
pub use self::error::UndeleteError;
use self::find::Prospect;
pub use self::find::{Restorable, measure_all};
pub use self::labels::Labels;
use crate::kubernetes::api::{ApiError, ApiErrorKind, NamespacedName, Whole};
use crate::kubernetes::locate::Login;
use crate::kubernetes::objects::WITHOUT_IN_TREE;
use crate::kubernetes::steps::Patience;
use crate::kubernetes::trashed::ImageFate;
use crate::kubernetes::{Context, users};

const CALLER: &str = "undelete";

pub struct UndeleteOptions {
    /// The image's, if the name has been deleted more than once.
    pub id: Option<String>,
    pub new_name: Option<String>,
    pub replaces: bool,
    /// How long a provisioner's delete may take.
    pub delete_timeout: Duration,
}

pub struct Planned {
    pub claim: NamespacedName,
    pub chosen: Result<Restorable, UndeleteError>,
    /// `None` if it is missing or cannot be read.
    pub namespace_made: Option<Timestamp>,
}

pub struct Undeleted {
    pub claim: NamespacedName,
    pub volume: String,
    pub image: String,
    pub notes: Vec<String>,
}

/// What can be brought back, or cannot be shown not to.
pub async fn list(context: &Context, wanted: &Wanted) -> Result<Vec<Restorable>, ApiError> {
    let mut found = wanted.find(context).await?.all;
    found.retain(|one| matches!(one.prospect(), Prospect::Begun | Prospect::Restorable | Prospect::Replaced));
    measure_all(context, found.iter_mut().collect()).await;
    Ok(found)
}

pub async fn plan(
    context: &Context,
    wanted: &Wanted,
    options: &UndeleteOptions,
) -> Result<Vec<Planned>, ApiError> {
    let found = wanted.find(context).await?;
    let mut namespaces = HashMap::new();
    let mut planned = Vec::new();
    for claim in wanted.names(&found) {
        let name = claim.namespace().to_owned();
        if !namespaces.contains_key(&name) {
            namespaces.insert(name.clone(), namespace_made(context, &name).await?);
        }
        let chosen = choose::choose(context, &found, &claim, options.id.as_deref()).await;
        let chosen = chosen.and_then(|chosen| {
            if wanted.labels.cannot_judge(chosen.record.claim.as_ref()) {
                return Err(UndeleteError::LabelsUnknown(claim.clone()));
            }
            namespaces[&name].map(|_| chosen).ok_or(UndeleteError::NoNamespace(name.clone()))
        });
        planned.push(Planned { claim, chosen, namespace_made: namespaces[&name].flatten() });
    }
    Ok(planned)
}

/// `None` if there is no such namespace.
async fn namespace_made(context: &Context, name: &str) -> Result<Option<Option<Timestamp>>, ApiError> {
    match context.reader.get::<Whole<Namespace>>(name).await {
        Err(error) if error.kind == ApiErrorKind::Forbidden => Ok(Some(None)),
        found => Ok(found?.map(|found| {
            found.json["metadata"]["creationTimestamp"].as_str().and_then(|time| time.parse().ok())
        })),
    }
}

/// In a dry run it only checks.
pub async fn run(
    context: &Context,
    candidate: &Restorable,
    options: &UndeleteOptions,
    patience: &Patience,
) -> Result<Undeleted, UndeleteError> {
    let (location, fate) = candidate.image.clone()?;
    let old_name = &candidate.claim;
    let claim = options
        .new_name
        .as_ref()
        .map_or(old_name.clone(), |name| NamespacedName::new(old_name.namespace(), name));
    let volume = candidate.volume.name.to_string();
    let image = location.image.to_string();

    if candidate.prospect() == Prospect::Back {
        let holder = context.store.volumes.get(&volume).and_then(|now| now.holder().cloned());
        let holder = holder.ok_or_else(|| UndeleteError::no_record(context, old_name))?;
        if holder != claim {
            return Err(UndeleteError::BackUnderAnotherName(old_name.clone(), holder));
        }
        if context.store.claims.get(&claim.0).is_none_or(|now| now.is_deleting) {
            return Err(UndeleteError::DeletedAgain(claim));
        }
        // Kubernetes may have been restored to before a second delete.
        let is_in_pool = fate == ImageFate::InPool;
        if !is_in_pool && !context.writer.is_dry_run() {
            apply::restore_image(context, &location, candidate.id()).await?;
        }
        let note = if is_in_pool {
            "It had been brought back already."
        } else {
            "The claim was there, but its image was in the trash."
        };
        return Ok(Undeleted { claim, volume, image, notes: vec![note.into()] });
    }

    if let Some(other) = users::others_than(context, &volume, &location).await.volumes.first() {
        return Err(UndeleteError::Shared(other.to_string()));
    }
    let unchecked_secret = check_mount_secret(context, candidate).await?;
    let mut restoration = Restoration::new((context, patience, options), candidate, &location, &claim);
    Box::pin(restoration.run()).await?;

    let remarks = [
        (unchecked_secret, "The Secret with which nodes mount it could not be read, so see that it exists."),
        (
            candidate.record.claim.is_none(),
            "No sidecar saw the claim go, so it is made from its PV, without its labels and annotations.",
        ),
        (
            candidate.volume.has_rbd_source() && context.store.minor_version() >= WITHOUT_IN_TREE,
            "This Kubernetes cannot mount it; move it with `rbd-sidecar migrate`.",
        ),
    ];
    let mut notes = restoration.notes;
    notes.extend(remarks.iter().filter(|(applies, _)| *applies).map(|&(_, note)| note.into()));
    Ok(Undeleted { claim, volume, image, notes })
}

/// Nodes mount with the PV's own Secret, which is often in the claim's namespace and goes with that. Returns
/// whether it could not be checked.
async fn check_mount_secret(context: &Context, candidate: &Restorable) -> Result<bool, UndeleteError> {
    let of_nodes =
        candidate.trashed.volume.spec.csi.as_ref().and_then(|csi| csi.node_stage_secret_ref.as_ref());
    let of_nodes = of_nodes.and_then(|it| {
        Some(Login { secret: NamespacedName::new(it.namespace.as_ref()?, &it.name), user: None })
    });
    let Some(login) = of_nodes.or_else(|| Login::of_volume(&candidate.volume)) else { return Ok(false) };
    match context.locator.reach(&candidate.volume, Some(login)).await {
        Err(error) if error.is_bad_secret() => Err(UndeleteError::Unmountable(error)),
        reached => Ok(reached.is_err()),
    }
}
