use super::amount::Amount;
use crate::commands::by_cause::{Affected, SharedCause, by_cause};
use crate::kubernetes::api::ApiError;

#[derive(Debug, thiserror::Error)]
pub enum GrowError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("{0}")]
    Usage(String),
    #[error("refused: {}", sentences(.0))]
    Refused(Vec<Affected>),
    #[error("an earlier run is unfinished; first run it again, with {0}")]
    OtherRun(String),
    #[error("another run is at work on the same object; let it finish")]
    Concurrent,
    #[error(
        "the record of an earlier run is about other objects, so it is not followed; look at ConfigMap {0}"
    )]
    ForeignRecord(String),
    #[error("gave up waiting for {0}; run the same command again to finish")]
    TimedOut(String),
    #[error("interrupted; run the same command again to finish")]
    Interrupted,
    #[error(
        "the claims are enlarged, but someone else has {how} StatefulSet {set}, so it is left alone; its template needs --size {size}"
    )]
    Overtaken { set: String, how: &'static str, size: Amount },
    #[error(
        "StatefulSet {set} has more pods than it had replicas, so it is not re-created; its copy is in a ConfigMap \
         growth-… in namespace {namespace}. Create it with the right replicas, and run this again"
    )]
    StaleReplicas { set: String, namespace: String },
}

fn sentences(refusals: &[Affected]) -> String {
    let sentence = |SharedCause { objects, cause }| format!("{}: {cause}", objects.join(", "));
    Vec::from_iter(by_cause(refusals.to_vec()).into_iter().map(sentence)).join(". ")
}
