//! A read-only check of Kubernetes against Ceph.

mod checks;
mod claims;
mod orphans;
mod records;
mod report;
mod snapshots;
mod volume;
mod waiting_pods;
mod workloads;

use std::collections::HashMap;

use futures::{StreamExt, stream};

pub use self::report::{AuditReport, Finding, Kind};
use crate::images::{Depth, Target};
use crate::kubernetes::Context;
use crate::kubernetes::locate::{Location, Login, Route, VolumeError};
use crate::kubernetes::objects::AllWorkloads;
use crate::kubernetes::summary::{Describer, VolumeSummary};
use crate::model::Pool;

const CONCURRENCY: usize = 16;
const CALLER: &str = "audit";

/// The pools that PVs and classes name, each with the ways to it.
type Pools = HashMap<(Target, Pool), Route>;

/// `depth` is what each finding is to say of its image. `progress` is told the number of volumes checked, and the total.
pub async fn run(context: &Context, depth: Depth, progress: impl Fn(usize, usize)) -> AuditReport {
    let Context { reader, store, state_namespace, .. } = context;
    let mut report = AuditReport { secrets: Login::all_secrets(store), ..AuditReport::default() };
    for unreadable in store.unreadable() {
        report.unchecked(
            format!("{}/{}", unreadable.kind.to_lowercase(), unreadable.key),
            unreadable.to_string(),
        );
    }
    let unfinished = records::check_all(context, &mut report).await;
    if let Err(error) = &unfinished {
        report.unchecked_for(Kind::UnfinishedMove, format!("namespace/{state_namespace}"), error);
    }
    let workloads = AllWorkloads::read(reader, store.minor_version(), None).await;
    let describer = &Describer::new(reader, store, &workloads).await;
    workloads::check_all(store, &workloads, &mut report);
    claims::check_templates(store, &workloads, &mut report);
    claims::check_pending(context, describer, &mut report).await;
    claims::check_lost(store, describer, &mut report);

    let mut pools = Pools::new();
    check_volumes(context, describer, depth, progress, &mut pools, &mut report).await;
    check_classes(context, &mut pools, &mut report).await;
    snapshots::check_all(context, &mut report).await;
    waiting_pods::check_all(context, describer, &mut report).await;
    orphans::check_all(context, pools, &workloads, unfinished, &mut report).await;
    report.sort();
    report
}

async fn check_volumes(
    context: &Context,
    describer: &Describer<'_>,
    depth: Depth,
    progress: impl Fn(usize, usize),
    pools: &mut Pools,
    report: &mut AuditReport,
) {
    let volumes = context.store.volumes.all();
    let mut checked = stream::iter(&volumes)
        .map(|volume| volume::check(context, describer, volume, depth))
        .buffer_unordered(CONCURRENCY);
    while let Some((found, location)) = checked.next().await {
        report.absorb(found);
        pools.extend(location.map(|Location { image, route }| ((route.target.clone(), image.pool), route)));
        report.volumes += 1;
        progress(report.volumes, volumes.len());
    }
}

/// An RBD class has a Secret and a pool even when it has no volumes.
async fn check_classes(
    Context { store, locator, .. }: &Context,
    pools: &mut Pools,
    report: &mut AuditReport,
) {
    for class in store.classes.all() {
        let object = format!("storageclass/{}", class.name);
        if class.is_in_tree_rbd() {
            let about = VolumeSummary { class: Some(class.name.clone()), ..VolumeSummary::default() };
            report.add_about(
                Kind::BlocksUpgrade,
                &object,
                format!("{} makes in-tree volumes", class.provisioner),
                about,
            );
        }
        let reach = async {
            let Some((route, pool)) = locator.locate_class(&class).await? else { return Ok(()) };
            locator.fsid(&route, &pool).await?;
            pools.insert((route.target.clone(), pool), route);
            Ok::<_, VolumeError>(())
        };
        match reach.await {
            Ok(()) => {}
            Err(error) if class.is_in_tree_rbd() || error.is_bad_secret() => report.note(object, &error),
            Err(error) => {
                report.unchecked_for(Kind::OrphanImage, object, format!("its pool was not searched: {error}"))
            }
        }
    }
}
