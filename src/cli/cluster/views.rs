//! What several of these commands print.

use serde::Serialize;

use crate::cli::output::{ConditionView, line, table};
use crate::commands::by_cause::{Affected, SharedCause, by_cause};
use crate::kubernetes::summary::{ExplainedCondition, VolumeSummary};

/// A volume, but for its kind, which a finding has under another name.
#[derive(Serialize)]
pub struct VolumeView {
    pub claim: Option<String>,
    pub workloads: Vec<String>,
    pub class: Option<String>,
    pub image: Option<String>,
    pub requested_bytes: Option<u64>,
    pub size_bytes: Option<u64>,
    pub state: Option<String>,
    pub volume: Option<String>,
    pub mapped_on: Option<Vec<String>>,
    pub snapshots: Option<Vec<String>>,
    pub conditions: Option<Vec<ConditionView>>,
}

impl From<VolumeSummary> for VolumeView {
    fn from(summary: VolumeSummary) -> Self {
        let condition = |ExplainedCondition { condition, message }| ConditionView {
            kind: condition.kind().into(),
            start_time: condition.since.map(|time| time.to_string()),
            message,
        };
        Self {
            claim: summary.claim.map(|claim| claim.to_string()),
            workloads: summary.workloads,
            class: summary.class,
            image: summary.image,
            requested_bytes: summary.requested_bytes,
            size_bytes: summary.size_bytes,
            state: summary.state.map(|state| state.to_string()),
            volume: summary.volume,
            mapped_on: summary.mapped_on,
            snapshots: summary.snapshots,
            conditions: summary.conditions.map(|all| all.into_iter().map(condition).collect()),
        }
    }
}

#[derive(Serialize)]
pub struct UncheckedView {
    pub object: String,
    pub why: String,
}

pub fn unchecked_section(unchecked: &[UncheckedView]) -> Option<String> {
    section("unchecked", unchecked.iter().map(|entry| Affected::new(&entry.object, &entry.why)))
}

impl From<(String, String)> for UncheckedView {
    fn from((object, why): (String, String)) -> Self {
        Self { object, why }
    }
}

/// A heading with a count, over a `cause_list`. `None` if there is nothing to list.
pub fn section(heading: &str, affected: impl IntoIterator<Item = Affected>) -> Option<String> {
    let affected = Vec::from_iter(affected);
    (!affected.is_empty()).then(|| format!("{heading} ({})\n{}", affected.len(), cause_list(affected)))
}

/// Indented rows of an object and its cause. A cause that hits several comes once, under their names.
pub fn cause_list(affected: impl IntoIterator<Item = Affected>) -> String {
    let (single, shared): (Vec<_>, Vec<_>) =
        by_cause(affected).into_iter().partition(|group| group.objects.len() == 1);
    let mut text = table(
        single.into_iter().map(|SharedCause { objects, cause }| [String::new(), objects.concat(), cause]),
    );
    for SharedCause { objects, cause } in shared {
        text += &line(format!("  {}", objects.join(", ")));
        text += &line(format!("    {cause}"));
    }
    text
}
