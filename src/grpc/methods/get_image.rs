use std::sync::Arc;

use crate::grpc::{replies, requests};
use crate::images::{Call, Images, Inspect};
use crate::model::{ImageRef, Result};
use crate::v1;

pub fn check(request: &v1::GetImageRequest) -> Result<(ImageRef, Option<i64>)> {
    Ok((requests::image(request.image.as_ref())?, request.pool_id))
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    (mut image, pool_id): (ImageRef, Option<i64>),
) -> Result<v1::GetImageResponse> {
    let started = tokio::time::Instant::now();
    if let Some(id) = pool_id {
        image.pool.name = images.pool_name(&call, id).await?;
    }
    let call = images.rest_of(&call, started);
    let info = images.run(call, Inspect(image.clone())).await?;
    Ok(v1::GetImageResponse { image: Some(replies::image(&image, info)) })
}
