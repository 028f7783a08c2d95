use std::sync::Arc;

use crate::grpc::replies;
use crate::grpc::requests::{image, optional};
use crate::images::{Call, Images, Restore};
use crate::model::Result;
use crate::v1;

pub fn check(request: &v1::RestoreImageRequest) -> Result<Restore> {
    Ok(Restore { image: image(request.image.as_ref())?, id: optional("id", &request.id)? })
}

pub async fn answer(images: &Arc<Images>, call: Call, job: Restore) -> Result<v1::RestoreImageResponse> {
    let name = job.image.clone();
    let restored = images.run(call, job).await?;
    Ok(v1::RestoreImageResponse {
        image: Some(replies::image(&name, restored.info)),
        restored: restored.was_in_trash,
    })
}
