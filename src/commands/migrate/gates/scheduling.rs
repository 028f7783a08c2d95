//! Which nodes a pod may go to. No I/O.

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Toleration};

use crate::kubernetes::objects::{Constraints, Node, Taint};

/// Errs towards yes: it knows nothing of resources or of other pods.
pub fn admits(node: &Node, pod: &Constraints, volume_affinity: Option<&NodeSelector>) -> bool {
    let is_tolerated =
        |taint: &Taint| pod.tolerations.iter().any(|toleration| is_tolerated_by(taint, toleration));
    let matches =
        |selector: &NodeSelector| selector.node_selector_terms.iter().any(|term| matches_term(node, term));
    node.taints.iter().all(|taint| taint.effect == "PreferNoSchedule" || is_tolerated(taint))
        && pod.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && pod.affinity.iter().chain(volume_affinity).all(matches)
}

fn matches_term(node: &Node, term: &NodeSelectorTerm) -> bool {
    let labels = term
        .match_expressions
        .iter()
        .flatten()
        .map(|rule| (rule, node.labels.get(&rule.key).map(String::as_str)));
    let names = term.match_fields.iter().flatten().map(|rule| (rule, Some(&*node.name)));
    labels.chain(names).all(|(rule, value)| holds(rule, value))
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

fn is_tolerated_by(taint: &Taint, toleration: &Toleration) -> bool {
    let covers = |theirs: &Option<String>, ours: &str| {
        theirs.as_deref().is_none_or(|theirs| theirs.is_empty() || theirs == ours)
    };
    let has_value = toleration.operator.as_deref() == Some("Exists")
        || toleration.value.as_deref().unwrap_or_default() == taint.value;
    covers(&toleration.key, &taint.key) && covers(&toleration.effect, &taint.effect) && has_value
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::fake;
    use crate::kubernetes::objects::Pod;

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
            assert_eq!(admits(&node, &pod.constraints, None), is_admitted, "{spec}");
        }
    }
}
