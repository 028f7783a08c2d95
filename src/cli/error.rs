//! How a command fails: with an exit code, a message and a reason. Scripts rely on the first and the last.

use std::collections::BTreeMap;

use serde::Serialize;
use tonic::Code;

use crate::kubernetes::api::{ApiError, ApiErrorKind, ConfigError};
use crate::kubernetes::locate::{ClaimError, VolumeError};
use crate::model::{Error, Reason};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    BadInput = 2,
    NotFound = 3,
    Exists = 4,
    Refused = 5,
    NotAllowed = 6,
    Unavailable = 7,
    Findings = 8,
    Unchecked = 9,
}

#[derive(Serialize)]
pub struct CommandError {
    #[serde(skip)]
    pub exit: Exit,
    pub reason: String,
    pub message: String,
    pub metadata: BTreeMap<String, String>,
}

impl Exit {
    pub fn of_code(code: Code) -> Self {
        match code {
            Code::InvalidArgument => Self::BadInput,
            Code::NotFound => Self::NotFound,
            Code::AlreadyExists => Self::Exists,
            Code::FailedPrecondition => Self::Refused,
            Code::PermissionDenied | Code::Unauthenticated => Self::NotAllowed,
            Code::Unavailable | Code::DeadlineExceeded | Code::ResourceExhausted | Code::Aborted => {
                Self::Unavailable
            }
            _ => Self::Failed,
        }
    }

    pub fn of_api(error: &ApiError) -> Self {
        match error.kind {
            ApiErrorKind::Forbidden | ApiErrorKind::Unauthorized => Self::NotAllowed,
            ApiErrorKind::BadRequest => Self::BadInput,
            _ => Self::Unavailable,
        }
    }

    pub fn of_volume(error: &VolumeError) -> Self {
        match error {
            VolumeError::Api(error) => Self::of_api(error),
            VolumeError::Ceph(error) | VolumeError::KeyRefused(_, error) => {
                Self::of_code(crate::grpc::code(error.reason))
            }
            VolumeError::SecretForbidden(_) => Self::NotAllowed,
            _ => Self::Refused,
        }
    }

    pub fn of_checks(has_findings: bool, has_unchecked: bool) -> Self {
        match (has_findings, has_unchecked) {
            (true, _) => Self::Findings,
            (false, true) => Self::Unchecked,
            (false, false) => Self::Success,
        }
    }

    /// For a command that has worked on several objects.
    pub fn first_failure(mut exits: impl Iterator<Item = Self>) -> Self {
        exits.find(|exit| *exit != Self::Success).unwrap_or(Self::Success)
    }

    /// Its reason says no more than the exit code, unless it is given a better one.
    pub fn because(self, message: impl ToString) -> CommandError {
        let reason = match self {
            Self::BadInput => Reason::InvalidArgument.into(),
            Self::NotFound => "NOT_FOUND",
            Self::Exists => "ALREADY_EXISTS",
            Self::Refused => "REFUSED",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::Unavailable => "UNAVAILABLE",
            Self::Success | Self::Failed | Self::Findings | Self::Unchecked => "FAILED",
        };
        CommandError {
            exit: self,
            message: message.to_string(),
            reason: reason.into(),
            metadata: BTreeMap::new(),
        }
    }
}

impl From<ApiError> for CommandError {
    fn from(error: ApiError) -> Self {
        Exit::of_api(&error).because(error)
    }
}

impl From<VolumeError> for CommandError {
    fn from(error: VolumeError) -> Self {
        let failure = Exit::of_volume(&error).because(&error);
        match error {
            VolumeError::Ceph(error) | VolumeError::KeyRefused(_, error) => {
                failure.with_reason(error.reason.into())
            }
            _ => failure,
        }
    }
}

impl From<ClaimError> for CommandError {
    fn from(error: ClaimError) -> Self {
        match error {
            ClaimError::Missing => Exit::NotFound.because(error).with_reason("CLAIM_NOT_FOUND"),
            ClaimError::NotBound | ClaimError::NotRbd(_) | ClaimError::DeletedOften(_) => {
                Exit::Refused.because(error)
            }
            ClaimError::Volume(error) => error.into(),
        }
    }
}

impl From<ConfigError> for CommandError {
    fn from(error: ConfigError) -> Self {
        Exit::BadInput.because(error)
    }
}

/// As if a sidecar had answered with it.
impl From<Error> for CommandError {
    fn from(Error { reason, message, metadata }: Error) -> Self {
        let metadata = metadata.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Self {
            exit: Exit::of_code(crate::grpc::code(reason)),
            message: format!("{message} [{reason}]"),
            reason: reason.to_string(),
            metadata,
        }
    }
}

impl CommandError {
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    pub fn with_reason(self, reason: &str) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub fn is(&self, reason: Reason) -> bool {
        self.reason == <&str>::from(reason)
    }
}
