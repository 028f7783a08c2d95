use std::sync::Arc;

use crate::grpc::replies::int64;
use crate::grpc::requests;
use crate::images::{Call, Images, PoolUsage};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::GetPoolUsageRequest) -> Result<PoolUsage> {
    requests::pool(&request.pool, &request.namespace).map(PoolUsage)
}

pub async fn answer(images: &Arc<Images>, call: Call, job: PoolUsage) -> Result<v1::GetPoolUsageResponse> {
    let sums = images.run(call, job).await?;
    Ok(v1::GetPoolUsageResponse {
        image_count: int64(sums.images),
        provisioned_bytes: int64(sums.provisioned),
        used_bytes: int64(sums.used),
        available_bytes: sums.available.map(int64),
    })
}
