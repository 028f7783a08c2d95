//! What several of these commands print. The names are those of the proto.

use std::fmt;

use serde::Serialize;

use crate::cli::output::ConditionView;
use crate::images::ListedSnapshot;
use crate::model::size;
use crate::v1;

#[derive(Serialize)]
pub struct ImageView {
    pool: String,
    namespace: String,
    name: String,
    pub id: String,
    pub size_bytes: i64,
    pub features: Vec<String>,
    pub format: i32,
    pub object_size_bytes: i64,
    pub data_pool: String,
}

impl From<v1::Image> for ImageView {
    fn from(image: v1::Image) -> Self {
        let v1::Image {
            pool,
            namespace,
            name,
            id,
            size_bytes,
            features,
            format,
            object_size_bytes,
            data_pool,
            ..
        } = image;
        Self { pool, namespace, name, id, size_bytes, features, format, object_size_bytes, data_pool }
    }
}

#[derive(Serialize)]
pub struct DetailedImageView {
    #[serde(flatten)]
    pub image: ImageView,
    pub parent: Option<ParentView>,
    pub snapshot_count: i32,
    pub create_time: Option<String>,
    pub watchers: Vec<WatcherView>,
    pub conditions: Vec<ConditionView>,
}

#[derive(Serialize)]
pub struct ParentView {
    image: ImageNameView,
    snapshot: String,
}

#[derive(Serialize)]
struct ImageNameView {
    pool: String,
    namespace: String,
    name: String,
}

#[derive(Serialize)]
pub struct WatcherView {
    pub address: String,
    pub client_id: i64,
    cookie: String,
}

impl From<v1::Image> for DetailedImageView {
    fn from(image: v1::Image) -> Self {
        let v1::Image { parent, snapshot_count, create_time, watchers, conditions, .. } = image.clone();
        let parent = parent.map(|v1::Parent { image, snapshot }| {
            let v1::ImageRef { pool, namespace, name } = image.unwrap_or_default();
            ParentView { image: ImageNameView { pool, namespace, name }, snapshot }
        });
        let watcher = |v1::Watcher { address, client_id, cookie }| WatcherView { address, client_id, cookie };
        let condition = |v1::ImageCondition { kind, start_time, message }| ConditionView {
            kind,
            start_time: time(start_time),
            message,
        };
        Self {
            image: image.into(),
            parent,
            snapshot_count,
            create_time: time(create_time),
            watchers: watchers.into_iter().map(watcher).collect(),
            conditions: conditions.into_iter().map(condition).collect(),
        }
    }
}

impl fmt::Display for ParentView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ImageNameView { pool, namespace, name } = &self.image;
        write!(f, "{}/{name}@{}", format!("{pool}/{namespace}").trim_end_matches('/'), self.snapshot)
    }
}

#[derive(Serialize)]
pub struct TrashEntryView {
    pub name: String,
    pub id: String,
    pub delete_time: Option<String>,
    pub expire_time: Option<String>,
    pub purgeable: bool,
    pub claim: Option<String>,
}

impl From<v1::TrashEntry> for TrashEntryView {
    fn from(v1::TrashEntry { name, id, delete_time, expire_time, purgeable, claim }: v1::TrashEntry) -> Self {
        let claim = Some(claim).filter(|claim| !claim.is_empty());
        Self { name, id, delete_time: time(delete_time), expire_time: time(expire_time), purgeable, claim }
    }
}

#[derive(Serialize)]
pub struct SnapshotView {
    pub name: String,
    pub id: i64,
    pub size_bytes: i64,
    pub create_time: Option<String>,
    pub protected: bool,
    pub rollback_unfinished: bool,
    pub safety: bool,
    pub expire_time: Option<String>,
}

impl From<v1::Snapshot> for SnapshotView {
    fn from(snapshot: v1::Snapshot) -> Self {
        let v1::Snapshot {
            name,
            id,
            size_bytes,
            create_time,
            protected,
            rollback_unfinished,
            safety,
            expire_time,
        } = snapshot;
        Self {
            name,
            id,
            size_bytes,
            create_time: time(create_time),
            protected,
            rollback_unfinished,
            safety,
            expire_time: time(expire_time),
        }
    }
}

impl From<&ListedSnapshot> for SnapshotView {
    fn from(listed: &ListedSnapshot) -> Self {
        v1::Snapshot::from(listed).into()
    }
}

pub fn human(bytes: i64) -> String {
    size::human(bytes.unsigned_abs())
}

fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    time.map(|time| time.to_string())
}
