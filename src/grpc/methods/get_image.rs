use std::sync::Arc;

use crate::grpc::{replies, requests};
use crate::images::{Call, Images, Inspect};
use crate::model::{ImageRef, Result};
use crate::v1;

pub fn check(request: &v1::GetImageRequest) -> Result<ImageRef> {
    requests::image(request.image.as_ref())
}

pub async fn answer(images: &Arc<Images>, call: Call, image: ImageRef) -> Result<v1::GetImageResponse> {
    let info = images.run(call, Inspect(image.clone())).await?;
    Ok(v1::GetImageResponse { image: Some(replies::image(&image, info)) })
}
