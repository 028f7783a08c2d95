//! Claims that get no volume, and templates that have fallen behind their claims.

use std::collections::HashMap;

use jiff::Timestamp;

use super::report::{AuditReport, Kind};
use crate::kubernetes::Context;
use crate::kubernetes::api::last_warning;
use crate::kubernetes::objects::{AllWorkloads, Store, split_ordinal};
use crate::kubernetes::summary::{Describer, VolumeSummary};
use crate::model::size::human;

pub async fn check_pending(context: &Context, describer: &Describer<'_>, report: &mut AuditReport) {
    for claim in context.store.claims.all() {
        let Some(class) = context.store.awaited_class(&claim) else { continue };
        let object = format!("pvc/{}", claim.name);
        let why =
            match last_warning(&context.reader, &claim.subject(), &["ProvisioningFailed", "OldProvisioner"])
                .await
            {
                Ok(Some(warning)) => warning.message,
                _ if !claim.is_overdue(Timestamp::now()) => continue,
                Ok(None) => format!(
                    "nothing has reported a failure; see that the provisioner {} runs",
                    class.provisioner
                ),
                Err(error) => format!("its events may say why, but we {error}"),
            };
        report.add_about(
            Kind::ProvisioningStuck,
            &object,
            format!("it is Pending: {why}"),
            describer.claim(&claim),
        );
    }
}

pub fn check_lost(store: &Store, describer: &Describer, report: &mut AuditReport) {
    for claim in store.claims.all().iter().filter(|claim| store.lacks_volume_of(claim)) {
        let detail = match store.volumes.get(&claim.volume) {
            Some(volume) => format!("it is Lost, and {} is not bound to it", volume.subject()),
            None => format!("its volume {} does not exist", claim.volume),
        };
        report.add_about(
            Kind::ClaimLost,
            &format!("pvc/{}", claim.name),
            detail,
            describer.lost_claim(claim),
        );
    }
}

/// The binder passes over a reserved PV that is too small or has other modes.
pub fn check_reserved(store: &Store, describer: &Describer, report: &mut AuditReport) {
    for volume in store.volumes.all().iter().filter(|volume| volume.is_reserved()) {
        let claim = volume.claim.as_ref().and_then(|name| store.claims.get(&name.0));
        if let Some(claim) = claim.filter(|claim| claim.is_bound && *claim.volume != *volume.name) {
            let detail =
                format!("it is reserved for claim {}, which is bound to volume {}", claim.name, claim.volume);
            report.add_about(
                Kind::ReservedElsewhere,
                &format!("pv/{}", volume.name),
                detail,
                describer.unread(volume),
            );
        }
    }
}

pub fn check_templates(store: &Store, workloads: &AllWorkloads, report: &mut AuditReport) {
    // By what the claims of one template have in common, like `default/data-db`.
    let mut largest = HashMap::<String, u64>::new();
    for claim in store.claims.all().iter().filter(|claim| store.volumes.get(&claim.volume).is_some()) {
        if let (stem, Some(_)) = split_ordinal(&claim.name.0) {
            let size = largest.entry(stem.into()).or_default();
            *size = claim.request.max(*size);
        }
    }
    for set in &workloads.found {
        for template in &set.workload.claim_templates {
            let stem = format!("{}/{}-{}", set.name.namespace(), template.name, set.name.name());
            let Some(&size) = largest.get(&stem).filter(|&&size| size > template.request) else { continue };
            let detail = format!(
                "template {} asks for {}, and its claims for up to {}",
                template.name,
                human(template.request),
                human(size)
            );
            let about = VolumeSummary {
                workloads: vec![format!("{}/{}", set.kind, set.name.name())],
                class: template.class.clone(),
                requested_bytes: Some(template.request),
                ..VolumeSummary::default()
            };
            report.add_about(Kind::TemplateTooSmall, &set.object(), detail, about);
        }
    }
}
