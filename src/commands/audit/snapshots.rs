//! VolumeSnapshots from which ceph-csi could not make a volume.

use std::sync::Arc;

use futures::{StreamExt, stream};

use super::report::{AuditReport, Kind};
use super::{CALLER, CONCURRENCY};
use crate::images::{Depth, FindCsiSnapshot, Survey};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, Selection, Stored};
use crate::kubernetes::locate::{Login, VolumeError};
use crate::kubernetes::objects::SnapshotContent;
use crate::model::ImageRef;

pub async fn check_all(context: &Context, report: &mut AuditReport) {
    let contents = match read_all(context).await {
        Ok(contents) => contents,
        Err(error) => {
            return report.unchecked_for(Kind::SnapshotMissing, "volumesnapshotcontents".into(), error);
        }
    };
    let mut checked = stream::iter(&contents)
        .map(async |content| (content, damage(context, content).await))
        .buffer_unordered(CONCURRENCY);
    while let Some((content, damage)) = checked.next().await {
        let object = format!("volumesnapshotcontent/{}", content.identity.key);
        let damage = match damage {
            Ok(None) => continue,
            Ok(Some(damage)) => damage,
            Err(error) if error.is_missing_image() => error.to_string(),
            Err(error) => {
                report.unchecked_for(Kind::SnapshotMissing, object, error);
                continue;
            }
        };
        if context.locator.is_cluster_mapped(&content.handle.cluster_id).await != Some(false) {
            report.unchecked_for(
                Kind::SnapshotMissing,
                object,
                format!("{damage}, and the mapped cluster is not searched"),
            );
        // It may have been deleted since it was listed.
        } else if !matches!(context.reader.get::<SnapshotContent>(&content.identity.key).await, Ok(None)) {
            report.add(
                Kind::SnapshotMissing,
                &object,
                format!("VolumeSnapshot {}: {damage}", content.snapshot),
            );
        }
    }
}

/// Without the group, a list is Forbidden to anyone who has no right on it, so that is asked first.
async fn read_all(Context { reader, .. }: &Context) -> Result<Vec<Arc<Stored<SnapshotContent>>>, ApiError> {
    if reader.has_group_of::<SnapshotContent>().await? {
        reader.collect(&Selection::default()).await
    } else {
        Ok(Vec::new())
    }
}

/// Goes the way that ceph-csi would: from the handle through the journal to an image with a snapshot of its own name.
async fn damage(
    Context { store, locator, .. }: &Context,
    content: &SnapshotContent,
) -> Result<Option<String>, VolumeError> {
    // The chart is granted the classes' Secrets.
    let classes = store.classes.all();
    let of_cluster = classes.iter().filter(|class| {
        class.is_csi_rbd() && class.parameter("clusterID") == Some(&content.handle.cluster_id)
    });
    let logins = Vec::from_iter(of_cluster.filter_map(|class| Login::of_csi_class(class)));
    let own = content.secret.clone().map(|secret| Login { secret, user: None });
    let login = own.clone().filter(|own| logins.contains(own)).or(logins.into_iter().next()).or(own);

    let (route, pool) = locator.locate_handle(&content.handle, login).await?;
    let job = FindCsiSnapshot { pool: pool.clone(), uuid: content.handle.uuid.clone() };
    let Some(name) = locator.ask(&route, CALLER, job).await? else {
        return Ok(Some(format!("ceph-csi's journal in pool {pool} has no entry for it")));
    };
    let image = ImageRef { pool, name: name.parse()? };
    let surveyed = locator.ask(&route, CALLER, Survey(image.clone(), Depth::Details)).await?;
    let has_snapshot = surveyed.details.is_some_and(|details| details.snapshots.contains(&name));
    Ok((!has_snapshot).then(|| format!("image {image} has lost its snapshot")))
}
