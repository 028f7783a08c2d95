//! A read-only check of Kubernetes against Ceph.

mod checks;
mod claims;
mod controllers;
mod records;
mod report;
mod snapshots;
mod strays;
mod volume;
mod waiting_pods;
mod workloads;

use futures::{StreamExt, stream};

pub use self::report::{AuditReport, Finding, Kind};
use crate::images::Depth;
use crate::kubernetes::Context;
use crate::kubernetes::locate::Login;
use crate::kubernetes::summary::{Describer, VolumeSummary};
use crate::kubernetes::survey::ClusterSurvey;

const CONCURRENCY: usize = 16;
const CALLER: &str = "audit";

/// `depth` is what each finding is to say of its image. `progress` is told the number of volumes checked, and the total.
pub async fn run(
    context: &Context,
    survey: &ClusterSurvey,
    depth: Depth,
    progress: impl Fn(usize, usize),
) -> AuditReport {
    let Context { reader, store, state_namespace, .. } = context;
    let mut report = AuditReport { secrets: Login::all_secrets(store), ..AuditReport::default() };
    for unreadable in store.unreadable() {
        report.unchecked(
            format!("{}/{}", unreadable.kind.to_lowercase(), unreadable.key),
            unreadable.to_string(),
        );
    }
    if let Err(error) = records::check_all(context, &mut report).await {
        report.unchecked_for(Kind::UnfinishedMove, format!("namespace/{state_namespace}"), error);
    }

    let describer = &Describer::new(reader, store, &survey.workloads).await;
    workloads::check_all(store, &survey.workloads, &mut report);
    claims::check_templates(store, &survey.workloads, &mut report);
    claims::check_pending(context, describer, &mut report).await;
    claims::check_lost(store, describer, &mut report);
    claims::check_reserved(store, describer, &mut report);
    if let Err(error) = controllers::check_holds(context, describer, &mut report).await {
        report.unchecked_for(Kind::HoldUnserved, "holds".into(), error);
    }
    if let Err(error) = controllers::check_autogrow(context, &mut report).await {
        report.unchecked_for(Kind::BadAutogrow, "annotations".into(), error);
    }

    let volumes = store.volumes.all();
    let mut checked = stream::iter(&volumes)
        .map(|volume| volume::check(context, describer, volume, depth))
        .buffer_unordered(CONCURRENCY);
    while let Some(found) = checked.next().await {
        report.absorb(found);
        progress(report.volumes.len(), volumes.len());
    }
    check_classes(context, survey, &mut report);
    snapshots::check_all(context, &mut report).await;
    waiting_pods::check_all(context, describer, &mut report).await;
    strays::check_all(survey, &mut report);
    report.sort();
    report
}

/// An RBD class has a Secret and a pool even when it has no volumes.
fn check_classes(Context { store, .. }: &Context, survey: &ClusterSurvey, report: &mut AuditReport) {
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
        match survey.pools.unreached.iter().find(|(unreached, _)| *unreached == object) {
            None => {}
            Some((_, error)) if class.is_in_tree_rbd() || error.is_bad_secret() => report.note(object, error),
            Some((_, error)) => {
                report.unchecked_for(Kind::OrphanImage, object, format!("its pool was not searched: {error}"))
            }
        }
    }
}
