//! A read-only check of Kubernetes against Ceph.

mod checks;
mod moves;
mod report;
mod workloads;

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::{StreamExt, stream};

pub use self::report::{Kind, Report};
use super::Context;
use super::volumes::{AllWorkloads, Class, Location, Login, Route, Volume, VolumeError};
use crate::images::{Inspect, List, Page};
use crate::model::Pool;

const CONCURRENCY: usize = 16;
const CALLER: &str = "audit";

/// `progress` is told the number of volumes checked, and the total.
pub async fn run(context: &Context, state_namespace: &str, progress: impl Fn(usize, usize)) -> Report {
    let (store, mut report) = (&context.store, Report::default());
    for unreadable in store.unreadable() {
        report.unchecked(
            format!("{}/{}", unreadable.kind.to_lowercase(), unreadable.key),
            unreadable.to_string(),
        );
    }
    let moving = moves::check_all(context, state_namespace, &mut report).await.unwrap_or_else(|error| {
        report.unchecked_for(Kind::UnfinishedMove, format!("namespace/{state_namespace}"), error);
        Vec::new()
    });
    let workloads = AllWorkloads::read(&context.reader, store.minor_version(), None).await;
    workloads::check_all(store, &workloads, &mut report);
    let mut in_use: HashSet<_> =
        workloads.found.iter().flat_map(|named| named.workload.inline_images()).collect();
    in_use.extend(moving);

    let mut volumes = store.volumes.all();
    volumes.retain(|volume| volume.is_ours());
    let mut checked =
        stream::iter(&volumes).map(|volume| check_volume(context, volume)).buffer_unordered(CONCURRENCY);
    let mut pools = HashMap::new();
    while let Some((found, location)) = checked.next().await {
        report.absorb(found);
        pools.extend(location.map(|Location { image, route }| ((route.target.clone(), image.pool), route)));
        report.volumes += 1;
        progress(report.volumes, volumes.len());
    }
    for class in store.classes.all().iter().filter(|class| class.is_in_tree_rbd()) {
        match check_class(context, class, &mut report).await {
            Ok((route, pool)) => drop(pools.insert((route.target.clone(), pool), route)),
            Err(error) => report.note(format!("storageclass/{}", class.name), &error),
        }
    }
    let pools = pools.into_iter().map(|((_, pool), route)| (route, pool));
    find_orphans(context, pools, &in_use, &mut report).await;
    checks::upgrade(store, &mut report);
    report.sort();
    report
}

async fn check_volume(context: &Context, volume: &Volume) -> (Report, Option<Location>) {
    let mut report = Report::default();
    let login = Login::choose(volume, context.store.class(&volume.class).as_ref());
    report.secrets.extend(login.iter().map(|login| login.secret.clone()));
    let location = reach(context, volume, login.clone()).await;
    let (size, sharers) = match &location {
        Ok(location) => {
            let info = context.locator.ask(&location.route, CALLER, Inspect(location.image.clone())).await;
            (info.map(|info| info.layout.size), context.sharers(location, &volume.name).await)
        }
        Err(error) => (Err(error.clone()), Vec::new()),
    };
    // Nodes mount with the volume's own Secret, which may be another.
    if let Some(mounter) = Login::of_volume(volume).filter(|mounter| Some(mounter) != login.as_ref())
        && location.is_ok()
        && let Err(error) = reach(context, volume, Some(mounter)).await
    {
        report.note(format!("pv/{}", volume.name), &error);
    }
    let evidence = checks::Evidence { size, sharers, max_size: context.images.policy().max_image_size };
    checks::volume(&context.store, volume, &evidence, &mut report);
    (report, location.ok())
}

/// The fsid is remembered, so a dead cluster is waited for once and not once a volume.
async fn reach(context: &Context, volume: &Volume, login: Option<Login>) -> Result<Location, VolumeError> {
    let location = context.locator.locate_as(volume, login).await?;
    context.locator.fsid(&location.route, &location.image.pool).await?;
    Ok(location)
}

/// An RBD class has a Secret and a pool even when it has no volumes.
async fn check_class(
    context: &Context,
    class: &Class,
    report: &mut Report,
) -> Result<(Route, Pool), VolumeError> {
    let login = Login::of_class(class);
    report.secrets.extend(login.iter().map(|login| login.secret.clone()));
    let route =
        context.locator.route(class.parameter("monitors").unwrap_or_default().parse()?, login).await?;
    let pool = Pool { name: class.parameter("pool").unwrap_or("rbd").parse()?, namespace: None };
    context.locator.fsid(&route, &pool).await?;
    Ok((route, pool))
}

async fn find_orphans(
    Context { locator, store, .. }: &Context,
    pools: impl Iterator<Item = (Route, Pool)>,
    in_use: &HashSet<String>,
    report: &mut Report,
) {
    let (mut listed, mut failed) = (HashSet::new(), BTreeMap::new());
    for (route, pool) in pools {
        let place = (locator.fsid(&route, &pool).await.unwrap_or_default(), pool.clone());
        if listed.contains(&place) {
            continue;
        }
        let everything = List(Page { pool: pool.clone(), after: None, size: usize::MAX });
        match locator.ask(&route, CALLER, everything).await {
            Ok(listing) => {
                let names = listing.items.iter().map(|(name, _)| name.as_str());
                checks::orphans(store, in_use, (&pool, names), report);
                failed.remove(&place);
                listed.insert(place);
            }
            Err(error) => drop(failed.insert(place, error)),
        }
    }
    for ((_, pool), error) in failed {
        report.unchecked(format!("pool/{pool}"), error.to_string());
    }
}
