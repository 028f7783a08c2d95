use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::model::{Error, Reason};

const DOMAIN: &str = "rbd-sidecar";
/// An error travels in headers, encoded twice, and clients drop headers of over 8 KiB.
const MAX_TEXT_BYTES: usize = 1000;

pub fn code(reason: Reason) -> Code {
    use Reason::*;
    match reason {
        InvalidArgument | SizeAboveLimit => Code::InvalidArgument,
        ImageNotFound | SnapshotNotFound => Code::NotFound,
        ImageExists => Code::AlreadyExists,
        // Not NOT_FOUND: a caller that reads only the code would take the image for deleted.
        PoolNotFound | NamespaceNotFound => Code::FailedPrecondition,
        ImageIncomplete
        | ImageIdMismatch
        | ImageInUse
        | ImageBound
        | ImageHasSnapshots
        | SnapshotIdMismatch
        | SnapshotHasClones
        | SnapshotProtected
        | TooManySnapshots
        | ClockSkew
        | RollbackUnfinished
        | LayeringRequired
        | ShrinkNotAllowed
        | TrashPeriodNotOver
        | LockOwnerUnresponsive
        | TrashEntryAmbiguous
        | Unsupported
        | ClusterNotConfigured
        | ClusterMismatch => Code::FailedPrecondition,
        ImageLocked | PoolRenamed => Code::Aborted,
        ClusterUnreachable | KubernetesUnavailable | CephTimeout | ClientBlocklisted => Code::Unavailable,
        CephAuthFailed => Code::Unauthenticated,
        CephPermissionDenied | KubernetesForbidden | PoolNotAllowed | ClientNotAllowed | ReadOnly => {
            Code::PermissionDenied
        }
        PoolFull | Overloaded | MessageTooLarge => Code::ResourceExhausted,
        DeadlineExceeded => Code::DeadlineExceeded,
        Cancelled => Code::Cancelled,
        Internal => Code::Internal,
    }
}

pub fn to_status(error: Error) -> Status {
    let clipped = |mut text: String| {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        text
    };
    let facts = error.metadata.into_iter().filter(|(_, value)| !value.is_empty());
    let metadata: HashMap<_, _> = facts.map(|(key, value)| (key.to_owned(), clipped(value))).collect();
    let details = ErrorDetails::with_error_info(error.reason.to_string(), DOMAIN, metadata);
    Status::with_error_details(code(error.reason), clipped(error.message), details)
}
