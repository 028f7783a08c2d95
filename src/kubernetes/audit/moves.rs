//! What `migrate` and `undelete` have begun and not finished.

use super::{Kind, Report};
use crate::kubernetes::Context;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::volumes::saved_claims::DeletedClaim;
use crate::kubernetes::volumes::{Driver, Saved, SavedClass, SavedMove, VolumeSummary};

/// Returns the `POOL/IMAGE` of each image that may have no PV for now.
pub async fn check_all(
    context: &Context,
    namespace: &str,
    report: &mut Report,
) -> Result<Vec<String>, ApiError> {
    let goal = |to| if to == Driver::Csi { "to ceph-csi" } else { "back from ceph-csi" };
    let mut images = Vec::new();
    for saved in Saved::<SavedMove>::list(&context.reader, namespace).await? {
        let record = &saved.0;
        if !record.is_finished {
            let paths = [&record.in_tree, &record.csi]
                .map(|form| format!("{}/{}", record.image.pool, form.image_name));
            let detail = format!("image {}, {}", paths[0], goal(record.to));
            let (volume, image) = (Some(record.volume.clone()), Some(paths[0].clone()));
            let about = VolumeSummary { claim: record.claim(), volume, image, ..VolumeSummary::default() };
            report.add_about(Kind::UnfinishedMove, &format!("pv/{}", record.volume), detail, about);
            images.extend(paths);
        }
    }
    for saved in Saved::<SavedClass>::list(&context.reader, namespace).await? {
        if !saved.0.is_finished {
            report.add(
                Kind::UnfinishedMove,
                &format!("storageclass/{}", saved.0.class),
                goal(saved.0.to).into(),
            );
        }
    }
    let undeleting = Saved::<DeletedClaim>::list_unfinished(&context.reader, namespace).await?;
    images.extend(undeleting.iter().filter_map(|saved| Some(saved.0.trashed.as_ref()?.image_path())));
    Ok(images)
}
