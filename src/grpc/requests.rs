//! Checks the fields that several requests have. Every error names its field.

use std::str::FromStr;

use crate::images::{Call, SnapshotToChange, Target};
use crate::model::{Credentials, Error, ImageRef, Pool, Result, Size, SnapshotRef};
use crate::v1;

/// A request's `allow_bound`.
pub struct AllowBound(pub bool);

impl AllowBound {
    pub fn apply_to(self, call: Call) -> Call {
        Call { allow_bound: self.0, ..call }
    }
}

pub fn target(cluster: Option<&v1::Cluster>) -> Result<Target> {
    let credentials = cluster.map(|cluster| {
        Result::<_>::Ok(Credentials {
            monitors: required("cluster.monitors", &cluster.monitors.join(","))?,
            user: required("cluster.user", &cluster.user)?,
            key: required("cluster.key", &cluster.key)?,
        })
    });
    Ok(Target { credentials: credentials.transpose()?, fsid: None })
}

pub fn pool(name: &str, namespace: &str) -> Result<Pool> {
    Ok(Pool { name: required("pool", name)?, namespace: optional("namespace", namespace)? })
}

pub fn image(image: Option<&v1::ImageRef>) -> Result<ImageRef> {
    image_in("image", image)
}

fn image_in(field: &str, image: Option<&v1::ImageRef>) -> Result<ImageRef> {
    let image = image.ok_or_else(|| Error::invalid("it is required").in_field(field))?;
    let pool = Pool {
        name: required(&format!("{field}.pool"), &image.pool)?,
        namespace: optional(&format!("{field}.namespace"), &image.namespace)?,
    };
    Ok(ImageRef { pool, name: required(&format!("{field}.name"), &image.name)? })
}

pub fn snapshot(
    snapshot: Option<&v1::SnapshotRef>,
    expected_image_id: &str,
    expected_id: Option<i64>,
) -> Result<SnapshotToChange> {
    let snapshot = snapshot.ok_or_else(|| Error::invalid("it is required").in_field("snapshot"))?;
    let image = image_in("snapshot.image", snapshot.image.as_ref())?;
    let name = required("snapshot.name", &snapshot.name)?;
    let negative = |_| Error::invalid("it must not be negative").in_field("expected_snapshot_id");
    Ok(SnapshotToChange {
        snapshot: SnapshotRef { image, name },
        expected_image_id: optional("expected_id", expected_image_id)?,
        expected_id: expected_id.map(u64::try_from).transpose().map_err(negative)?,
    })
}

pub fn size(bytes: i64) -> Result<Size> {
    Size::at_least(bytes).map_err(|error| error.in_field("size_bytes"))
}

fn required<T: FromStr<Err = Error>>(field: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error: Error| error.in_field(field))
}

pub fn optional<T: FromStr<Err = Error>>(field: &str, text: &str) -> Result<Option<T>> {
    (!text.is_empty()).then(|| required(field, text)).transpose()
}
