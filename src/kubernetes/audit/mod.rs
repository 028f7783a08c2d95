//! A read-only check of Kubernetes against Ceph.

mod checks;
mod claims;
mod moves;
mod orphans;
mod report;
mod workloads;

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, stream};

pub use self::report::{Finding, Kind, Report};
use super::Context;
use super::api::last_warning;
use super::volumes::{
    AllWorkloads, Class, Describer, Location, Login, Route, Source, Volume, VolumeError, VolumeSummary,
    growth, kubelet_objection,
};
use crate::images::{Depth, Survey};
use crate::model::Pool;

const CONCURRENCY: usize = 16;
const CALLER: &str = "audit";

/// `depth` is what each finding is to say of its image. `progress` is told the number of volumes checked, and the total.
pub async fn run(context: &Context, depth: Depth, progress: impl Fn(usize, usize)) -> Report {
    let (Context { reader, store, state_namespace, .. }, mut report) = (context, Report::default());
    for unreadable in store.unreadable() {
        report.unchecked(
            format!("{}/{}", unreadable.kind.to_lowercase(), unreadable.key),
            unreadable.to_string(),
        );
    }
    let moving = moves::check_all(context, state_namespace, &mut report).await;
    if let Err(error) = &moving {
        report.unchecked_for(Kind::UnfinishedMove, format!("namespace/{state_namespace}"), error);
    }
    let workloads = AllWorkloads::read(reader, store.minor_version(), None).await;
    let describer = &Describer::new(reader, store, &workloads).await;
    workloads::check_all(store, &workloads, &mut report);
    claims::check_templates(store, &workloads, &mut report);
    claims::check_pending(context, describer, &mut report).await;

    let mut volumes = store.volumes.all();
    for volume in volumes.iter().filter(|volume| matches!(*volume.source, Source::Migrated { .. })) {
        blocks_upgrade(volume, describer.unread(volume), &mut report);
    }
    volumes.retain(|volume| volume.is_ours());
    let mut checked = stream::iter(&volumes)
        .map(|volume| check_volume(context, describer, volume, depth))
        .buffer_unordered(CONCURRENCY);
    let mut pools = HashMap::new();
    while let Some((found, location)) = checked.next().await {
        report.absorb(found);
        pools.extend(location.map(|Location { image, route }| ((route.target.clone(), image.pool), route)));
        report.volumes += 1;
        progress(report.volumes, volumes.len());
    }
    for class in store.classes.all().iter().filter(|class| class.is_in_tree_rbd()) {
        let object = format!("storageclass/{}", class.name);
        let about = VolumeSummary { class: Some(class.name.clone()), ..VolumeSummary::default() };
        report.add_about(
            Kind::BlocksUpgrade,
            &object,
            format!("{} makes in-tree volumes", class.provisioner),
            about,
        );
        match check_class(context, class, &mut report).await {
            Ok((route, pool)) => drop(pools.insert((route.target.clone(), pool), route)),
            Err(error) => report.note(object, &error),
        }
    }
    let inline = workloads.found.iter().flat_map(|named| named.workload.inline_images());
    let pools = pools.into_iter().map(|((_, pool), route)| (route, pool));
    let doubt = moving
        .as_ref()
        .err()
        .map(ToString::to_string)
        .or(workloads.missed.first().map(|(_, why)| why.clone()));
    let in_use = HashSet::from_iter(inline.chain(moving.unwrap_or_default()));
    orphans::check_all(context, pools, (&in_use, doubt), &mut report).await;
    report.sort();
    report
}

async fn check_volume(
    context: &Context,
    describer: &Describer<'_>,
    volume: &Volume,
    depth: Depth,
) -> (Report, Option<Location>) {
    let (Context { reader, store, locator, .. }, mut report) = (context, Report::default());
    let login = Login::choose(volume, store.class(&volume.class).as_ref());
    report.secrets.extend(login.iter().map(|login| login.secret.clone()));
    let location = locator.reach(volume, login.clone()).await;
    let (info, sharers) = match &location {
        Ok(location) => {
            let info = locator.ask(&location.route, CALLER, Survey(location.image.clone(), depth)).await;
            (info, context.sharers(location, &volume.name).await)
        }
        Err(error) => (Err(error.clone()), Vec::new()),
    };
    // Nodes mount with the volume's own Secret, which may be another.
    if let Some(mounter) = Login::of_volume(volume).filter(|mounter| Some(mounter) != login.as_ref())
        && location.is_ok()
        && let Err(error) = locator.reach(volume, Some(mounter)).await
    {
        report.note(format!("pv/{}", volume.name), &error);
    }
    if report.findings.is_empty() && !info.as_ref().is_err_and(VolumeError::is_bad_secret) {
        check_as_kubelet(context, volume, &mut report).await;
    }
    let warning = match store.claim_of(volume).filter(|claim| claim.request > claim.progress.capacity) {
        Some(claim) => match last_warning(reader, &claim.subject(), &growth::EVENT_WORDS).await {
            Ok(warning) => warning.map(|warning| warning.message),
            Err(error) => Some(format!("its events may say why, but we {error}")),
        },
        None => None,
    };
    let about = describer.volume(volume, info.as_ref());
    let (size, max_size) = (info.map(|info| info.size), context.images.policy().max_image_size);
    checks::volume(store, volume, &checks::Evidence { size, sharers, max_size, warning }, &mut report);
    report.findings.iter_mut().for_each(|finding| finding.about = about.clone());
    if volume.has_rbd_source() {
        blocks_upgrade(volume, about, &mut report);
    }
    (report, location.ok())
}

async fn check_as_kubelet(context: &Context, volume: &Volume, report: &mut Report) {
    let Source::InTree { user, secret, .. } = &*volume.source else { return };
    let entries = match secret {
        Some(secret) => context.locator.secret(secret).await.ok(),
        None => None,
    };
    if let Some(objection) = kubelet_objection(user, secret.as_ref().zip(entries.as_deref())) {
        report.add(Kind::Unmountable, &format!("pv/{}", volume.name), objection);
    }
}

fn blocks_upgrade(volume: &Volume, about: VolumeSummary, report: &mut Report) {
    let detail = format!("spec.rbd, image {}", volume.image_path());
    report.add_about(Kind::BlocksUpgrade, &format!("pv/{}", volume.name), detail, about);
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
