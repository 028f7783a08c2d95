use std::sync::Arc;
use std::time::Duration;

use crate::grpc::replies;
use crate::grpc::requests::{AllowBound, image, optional};
use crate::images::{Call, Delete, Deleted, Images};
use crate::model::{Error, Result};
use crate::v1;

const MAX_TRASH_PERIOD: Duration = Duration::from_secs(3650 * 24 * 3600);

pub fn check(request: &v1::DeleteImageRequest) -> Result<(Delete, AllowBound)> {
    let trash_period = request.trash_period.map(|period| {
        let period = Duration::try_from(period).ok().filter(|&period| period <= MAX_TRASH_PERIOD);
        period.ok_or_else(|| {
            Error::invalid("the period must be from zero to 3650 days").in_field("trash_period")
        })
    });
    let job = Delete {
        image: image(request.image.as_ref())?,
        expected_id: optional("expected_id", &request.expected_id)?,
        allow_missing: request.allow_missing,
        trash_period: trash_period.transpose()?,
        orphan: None,
    };
    Ok((job, AllowBound(request.allow_bound)))
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    (job, allow_bound): (Delete, AllowBound),
) -> Result<v1::DeleteImageResponse> {
    let (outcome, entry) = match images.delete(allow_bound.apply_to(call), job).await? {
        Deleted::Removed { .. } => (v1::DeleteOutcome::Removed, None),
        Deleted::Trashed { entry, .. } => (v1::DeleteOutcome::Trashed, Some(entry)),
        Deleted::AlreadyMissing => (v1::DeleteOutcome::AlreadyMissing, None),
    };
    Ok(v1::DeleteImageResponse { outcome: outcome.into(), trash_entry: entry.map(replies::trash_entry) })
}
