use std::sync::Arc;

use crate::grpc::{replies, requests};
use crate::images::{Call, Images, ListSnapshots};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::ListSnapshotsRequest) -> Result<ListSnapshots> {
    requests::image(request.image.as_ref()).map(ListSnapshots)
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    job: ListSnapshots,
) -> Result<v1::ListSnapshotsResponse> {
    let (image_id, snapshots) = images.run(call, job).await?;
    Ok(v1::ListSnapshotsResponse {
        snapshots: snapshots.into_iter().map(replies::snapshot).collect(),
        image_id,
    })
}
