//! Whether a StatefulSet can be created again without harm to its pods.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota};
use serde_json::{Value, json};
use uuid::Uuid;

use super::checks::statefulset_room;
use super::error::GrowError;
use crate::commands::by_cause::Affected;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, Rehearsal, Selection, Whole, record_of};
use crate::kubernetes::objects::{WorkloadOf, split_ordinal};
use crate::kubernetes::records::TemplateGrowth;

pub fn set_refusal(set: &NamespacedName, why: &str) -> Affected {
    Affected::new(format!("StatefulSet {set}"), format!("{why}; --claims-only leaves it alone"))
}

/// Whether there are pods that the set's number of replicas would remove.
pub async fn has_surplus_pods(
    context: &Context,
    key: &NamespacedName,
    set: &Value,
) -> Result<bool, ApiError> {
    let first = set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
    let wanted = first..first + set["spec"]["replicas"].as_u64().unwrap_or(1);
    let pods = context.reader.collect::<WorkloadOf<Pod>>(&Selection::within(Some(key.namespace()))).await?;
    let mut names = pods.iter().map(|pod| split_ordinal(&pod.identity.key));
    Ok(names.any(|(stem, ordinal)| {
        *stem == *key.0 && ordinal.is_some_and(|ordinal| !wanted.contains(&ordinal.into()))
    }))
}

/// Under a free name, since only then does the API server show what its webhooks make of the set. Returns a
/// note if that could not be tried.
pub async fn rehearse_set(context: &Context, template: &TemplateGrowth) -> Result<Option<String>, GrowError> {
    let mut manifest = template.manifest();
    manifest["metadata"]["name"] = format!("grow-{}", Uuid::new_v4().simple()).into();
    let mut note = None;
    let mut admitted =
        context.writer.create_record::<Whole<StatefulSet>>(&template.set, &manifest, Rehearsal::Yes).await;
    // The copy is one set too many, but the real one takes the place of the old.
    if admitted.as_ref().is_err_and(ApiError::exceeds_quota)
        && is_at_quota_of_sets(context, &template.key()).await?
        && let Some(old) = record_of::<Whole<StatefulSet>>(&template.replaced)?
    {
        admitted = context.writer.rehearse_patch(&old, json!({})).await;
        note = Some("The namespace is at its quota of StatefulSets, so webhooks were asked about an update of the set, not about creating it.".into());
    }
    let why = match admitted {
        Ok(Some(admitted)) if admitted.json["spec"]["template"] == manifest["spec"]["template"] => {
            return Ok(note);
        }
        Ok(_) => "an admission webhook would change its pods' template, which restarts them".into(),
        Err(error) if error.is_passing() => return Err(error.into()),
        Err(error) => error.to_string(),
    };
    Err(GrowError::Refused(vec![set_refusal(&template.key(), &why)]))
}

/// Beyond a quota, not even the old set's place would be free.
async fn is_at_quota_of_sets(context: &Context, set: &NamespacedName) -> Result<bool, ApiError> {
    let selection = Selection::within(Some(set.namespace()));
    let quotas = context.reader.collect::<Whole<ResourceQuota>>(&selection).await?;
    Ok(quotas.iter().filter_map(|quota| statefulset_room(&quota.json)).min()
        == Some(std::cmp::Ordering::Equal))
}
