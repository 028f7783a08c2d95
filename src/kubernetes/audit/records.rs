//! What `migrate`, `undelete` and `grow` have begun and not finished.

use super::{Kind, Report};
use crate::kubernetes::Context;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::volumes::saved_claims::DeletedClaim;
use crate::kubernetes::volumes::saved_growths::{Growth, Stage};
use crate::kubernetes::volumes::{Driver, Saved, SavedClass, SavedMove, SavedRecord, VolumeSummary};

/// The work during which an image may have no PV.
#[derive(Default)]
pub struct Unfinished {
    pub moves: Vec<SavedRecord<SavedMove>>,
    /// `POOL/IMAGE`.
    pub undeleted_images: Vec<String>,
}

pub async fn check_all(context: &Context, report: &mut Report) -> Result<Unfinished, ApiError> {
    let Context { reader, state_namespace, .. } = context;
    let goal = |to| if to == Driver::Csi { "to ceph-csi" } else { "back from ceph-csi" };
    let mut unfinished =
        Unfinished { moves: Saved::list_unfinished(reader, state_namespace).await?, ..Unfinished::default() };
    for record in unfinished.moves.iter().map(|saved| &saved.0) {
        let image = format!("{}/{}", record.image.pool, record.in_tree.image_name);
        let detail = format!("image {image}, {}", goal(record.to));
        let volume = Some(record.volume.clone());
        let about =
            VolumeSummary { claim: record.claim(), volume, image: Some(image), ..VolumeSummary::default() };
        report.add_about(Kind::UnfinishedMove, &format!("pv/{}", record.volume), detail, about);
    }
    for saved in Saved::<SavedClass>::list_unfinished(reader, state_namespace).await? {
        report.add(Kind::UnfinishedMove, &format!("storageclass/{}", saved.0.class), goal(saved.0.to).into());
    }
    for saved in Saved::<DeletedClaim>::list_unfinished(reader, state_namespace).await? {
        let Some(trashed) = &saved.0.trashed else { continue };
        let (claim, image) = (trashed.claim_name(), trashed.image_path());
        let object = format!("pvc/{claim}");
        let about =
            VolumeSummary { claim: Some(claim), image: Some(image.clone()), ..VolumeSummary::default() };
        report.add_about(
            Kind::UnfinishedUndelete,
            &object,
            format!("image {image}, id {}", trashed.image_id),
            about,
        );
        unfinished.undeleted_images.push(image);
    }
    for saved in Saved::<Growth>::list(reader, state_namespace).await? {
        check_growth(&saved.0, report);
    }
    Ok(unfinished)
}

fn check_growth(growth: &Growth, report: &mut Report) {
    let left = match growth.stage {
        Stage::Claims => "some claims may not be enlarged yet",
        Stage::Template => "the template is not changed yet",
        Stage::Replacing => "the StatefulSet may be deleted, and its only copy is in the record",
        Stage::Applied => return,
    };
    let set = growth.template.as_ref().map(|template| format!("statefulset/{}", template.set));
    if let Some(object) = set.or(growth.claims.first().map(|first| format!("pvc/{}", first.claim))) {
        report.add(Kind::UnfinishedGrow, &object, format!("`grow {}` has begun, and {left}", growth.flags));
    }
}
