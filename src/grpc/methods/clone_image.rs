use std::sync::Arc;

use crate::grpc::replies::int64;
use crate::grpc::requests::{image, optional, snapshot};
use crate::images::{Call, CloneImage, Cloned, Images};
use crate::model::Result;
use crate::v1;

/// Also says whether to flatten.
pub fn check(request: &v1::CloneImageRequest) -> Result<(CloneImage, bool)> {
    let job = CloneImage {
        parent: snapshot(request.snapshot.as_ref(), &request.expected_id, request.expected_snapshot_id)?,
        image: image(request.image.as_ref())?,
        data_pool: optional("data_pool", &request.data_pool)?,
    };
    Ok((job, request.flatten))
}

pub async fn answer(
    images: &Arc<Images>,
    call: Call,
    (job, flatten): (CloneImage, bool),
) -> Result<v1::CloneImageResponse> {
    let Cloned { id, size, is_new, has_parent } =
        if flatten { images.clone_and_flatten(call, job).await? } else { images.run(call, job).await? };
    Ok(v1::CloneImageResponse { id, size_bytes: int64(size), created: is_new, flattened: !has_parent })
}
