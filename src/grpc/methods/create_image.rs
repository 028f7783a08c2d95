use std::sync::Arc;

use crate::grpc::replies;
use crate::grpc::requests::{image, optional, size};
use crate::images::{Call, Create, Images};
use crate::model::{Features, ObjectSize, Result};
use crate::v1;

pub fn check(request: &v1::CreateImageRequest) -> Result<Create> {
    Ok(Create {
        image: image(request.image.as_ref())?,
        size: size(request.size_bytes)?,
        features: match &request.features {
            Some(features) => {
                Features::from_names(&features.names).map_err(|error| error.in_field("features"))?
            }
            None => Features::LAYERING,
        },
        object_size: match request.object_size_bytes {
            0 => ObjectSize::DEFAULT,
            bytes => ObjectSize::new(bytes).map_err(|error| error.in_field("object_size_bytes"))?,
        },
        data_pool: optional("data_pool", &request.data_pool)?,
        replace_incomplete: false,
        return_id: request.return_id,
    })
}

pub async fn answer(images: &Arc<Images>, call: Call, job: Create) -> Result<v1::CreateImageResponse> {
    let name = job.image.clone();
    let created = images.run(call, job).await?;
    Ok(v1::CreateImageResponse { image: Some(replies::image(&name, created.info)), created: created.is_new })
}
