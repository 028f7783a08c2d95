//! VolumeSnapshots from which ceph-csi could not make a volume.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::report::{AuditReport, Kind};
use super::{CALLER, CONCURRENCY};
use crate::images::{Depth, ReadJournal, Survey};
use crate::kubernetes::Context;

use crate::kubernetes::locate::{Locator, Login, VolumeError};
use crate::kubernetes::objects::{ClusterId, CsiHandle, SnapshotContent, read_if_installed};
use crate::model::{Error, ImageRef};

pub async fn check_all(context: &Context, report: &mut AuditReport) {
    let contents = match read_if_installed::<SnapshotContent>(&context.reader, None).await {
        Ok(contents) => contents,
        Err(error) => {
            return report.unchecked_for(Kind::SnapshotMissing, "volumesnapshotcontents".into(), error);
        }
    };
    let drivers = BTreeSet::from_iter(context.store.csi_clusters().into_iter().map(|(driver, _)| driver));
    let of_rbd = contents
        .iter()
        .filter(|content| content.driver.ends_with("rbd.csi.ceph.com") || drivers.contains(&content.driver))
        .filter(|content| content.handle.is_some() && !content.is_deleting);
    let mut checked = stream::iter(of_rbd)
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
        let handle = content.handle.as_deref().and_then(CsiHandle::parse);
        let cluster = ClusterId {
            driver: &content.driver,
            id: handle.as_ref().map_or("", |handle| &handle.cluster_id),
        };
        if context.locator.is_cluster_mapped(cluster).await != Some(false) {
            report.unchecked_for(
                Kind::SnapshotMissing,
                object,
                format!("{damage}, and the mapped cluster is not searched"),
            );
        // It may have been deleted since it was listed.
        } else if !context
            .reader
            .get::<SnapshotContent>(&content.identity.key)
            .await
            .is_ok_and(|now| now.is_none_or(|it| it.is_deleting))
        {
            report.add(
                Kind::SnapshotMissing,
                &object,
                format!("VolumeSnapshot {}: {damage}", content.snapshot),
            );
        }
    }
}

/// Tries the snapshot's own Secret, and then those of the classes, which the chart is granted.
async fn damage(context: &Context, content: &SnapshotContent) -> Result<Option<String>, VolumeError> {
    let text = content.handle.as_deref().unwrap_or_default();
    let handle = CsiHandle::parse(text)
        .ok_or_else(|| Error::invalid(format!("{text:?} is no handle of ceph-csi's")))?;
    let cluster = ClusterId { driver: &content.driver, id: &handle.cluster_id };
    let classes = context.store.classes.all();
    let of_classes = classes
        .iter()
        .filter(|class| class.cluster_id() == Some(cluster))
        .filter_map(|class| Login::of_csi_class(class));
    let mut logins =
        content.secret.clone().map(|secret| Login { secret, user: None }).into_iter().chain(of_classes);
    let mut login = logins.next();
    loop {
        let outcome = follow_handle(&context.locator, &content.driver, &handle, login).await;
        login = logins.next();
        let is_refused =
            |error: &VolumeError| error.is_bad_secret() || matches!(error, VolumeError::SecretForbidden(_));
        if login.is_none() || !outcome.as_ref().is_err_and(is_refused) {
            return outcome;
        }
    }
}

/// Goes the way that ceph-csi would: from the handle through the journal to an image with a snapshot of its own name.
async fn follow_handle(
    locator: &Locator,
    driver: &str,
    handle: &CsiHandle,
    login: Option<Login>,
) -> Result<Option<String>, VolumeError> {
    let (route, pool) = locator.locate_handle(driver, handle, login).await?;
    let job = ReadJournal { pool: pool.clone(), uuid: handle.uuid.clone(), is_snapshot: true };
    let Some(name) = locator.ask(&route, CALLER, job).await?.map(|(entry, _)| entry.image_name) else {
        return Ok(Some(format!("ceph-csi's journal in pool {pool} has no entry for it")));
    };
    let image = ImageRef { pool, name: name.parse()? };
    let surveyed = locator.ask(&route, CALLER, Survey::new(&image, Depth::Details)).await?;
    let has_snapshot = surveyed.details.is_some_and(|details| details.snapshots.contains(&name));
    Ok((!has_snapshot).then(|| format!("image {image} has lost its snapshot")))
}
