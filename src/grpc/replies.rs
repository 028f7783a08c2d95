//! The model's values as proto messages.

use crate::images::ListedSnapshot;
use crate::model::{ImageInfo, ImageRef, TrashEntry};
use crate::v1;

pub fn image(image: &ImageRef, ImageInfo { id, layout, details }: ImageInfo) -> v1::Image {
    v1::Image {
        pool: image.pool.name.to_string(),
        namespace: image.pool.namespace_str().to_owned(),
        name: image.name.to_string(),
        id,
        size_bytes: int64(layout.size),
        features: layout.features.names(),
        format: layout.format.into(),
        object_size_bytes: int64(layout.object_size),
        data_pool: layout.data_pool.unwrap_or_default(),
        parent: details.parent.map(|parent| v1::Parent {
            image: Some(v1::ImageRef { pool: parent.pool, namespace: parent.namespace, name: parent.image }),
            snapshot: parent.snapshot,
        }),
        snapshot_count: details.snapshots.len().try_into().unwrap_or(i32::MAX),
        create_time: details.created.map(timestamp),
        watchers: Vec::from_iter(details.watchers.into_iter().map(|watcher| v1::Watcher {
            address: watcher.address,
            client_id: watcher.client_id,
            cookie: watcher.cookie.to_string(),
        })),
        pool_id: details.pool_id,
        conditions: Vec::from_iter(details.conditions.iter().map(|condition| v1::ImageCondition {
            kind: condition.kind().into(),
            start_time: condition.since.map(timestamp),
            message: condition.explain(image),
        })),
    }
}

impl From<&ListedSnapshot> for v1::Snapshot {
    fn from(listed: &ListedSnapshot) -> Self {
        Self {
            id: int64(listed.snapshot.id),
            size_bytes: int64(listed.snapshot.size),
            create_time: listed.created.map(timestamp),
            protected: listed.snapshot.is_protected,
            rollback_unfinished: listed.has_unfinished_rollback,
            safety: listed.is_safety_snapshot(),
            expire_time: listed.expires().map(timestamp),
            name: listed.snapshot.name.clone(),
        }
    }
}

pub fn trash_entry(entry: TrashEntry) -> v1::TrashEntry {
    v1::TrashEntry {
        name: entry.name,
        id: entry.id,
        delete_time: Some(timestamp(entry.deleted)),
        expire_time: Some(timestamp(entry.expires)),
        purgeable: entry.purgeable,
        claim: entry.claim.unwrap_or_default(),
    }
}

pub fn int64(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}

fn timestamp(time: jiff::Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: 0 }
}
