//! Reaches a volume's image as ceph-csi would, and reads or changes it.

use super::forms::{Side, side_of};
use super::obstacle::{Obstacle, ObstacleReason as Reason};
use crate::images::{ClaimNames, Examine, Examined, Inspect, Job, KnownImage, MarkMove, SetJournal};
use crate::kubernetes::Context;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::locate::{Location, Route, VolumeError};
use crate::kubernetes::objects::{ClusterId, Driver, DriverSource};
use crate::kubernetes::records::{SavedImage, SavedMove};
use crate::model::{self, ImageInfo, ImageRef, Monitors, Pool, UnfinishedWork};

pub const CALLER: &str = "migrate";

/// Returns the fsid. `old` is the in-tree way to the pool.
pub async fn check_same_cluster(
    context: &Context,
    cluster_id: &str,
    route: &Route,
    pool: &Pool,
    old: Result<Route, VolumeError>,
) -> Result<String, Obstacle> {
    let locator = &context.locator;
    let shares_monitor =
        |old: &Monitors| route.target.credentials.as_ref().is_some_and(|new| new.monitors.overlaps(old));
    let old_fsid = match old {
        Ok(old) => Some(locator.fsid(&old, pool).await.map_err(explain_old)?),
        // A PV with only a keyring on the nodes. One address cannot belong to two clusters.
        Err(VolumeError::NoCredentials(monitors)) if shares_monitor(&monitors) => None,
        Err(error) => return Err(error.into()),
    };
    match (locator.fsid(route, pool).await, old_fsid) {
        (Ok(fsid), Some(old)) if fsid != old => {
            Err(Reason::WrongCluster.because(format!("clusterID {cluster_id:?} has fsid {fsid}, not {old}")))
        }
        (Err(error), Some(_)) if error.ceph_reason() == Some(model::Reason::PoolNotFound) => {
            Err(Reason::WrongCluster.because(format!("clusterID {cluster_id:?} has no pool {pool}")))
        }
        (fsid, _) => fsid.map_err(explain_csi),
    }
}

pub async fn csi_route(
    context: &Context,
    cluster: ClusterId<'_>,
    is_static: bool,
    secret: &NamespacedName,
) -> Result<Route, Obstacle> {
    let cluster_id = cluster.id;
    match context.locator.route_of_csi(cluster, is_static, secret).await.map_err(explain_csi)? {
        (route, None) => Ok(route),
        (_, Some(namespace)) => Err(Reason::WrongCluster.because(format!(
            "clusterID {cluster_id:?} has the RADOS namespace {namespace:?}, and in-tree images have none",
            namespace = namespace.as_str()
        ))),
    }
}

/// The image under this driver's name for it, by a route that refuses any other cluster.
pub async fn location_of(
    context: &Context,
    record: &SavedMove,
    driver: Driver,
) -> Result<Location, Obstacle> {
    let SavedImage { fsid, pool, cluster_id, secret, .. } = &record.image;
    let secret = NamespacedName(secret.as_str().into());
    let driver_name = if let DriverSource::Csi(source) = &record.csi.source { &*source.driver } else { "" };
    let cluster = ClusterId { driver: driver_name, id: cluster_id };
    let mut route = csi_route(context, cluster, record.journal.is_none(), &secret).await?;
    route.target.fsid = Some(fsid.clone());
    let image = format!("{pool}/{}", record.form(driver).image_name).parse().map_err(VolumeError::Ceph)?;
    Ok(Location { image, route })
}

pub async fn examine(context: &Context, route: &Route, record: &SavedMove) -> Result<Examined, VolumeError> {
    let job = Examine { image: known_image(record, Side::New)?, entry: record.journal.clone() };
    context.locator.ask(route, CALLER, job).await
}

pub async fn inspect(context: &Context, route: &Route, image: &ImageRef) -> Result<ImageInfo, Obstacle> {
    context.locator.ask(route, CALLER, Inspect(image.clone())).await.map_err(explain_csi)
}

/// A static volume has no entry.
pub async fn set_journal(
    context: &Context,
    record: &SavedMove,
    route: &Route,
    is_wanted: bool,
) -> Result<(), VolumeError> {
    let Some(entry) = record.journal.clone() else { return Ok(()) };
    change(context, route, SetJournal { image: known_image(record, Side::New)?, entry, is_wanted })
        .await
        .map(drop)
}

pub async fn set_mark(
    context: &Context,
    record: &SavedMove,
    route: &Route,
    is_wanted: bool,
) -> Result<(), VolumeError> {
    let job = MarkMove {
        image: known_image(record, Side::New)?,
        volume: record.volume.clone(),
        state_namespace: context.state_namespace.clone(),
        names: record
            .replaced
            .claim()
            .map(|claim| ClaimNames::new(claim.namespace(), claim.name(), &record.volume)),
        is_wanted,
    };
    change(context, route, job).await.map(drop)
}

pub async fn change<J: Job>(context: &Context, route: &Route, job: J) -> Result<J::Output, VolumeError> {
    context.images.run(route.call(CALLER, None), job).await.map_err(|error| route.explain(error))
}

/// With this side's name for it as the second.
pub fn known_image(record: &SavedMove, side: Side) -> model::Result<KnownImage> {
    let SavedImage { pool, pool_id, id, .. } = &record.image;
    let sides = if side == Side::New { [Side::Old, Side::New] } else { [Side::New, Side::Old] };
    let names = sides.map(|side| side_of(record, side).image_name.clone());
    Ok(KnownImage { pool: pool.parse()?, pool_id: Some(*pool_id), id: id.clone(), names })
}

fn explain_old(error: VolumeError) -> Obstacle {
    if error.is_missing_image() { Reason::ImageMissing.because(error) } else { error.into() }
}

fn explain_csi(error: VolumeError) -> Obstacle {
    match error {
        VolumeError::CsiConfigUnusable(..)
        | VolumeError::CsiConfigNotFound { .. }
        | VolumeError::CsiConfigAmbiguous { .. } => Reason::WrongCluster.because(error),
        _ if error.is_bad_secret() => Reason::CsiSecretUnusable.because(error),
        _ => explain_old(error),
    }
}

pub fn is_own_move(work: &UnfinishedWork, own_volume: &str, own_namespace: &str) -> bool {
    match work {
        UnfinishedWork::Move { volume, state_namespace } => {
            volume == own_volume && state_namespace == own_namespace
        }
        _ => false,
    }
}
