use std::sync::Arc;

use crate::grpc::replies::int64;
use crate::grpc::requests;
use crate::images::{Call, ImageUsage, Images};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::GetImageUsageRequest) -> Result<ImageUsage> {
    requests::image(request.image.as_ref()).map(ImageUsage)
}

pub async fn answer(images: &Arc<Images>, call: Call, job: ImageUsage) -> Result<v1::GetImageUsageResponse> {
    let usage = images.run(call, job).await?;
    Ok(v1::GetImageUsageResponse {
        size_bytes: int64(usage.size),
        allocated_bytes: int64(usage.allocated),
        allocated_without_snapshots_bytes: int64(usage.allocated_without_snapshots),
        fast_diff: usage.has_fast_diff,
    })
}
