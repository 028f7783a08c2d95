use std::sync::Arc;

use crate::grpc::requests;
use crate::images::{Call, CreateSnapshot, Images};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::CreateSnapshotRequest) -> Result<CreateSnapshot> {
    requests::snapshot(request.snapshot.as_ref(), &request.expected_id, None).map(CreateSnapshot)
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    job: CreateSnapshot,
) -> Result<v1::CreateSnapshotResponse> {
    let created = images.run(call, job).await?;
    let snapshot = Some((&created.snapshot).into());
    Ok(v1::CreateSnapshotResponse { snapshot, created: created.is_new, image_id: created.image_id })
}
