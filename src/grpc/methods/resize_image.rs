use std::sync::Arc;

use crate::grpc::replies;
use crate::grpc::requests::{AllowBound, image, optional, size};
use crate::images::{Call, Images, Resize, ResizeMode};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::ResizeImageRequest) -> Result<(Resize, AllowBound)> {
    let job = Resize {
        image: image(request.image.as_ref())?,
        size: size(request.size_bytes)?,
        mode: if request.allow_shrink { ResizeMode::Shrink } else { ResizeMode::RefuseLarger },
        expected_id: optional("expected_id", &request.expected_id)?,
    };
    Ok((job, AllowBound(request.allow_bound)))
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    (job, allow_bound): (Resize, AllowBound),
) -> Result<v1::ResizeImageResponse> {
    let name = job.image.clone();
    let resized = images.run(allow_bound.apply_to(call), job).await?;
    let previous_size_bytes = replies::int64(resized.previous_size);
    Ok(v1::ResizeImageResponse { image: Some(replies::image(&name, resized.info)), previous_size_bytes })
}
