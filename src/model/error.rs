use strum::{Display, EnumIter, EnumString, IntoStaticStr};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. The names are a promise to users: they appear in ErrorInfo, metric
/// labels and events, and docs/api.md explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Reason {
    InvalidArgument,
    SizeAboveLimit,
    ImageNotFound,
    PoolNotFound,
    PoolRenamed,
    NamespaceNotFound,
    ImageExists,
    ImageIncomplete,
    ImageIdMismatch,
    ImageInUse,
    ImageBound,
    ImageHasSnapshots,
    ImageLocked,
    SnapshotNotFound,
    SnapshotIdMismatch,
    SnapshotHasClones,
    SnapshotProtected,
    TooManySnapshots,
    RollbackUnfinished,
    LayeringRequired,
    ShrinkNotAllowed,
    LockOwnerUnresponsive,
    TrashEntryAmbiguous,
    TrashPeriodNotOver,
    ClockSkew,
    Unsupported,
    ClusterNotConfigured,
    ClusterMismatch,
    ClusterUnreachable,
    KubernetesUnavailable,
    KubernetesForbidden,
    CephTimeout,
    CephAuthFailed,
    CephPermissionDenied,
    ClientBlocklisted,
    PoolFull,
    PoolNotAllowed,
    ClientNotAllowed,
    ReadOnly,
    Overloaded,
    MessageTooLarge,
    DeadlineExceeded,
    Cancelled,
    Internal,
}

impl Reason {
    /// Whether the same call may well succeed in a moment, with nobody stepping in.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::ClusterUnreachable
                | Self::CephTimeout
                | Self::ClientBlocklisted
                | Self::ImageLocked
                | Self::PoolRenamed
        )
    }
}

/// A failure, with a message that names the cause, the object and what to do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    /// Facts for programs, sent as ErrorInfo metadata.
    pub metadata: Vec<(&'static str, String)>,
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), metadata: Vec::new() }
    }

    pub fn invalid(problem: impl Into<String>) -> Self {
        Self::new(Reason::InvalidArgument, problem)
    }

    /// Names the field that a bad value came from.
    pub fn in_field(self, field: &str) -> Self {
        self.about(field).with("field", field)
    }

    pub fn about(mut self, subject: impl std::fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    pub fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.metadata.push((key, value.to_string()));
        self
    }
}
