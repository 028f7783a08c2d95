use jiff::Timestamp;
use serde_json::{Value, json};

use crate::kubernetes::objects::{ResizeCondition, ResizeState};
use crate::model::size::quantity;

/// The strategic merge patch of a claim's status from one state to another. Conditions merge by
/// type, so those that are not about resizing stay.
pub fn between(from: &ResizeState, to: &ResizeState, error: &str, now: Timestamp) -> Value {
    let removed = from.conditions.iter().filter(|condition| !to.conditions.contains(condition));
    // An error that stays may still have a new cause.
    let added = to.conditions.iter().filter(|&condition| {
        !from.conditions.contains(condition) || *condition == ResizeCondition::ControllerResizeError
    });
    let conditions: Vec<Value> = removed
        .map(|&condition| json!({"type": <&str>::from(condition), "$patch": "delete"}))
        .chain(added.map(|&condition| {
            let message = match condition {
                ResizeCondition::Resizing => None,
                ResizeCondition::FileSystemResizePending => Some("Waiting for the node to grow the file system; it does so when a pod has the volume mounted."),
                ResizeCondition::ControllerResizeError => Some(error),
            };
            let time = now.strftime("%FT%TZ").to_string();
            json!({"type": <&str>::from(condition), "status": "True", "lastTransitionTime": time, "message": message})
        }))
        .collect();

    let mut patch = json!({});
    if !conditions.is_empty() {
        patch["conditions"] = conditions.into();
    }
    if to.capacity != from.capacity {
        patch["capacity"] = json!({"storage": quantity(to.capacity)});
    }
    if to.allocated != from.allocated {
        patch["allocatedResources"] = json!({"storage": to.allocated.map(quantity)});
    }
    if to.status != from.status {
        patch["allocatedResourceStatuses"] = json!({"storage": to.status.map(<&str>::from)});
    }
    patch
}
