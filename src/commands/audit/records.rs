//! What `migrate`, `undelete` and `grow` have begun and not finished.

use super::report::{AuditReport, Kind};
use crate::kubernetes::Context;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::objects::Driver;
use crate::kubernetes::records::{DeletedClaim, Growth, GrowthStage, SavedClass, SavedMove};
use crate::kubernetes::summary::VolumeSummary;

pub async fn check_all(context: &Context, report: &mut AuditReport) -> Result<(), ApiError> {
    let records = context.records();
    let goal = |to| if to == Driver::Csi { "to ceph-csi" } else { "back from ceph-csi" };
    for record in records.list_unfinished::<SavedMove>().await? {
        let image = format!("{}/{}", record.image.pool, record.in_tree.image_name);
        let detail = format!("image {image}, {}", goal(record.to));
        let volume = Some(record.volume.clone());
        let about = VolumeSummary {
            claim: record.replaced.claim(),
            volume,
            image: Some(image),
            ..VolumeSummary::default()
        };
        report.add_about(Kind::UnfinishedMove, &format!("pv/{}", record.volume), detail, about);
    }
    for saved in records.list_unfinished::<SavedClass>().await? {
        report.add(Kind::UnfinishedMove, &format!("storageclass/{}", saved.class), goal(saved.to).into());
    }
    for saved in records.list_unfinished::<DeletedClaim>().await? {
        let Some(trashed) = &saved.trashed else { continue };
        let claim = trashed.claim_name();
        let image = trashed.image_path();
        let object = format!("pvc/{claim}");
        let about =
            VolumeSummary { claim: Some(claim), image: Some(image.clone()), ..VolumeSummary::default() };
        report.add_about(
            Kind::UnfinishedUndelete,
            &object,
            format!("image {image}, id {}", trashed.image_id),
            about,
        );
    }
    for saved in records.list::<Growth>().await? {
        check_growth(&saved, report);
    }
    Ok(())
}

fn check_growth(growth: &Growth, report: &mut AuditReport) {
    let left = match growth.stage {
        GrowthStage::Claims => "some claims may not be enlarged yet",
        GrowthStage::Template => "the template is not changed yet",
        GrowthStage::Replacing => "the StatefulSet may be deleted, and its only copy is in the record",
        GrowthStage::Applied => return,
    };
    let set = growth.template.as_ref().map(|template| format!("statefulset/{}", template.set));
    if let Some(object) = set.or(growth.claims.first().map(|first| format!("pvc/{}", first.claim))) {
        report.add(Kind::UnfinishedGrow, &object, format!("`grow {}` has begun, and {left}", growth.flags));
    }
}
