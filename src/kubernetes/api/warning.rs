//! Reads what the controllers have last said of an object. Anyone in its namespace can write such an
//! event, so it is only ever shown.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Event;
use serde::Deserialize;

use super::error::ApiError;
use super::events::Subject;
use super::object::{ObjectId, Record, Stored};
use super::reader::{Reader, Selection};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Warning {
    #[serde(rename = "type")]
    kind: String,
    pub reason: String,
    pub message: String,
}

impl Record for Warning {
    type Kind = Event;
    type Fields = Self;

    fn read(_: &ObjectId, event: Self) -> Option<Self> {
        // kube-controller-manager's own expander says this of every in-tree claim, also while ours is at work.
        let is_noise =
            event.reason == "VolumeResizeFailed" && event.message.contains("executable file not found");
        // It announces an attempt, which may fail in the same way as the last, and then with no new event.
        (!is_noise && event.reason != "Resizing").then_some(event)
    }
}

pub async fn events_of(reader: &Reader, subject: &Subject) -> Result<Vec<Arc<Stored<Warning>>>, ApiError> {
    let reference = &subject.reference;
    let fields = reference.uid.as_ref().map(|uid| format!("involvedObject.uid={uid}"));
    reader.collect(&Selection { fields, ..Selection::within(reference.namespace.as_deref()) }).await
}

/// The newest event whose reason has one of these words in it, if that is a warning.
pub async fn last_warning(
    reader: &Reader,
    subject: &Subject,
    words: &[&str],
) -> Result<Option<Warning>, ApiError> {
    let events = events_of(reader, subject).await?;
    let about = events.iter().filter(|event| words.iter().any(|word| event.reason.contains(word)));
    // Times have whole seconds only, and come from many clocks.
    let newest = about.max_by_key(|event| event.version);
    Ok(newest.filter(|event| event.kind == "Warning").map(|event| event.record.clone()))
}
