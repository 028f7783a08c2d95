use crate::client::root_cause;

/// A request to the API server that failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    pub kind: ApiErrorKind,
    action: String,
    cause: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ApiErrorKind {
    /// Someone else wrote first. That is no failure: read again and decide again.
    Conflict,
    NotFound,
    Forbidden,
    /// The API server answered with any other error.
    Refused,
    /// There was no answer, or the API server itself failed. So a write may or may not have happened.
    Unreachable,
    /// The answer is not of the expected form.
    Unreadable,
}

impl ApiError {
    /// `action` completes "cannot …".
    pub fn new(action: impl ToString, error: &kube::Error) -> Self {
        let (kind, cause) = match error {
            kube::Error::Api(status) => {
                let kind = match status.code {
                    403 => ApiErrorKind::Forbidden,
                    404 => ApiErrorKind::NotFound,
                    409 => ApiErrorKind::Conflict,
                    500.. => ApiErrorKind::Unreachable,
                    _ => ApiErrorKind::Refused,
                };
                (kind, status.message.clone())
            }
            // The parser's message may quote a Secret.
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => {
                (ApiErrorKind::Unreadable, "the API server's answer is malformed".into())
            }
            kube::Error::BuildRequest(error) => (ApiErrorKind::Refused, error.to_string()),
            other => {
                (ApiErrorKind::Unreachable, format!("the API server is unreachable ({})", root_cause(other)))
            }
        };
        Self { kind, action: action.to_string(), cause }
    }

    pub fn unreadable(action: impl ToString, cause: impl ToString) -> Self {
        Self { kind: ApiErrorKind::Unreadable, action: action.to_string(), cause: cause.to_string() }
    }

    /// Whether the same step, decided again, may well succeed.
    pub fn is_passing(&self) -> bool {
        matches!(self.kind, ApiErrorKind::Conflict | ApiErrorKind::NotFound | ApiErrorKind::Unreachable)
    }

    pub fn is_conflict(&self) -> bool {
        self.kind == ApiErrorKind::Conflict
    }
}
