use crate::kubernetes::api::ApiError;
use crate::kubernetes::objects::CsiClassError;
use crate::kubernetes::objects::NamedObject;

/// Why a run cannot go on at all. What stops only one volume is in the report.
#[derive(Debug, thiserror::Error)]
pub enum MigrateError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0} does not exist in namespace {1}")]
    NotFound(NamedObject, String),
    #[error("there is no {0} {1:?}")]
    NoSuch(&'static str, String),
    #[error("{0} has no volume that is in-tree, or that `migrate` has moved")]
    NothingToMove(NamedObject),
    #[error("--csi-class: StorageClass {0:?} does not exist")]
    CsiClassMissing(String),
    #[error("name a class of ceph-csi's with --csi-class: {0}")]
    CsiClassNotChosen(String),
    #[error("--csi-class: {0}")]
    CsiClass(#[from] CsiClassError),
    #[error("another run of `migrate` holds the Lease {0}; wait for it to end")]
    AnotherRun(String),
    #[error("stopped at once; run the same command again to finish")]
    Stopped,
}
