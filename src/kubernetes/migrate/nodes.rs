//! The records of nodes, and which of them a pod may go to.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{self, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Toleration};
use k8s_openapi::api::storage::v1::CSINode;
use serde::Deserialize;

use super::pods::{Condition, Constraints};
use crate::kubernetes::api::{Identity, Record};
use crate::kubernetes::users::Attachments;

#[derive(Debug, Clone, Default)]
pub struct Node {
    pub name: Arc<str>,
    pub is_ready: bool,
    /// Like `6.1.0-25-amd64`.
    pub kernel: String,
    pub attachments: Attachments,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Taint {
    key: String,
    value: String,
    effect: String,
}

impl Node {
    /// Errs towards yes: it knows nothing of resources or of other pods.
    pub fn admits(&self, pod: &Constraints, volume_affinity: Option<&NodeSelector>) -> bool {
        let is_tolerated =
            |taint: &Taint| pod.tolerations.iter().any(|toleration| taint.is_tolerated_by(toleration));
        let matches =
            |selector: &NodeSelector| selector.node_selector_terms.iter().any(|term| self.matches(term));
        self.taints.iter().all(|taint| taint.effect == "PreferNoSchedule" || is_tolerated(taint))
            && pod.node_selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
            && pod.affinity.iter().chain(volume_affinity).all(matches)
    }

    fn matches(&self, term: &NodeSelectorTerm) -> bool {
        let labels = term
            .match_expressions
            .iter()
            .flatten()
            .map(|rule| (rule, self.labels.get(&rule.key).map(String::as_str)));
        let names = term.match_fields.iter().flatten().map(|rule| (rule, Some(&*self.name)));
        labels.chain(names).all(|(rule, value)| holds(rule, value))
    }
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let is_listed = values.iter().any(|listed| Some(listed.as_str()) == value);
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first().map(String::as_str)));
    match rule.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => true,
    }
}

impl Taint {
    fn is_tolerated_by(&self, toleration: &Toleration) -> bool {
        let covers = |theirs: &Option<String>, ours: &str| {
            theirs.as_deref().is_none_or(|theirs| theirs.is_empty() || theirs == ours)
        };
        let has_value = toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == self.value;
        covers(&toleration.key, &self.key) && covers(&toleration.effect, &self.effect) && has_value
    }
}

impl Record for Node {
    type Kind = v1::Node;
    type Fields = Fields;

    fn read(identity: &Identity, Fields { metadata, spec, status }: Fields) -> Option<Self> {
        Some(Self {
            name: identity.key.clone(),
            is_ready: Condition::is_ready(&status.conditions),
            kernel: status.node_info.kernel_version,
            attachments: status.attachments,
            labels: metadata.labels,
            taints: spec.taints,
        })
    }
}

/// The nodes on which a CSI driver is registered, each with whether it reports a topology there.
pub type Registered = BTreeMap<Arc<str>, bool>;

/// Likewise, the drivers of one node.
#[derive(Debug, Clone)]
pub struct NodeDrivers(pub BTreeMap<String, bool>);

impl Record for NodeDrivers {
    type Kind = CSINode;
    type Fields = Fields;

    fn read(_: &Identity, node: Fields) -> Option<Self> {
        let drivers = node.spec.drivers.into_iter().flatten();
        Some(Self(
            drivers
                .map(|driver| (driver.name, driver.topology_keys.is_some_and(|keys| !keys.is_empty())))
                .collect(),
        ))
    }
}

/// Of a Node or a CSINode.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    drivers: Option<Vec<Driver>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    node_info: NodeInfo,
    #[serde(flatten)]
    attachments: Attachments,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kernel_version: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Driver {
    name: String,
    topology_keys: Option<Vec<String>>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::fake;
    use crate::kubernetes::migrate::pods::Pod;

    #[test]
    fn a_pod_may_go_where_the_scheduler_could_put_it() {
        let taints = json!([{"key": "gpu", "value": "a", "effect": "NoSchedule"}, {"key": "slow", "effect": "PreferNoSchedule"}]);
        let node = fake::stored::<Node>(
            "n",
            json!({"metadata": {"labels": {"zone": "2"}}, "spec": {"taints": taints}}),
        );
        let requires = |kind: &str, key, operator, values: &[&str]| {
            let terms = json!({"nodeSelectorTerms": [{kind: [{"key": key, "operator": operator, "values": values}]}]});
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
        };
        for (mut spec, is_admitted) in [
            (json!({}), true),
            (json!({"tolerations": []}), false),
            (json!({"tolerations": [{"key": "gpu", "value": "a"}]}), true),
            (json!({"tolerations": [{"key": "gpu", "value": "b"}]}), false),
            (json!({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}), false),
            (json!({"nodeSelector": {"zone": "1"}}), false),
            (requires("matchExpressions", "zone", "In", &["1", "2"]), true),
            (requires("matchExpressions", "rack", "NotIn", &["1"]), true),
            (requires("matchExpressions", "zone", "Gt", &["2"]), false),
            (requires("matchExpressions", "zone", "DoesNotExist", &[]), false),
            (requires("matchFields", "metadata.name", "In", &["other"]), false),
        ] {
            spec["volumes"] = json!([{"persistentVolumeClaim": {"claimName": "a"}}]);
            if spec["tolerations"].is_null() {
                spec["tolerations"] = json!([{"operator": "Exists"}]);
            }
            let pod = fake::stored::<Pod>("n/p", json!({"spec": spec}));
            assert_eq!(node.admits(&pod.constraints, None), is_admitted, "{spec}");
        }
    }
}
