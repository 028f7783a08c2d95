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
    /// The credentials themselves are not accepted.
    Unauthorized,
    /// The request is malformed, as with a mistyped selector.
    BadRequest,
    /// The API server no longer has the version from which a list or a watch was to go on.
    Expired,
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
            kube::Error::Api(status) if status.code == 401 => (
                ApiErrorKind::Unauthorized,
                "Unauthorized; the API server does not accept these credentials".into(),
            ),
            kube::Error::Api(status) => {
                let kind = match status.code {
                    400 => ApiErrorKind::BadRequest,
                    403 => ApiErrorKind::Forbidden,
                    404 => ApiErrorKind::NotFound,
                    409 => ApiErrorKind::Conflict,
                    410 => ApiErrorKind::Expired,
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
                let cause = with_tls_advice(&root_cause(other));
                (ApiErrorKind::Unreachable, format!("the API server is unreachable ({cause})"))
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

    pub fn is_unreachable(&self) -> bool {
        self.kind == ApiErrorKind::Unreachable
    }

    /// The API server has no code of its own for this.
    pub fn exceeds_quota(&self) -> bool {
        self.kind == ApiErrorKind::Forbidden && self.cause.contains("exceeded quota")
    }

    pub fn is_conflict(&self) -> bool {
        self.kind == ApiErrorKind::Conflict
    }
}

/// rustls refuses some certificates that kubectl takes, in words that mean little. kube passes on only the words.
pub(super) fn with_tls_advice(cause: &str) -> String {
    const ADVICE: [(&str, &str); 5] = [
        (
            "UnsupportedCertVersion",
            "a certificate is X.509 v1, and only v3 is supported; issue it again with any extension",
        ),
        ("CaUsedAsEndEntity", "the server's certificate is a CA's; issue it one of its own, with CA:FALSE"),
        (
            "UnsupportedSignatureAlgorithm",
            "a certificate is signed with SHA-1, P-521 or RSA below 2048 bits; issue it again",
        ),
        (
            "failed to parse private key",
            "the client's key must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519",
        ),
        ("UnknownIssuer", "the kubeconfig's certificate-authority did not sign the server's certificate"),
    ];
    let advice = ADVICE.iter().find(|(sign, _)| cause.contains(sign));
    advice.map_or_else(|| cause.into(), |(_, advice)| format!("{advice} [{cause}]"))
}
