use std::sync::Arc;

use crate::grpc::requests;
use crate::images::{Call, Images, ListSnapshots};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::ListSnapshotsRequest) -> Result<ListSnapshots> {
    Ok(ListSnapshots {
        image: requests::image(request.image.as_ref())?,
        trash_id: requests::optional("trash_id", &request.trash_id)?,
    })
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    job: ListSnapshots,
) -> Result<v1::ListSnapshotsResponse> {
    let (image_id, snapshots) = images.run(call, job).await?;
    Ok(v1::ListSnapshotsResponse { snapshots: snapshots.iter().map(Into::into).collect(), image_id })
}
