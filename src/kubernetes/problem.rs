use crate::client::root_cause;
use crate::model::Error;

/// Why a controller could not finish with an object.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Problem {
    /// Someone else wrote first. No failure: read again and decide again.
    #[error("the object changed meanwhile")]
    Conflict,
    /// A Secret is missing or wrong.
    #[error("{0}")]
    Secret(String),
    #[error("{} [{}]", .0, .0.reason)]
    Ceph(#[from] Error),
    #[error("{0}")]
    Other(String),
}

impl Problem {
    /// For `map_err` on an API call.
    pub fn trying_to(action: &str) -> impl Fn(kube::Error) -> Self {
        move |error| match status_code(&error) {
            Some(409) => Self::Conflict,
            _ => Self::Other(format!("cannot {action}: {}", describe(&error))),
        }
    }
}

pub fn status_code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        // The parser's message may quote a Secret.
        kube::Error::SerdeError(_) => "the API server's answer is malformed".into(),
        other => format!("the API server is unreachable ({})", root_cause(other)),
    }
}
