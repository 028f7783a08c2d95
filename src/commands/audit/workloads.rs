//! What would still ask for an in-tree volume after every PV has moved. No I/O.

use super::report::{AuditReport, Kind};
use crate::kubernetes::objects::{AllWorkloads, Store, Workload};

pub fn check_all(store: &Store, workloads: &AllWorkloads, report: &mut AuditReport) {
    for named in &workloads.found {
        for detail in blockers(store, &named.workload) {
            report.add(Kind::BlocksUpgrade, &named.object(), detail);
        }
    }
    for (object, why) in &workloads.missed {
        report.unchecked_for(Kind::BlocksUpgrade, object.clone(), why);
    }
}

fn blockers(store: &Store, workload: &Workload) -> Vec<String> {
    // Their old ReplicaSets and Jobs are history. The template that counts is the owner's.
    if workload.controller.as_ref().is_some_and(|owner| ["Deployment", "CronJob"].contains(&&*owner.kind)) {
        return Vec::new();
    }
    let ephemeral =
        workload.volumes.iter().filter_map(|volume| Some(&volume.ephemeral.as_ref()?.volume_claim_template));
    let classes = workload.claim_templates.iter().chain(ephemeral).filter_map(|template| {
        let class = store.class(template.class.as_ref()?).filter(|class| class.is_in_tree_rbd())?;
        Some(format!("a template for claims of the in-tree class {}", class.name))
    });
    workload
        .inline_images()
        .map(|image| format!("an inline rbd volume, image {image}"))
        .chain(classes)
        .collect()
}
