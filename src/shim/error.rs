use tonic::{Code, Status};

use crate::client;
use crate::model::{Error, Reason};

/// `rbd` exits with the errno of what went wrong, and with 1 for a command line that it cannot parse.
pub struct ShimError {
    pub code: u8,
    pub message: String,
}

pub const USAGE: u8 = 1;
pub const EEXIST: u8 = 17;
pub const EINVAL: u8 = 22;
pub const EDOM: u8 = 33;
pub const ENOTCONN: u8 = 107;
const EIO: u8 = 5;
const EOPNOTSUPP: u8 = 95;

impl ShimError {
    pub fn new(code: u8, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn io(error: std::io::Error) -> Self {
        Self::new(EIO, error)
    }

    /// Scripts look for the "(2) No such file or directory" that `rbd` prints.
    pub fn errno(code: u8, message: &str) -> Self {
        let text = std::io::Error::from_raw_os_error(code.into()).to_string();
        Self::new(code, format!("{message}: ({code}) {}", text.split(" (").next().unwrap_or_default()))
    }
}

impl From<Error> for ShimError {
    fn from(error: Error) -> Self {
        Self::new(errno(error.reason), error)
    }
}

impl From<Status> for ShimError {
    fn from(status: Status) -> Self {
        match client::reason(&status) {
            Some(reason) => Self::errno(reason.parse().map_or(EIO, errno), status.message()),
            None if status.code() == Code::Unimplemented => Self::new(
                EOPNOTSUPP,
                "rbd-sidecar is too old for this rbd-shim; upgrade it [SIDECAR_TOO_OLD]",
            ),
            None => {
                Self::new(ENOTCONN, format!("no answer from rbd-sidecar: {}", client::root_cause(&status)))
            }
        }
    }
}

fn errno(reason: Reason) -> u8 {
    use Reason::*;
    match reason {
        CephPermissionDenied | PoolNotAllowed | ClientNotAllowed | TrashPeriodNotOver => 1,
        ImageNotFound | SnapshotNotFound | PoolNotFound | NamespaceNotFound | ClusterNotConfigured => 2,
        Internal | Cancelled | ClockSkew => EIO,
        Overloaded | PoolRenamed | KubernetesUnavailable => 11,
        CephAuthFailed | KubernetesForbidden => 13,
        ImageInUse
        | SnapshotHasClones
        | SnapshotProtected
        | RollbackUnfinished
        | ImageBound
        | ImageLocked
        | LockOwnerUnresponsive => 16,
        ImageExists | ImageIncomplete => EEXIST,
        InvalidArgument | SizeAboveLimit | ShrinkNotAllowed | ImageIdMismatch | TrashEntryAmbiguous
        | SnapshotIdMismatch | LayeringRequired | ClusterMismatch | MessageTooLarge => EINVAL,
        PoolFull | TooManySnapshots => 28,
        ReadOnly => 30,
        ImageHasSnapshots => 39,
        Unsupported => EOPNOTSUPP,
        ClientBlocklisted => 108,
        ClusterUnreachable | CephTimeout | DeadlineExceeded => 110,
    }
}
