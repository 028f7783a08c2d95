//! How a command fails: with an exit code, a message and a reason. Scripts rely on the first and the last.

use std::collections::BTreeMap;

use serde_json::json;
use tonic::Code;

use super::flags::OutputFormat;
use super::output::{self, Printout};
use crate::kubernetes::StartError;
use crate::kubernetes::api::{ApiError, ApiErrorKind, ConfigError};
use crate::kubernetes::volumes::VolumeError;
use crate::model::{Error, Reason};

#[derive(Debug, Clone, Copy)]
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

pub struct CommandError {
    pub exit: Exit,
    pub message: String,
    pub reason: String,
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

impl From<ConfigError> for CommandError {
    fn from(error: ConfigError) -> Self {
        Exit::BadInput.because(error)
    }
}

impl From<StartError> for CommandError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Config(error) => error.into(),
            StartError::Api(error) => error.into(),
        }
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
    pub fn with_reason(self, reason: &str) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub fn is(&self, reason: Reason) -> bool {
        self.reason == <&str>::from(reason)
    }

    /// Standard output holds one JSON value, so a command that has printed its report adds nothing.
    pub fn print_json_if_asked(&self) {
        let arguments = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
        if asks_for_json(&arguments, std::env::var("RBD_SIDECAR_OUTPUT").ok().as_deref())
            && !output::has_printed()
        {
            let json =
                json!({"error": {"reason": self.reason, "message": self.message, "metadata": self.metadata}});
            let _ = Printout { text: String::new(), json }.print(OutputFormat::Json);
        }
    }
}

/// From the words themselves, since the error may be that clap refuses them.
fn asks_for_json(arguments: &[String], variable: Option<&str>) -> bool {
    let mut words = arguments.iter().map(String::as_str).take_while(|word| *word != "--");
    while let Some(word) = words.next() {
        match word.strip_prefix("--output").or_else(|| word.strip_prefix("-o")) {
            Some("") => return words.next() == Some("json"),
            Some(value) => return value.strip_prefix('=').unwrap_or(value) == "json",
            None => {}
        }
    }
    variable == Some("json")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flag_in_any_spelling_outranks_the_variable() {
        for (line, variable, expected) in [
            ("info a -o json", None, true),
            ("info -ojson a", None, true),
            ("info a -o=json", None, true),
            ("info a --output=json", None, true),
            ("info a --output json", Some("text"), true),
            ("info a -o text", Some("json"), false),
            ("info a", Some("json"), true),
            ("info -- -ojson", None, false),
            ("info a -o", None, false),
        ] {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            assert_eq!(super::asks_for_json(&words, variable), expected, "{line}");
        }
    }
}
