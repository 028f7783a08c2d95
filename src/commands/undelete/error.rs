use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName};
use crate::kubernetes::locate::VolumeError;

#[derive(Debug, thiserror::Error)]
pub enum UndeleteError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Volume(#[from] VolumeError),
    #[error(
        "no PV is left of a claim {claim}, and namespace {state_namespace} has no record of one; see `undelete --list \
         -A`. Its image may still be in `rbd-sidecar list POOL --trash`, or in `rbd-sidecar recover -A`"
    )]
    NoRecord { claim: NamespacedName, state_namespace: String },
    #[error(
        "the image of claim {0} is no longer in the pool or its trash: it was purged, or restored under another name"
    )]
    Purged(NamespacedName),
    #[error("the provisioner had begun to delete the volume of claim {0}, and its image is gone")]
    TooLate(NamespacedName),
    #[error(
        "ceph-csi's journal has lost the volume of claim {0}, so no node could mount it; its PV keeps Retain. See `rbd-sidecar audit`"
    )]
    NoJournal(NamespacedName),
    #[error("claim {} was deleted more than once; see `undelete --list`, and choose an image with --id: {}", .0, .1.join(", "))]
    Ambiguous(NamespacedName, Vec<String>),
    #[error(
        "claim {0} was deleted again later; see `undelete --list`, and for the earlier image give --id {1}"
    )]
    NotTheLatest(NamespacedName, String),
    #[error("namespace {0} does not exist; create it as it was, with the Secrets that its volumes name")]
    NoNamespace(String),
    #[error(
        "another claim is called {0} now; take the name with --replace, or bring this one back under another with --as"
    )]
    ClaimNameTaken(NamespacedName),
    #[error(
        "a pod has the claim that is called {0} now; stop it and whatever would start it again, then run this again"
    )]
    ClaimInUse(NamespacedName),
    #[error(
        "the PV of the claim that is called {0} now is being deleted, and would go with that claim; use --as"
    )]
    ReplacedWouldGo(NamespacedName),
    #[error("claim {0} is being deleted again; once it has gone, run this again")]
    DeletedAgain(NamespacedName),
    #[error("no sidecar saw claim {0} go, so its labels are unknown; if you mean it, name it")]
    LabelsUnknown(NamespacedName),
    #[error(
        "something has made claim {0} again, and it was not bound to the old volume; see that it asks for no more than \
         that has, or pause that tool, and run this again"
    )]
    ClaimMadeAgain(NamespacedName),
    #[error(
        "another PV is called {0} now; if it is of no use, set it to Retain, delete it, and run this again"
    )]
    VolumeNameTaken(String),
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
    #[error("claim {0} is back but not Bound yet; run this again to finish")]
    NotBound(NamespacedName),
    #[error("claim {0} is not back yet, since this run ended at the step {1}; run it again to finish")]
    Unfinished(NamespacedName, &'static str),
    #[error("interrupted; nothing was changed")]
    Interrupted,
}

impl UndeleteError {
    pub(super) fn no_record(context: &Context, claim: &NamespacedName) -> Self {
        Self::NoRecord { claim: claim.clone(), state_namespace: context.state_namespace.clone() }
    }
}
