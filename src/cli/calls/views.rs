//! Messages that several commands print. The JSON is a promise to users; its names are those of the proto.

use serde_json::{Value, json};

use crate::model::size;
use crate::v1;

pub fn image_json(image: &v1::Image) -> Value {
    json!({
        "pool": image.pool,
        "namespace": image.namespace,
        "name": image.name,
        "id": image.id,
        "size_bytes": image.size_bytes,
        "features": image.features,
        "format": image.format,
        "object_size_bytes": image.object_size_bytes,
        "data_pool": image.data_pool,
    })
}

pub fn detailed_json(image: &v1::Image) -> Value {
    let watcher = |watcher: &v1::Watcher| json!({"address": watcher.address, "client_id": watcher.client_id, "cookie": watcher.cookie});
    let mut json = image_json(image);
    json["parent"] = json!(image.parent.as_ref().map(|parent| {
        let v1::ImageRef { pool, namespace, name } = parent.image.clone().unwrap_or_default();
        json!({"image": {"pool": pool, "namespace": namespace, "name": name}, "snapshot": parent.snapshot})
    }));
    json["snapshot_count"] = json!(image.snapshot_count);
    json["create_time"] = json!(time(image.create_time));
    json["watchers"] = image.watchers.iter().map(watcher).collect();
    let condition = |condition: &v1::ImageCondition| json!({"kind": condition.kind, "start_time": time(condition.start_time), "message": condition.message});
    json["conditions"] =
        json!(image.conditions_checked.then(|| Vec::from_iter(image.conditions.iter().map(condition))));
    json
}

pub fn trash_json(entry: &v1::TrashEntry) -> Value {
    json!({
        "name": entry.name,
        "id": entry.id,
        "delete_time": time(entry.delete_time),
        "expire_time": time(entry.expire_time),
        "purgeable": entry.purgeable,
        "claim": Some(&entry.claim).filter(|claim| !claim.is_empty()),
    })
}

pub fn snapshot_json(snapshot: &v1::Snapshot) -> Value {
    json!({
        "name": snapshot.name,
        "id": snapshot.id,
        "size_bytes": snapshot.size_bytes,
        "create_time": time(snapshot.create_time),
        "protected": snapshot.protected,
        "rollback_unfinished": snapshot.rollback_unfinished,
        "safety": snapshot.safety,
        "expire_time": time(snapshot.expire_time),
    })
}

pub fn human(bytes: i64) -> String {
    size::human(bytes.unsigned_abs())
}

pub fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    time.map(|time| time.to_string())
}
