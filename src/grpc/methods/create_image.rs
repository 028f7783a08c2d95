use std::sync::Arc;

use crate::grpc::replies;
use crate::grpc::requests::{image, optional, size};
use crate::images::{Call, Create, Images};
use crate::model::{Features, ImageDefaults, ObjectSize, Result};
use crate::v1;

pub fn check(request: &v1::CreateImageRequest) -> Result<Create> {
    Ok(Create {
        image: image(request.image.as_ref())?,
        size: size(request.size_bytes)?,
        features: features("features", request.features.as_ref())?,
        object_size: object_size("object_size_bytes", request.object_size_bytes)?,
        data_pool: optional("data_pool", &request.data_pool)?,
        defaults: request.defaults.as_ref().map(defaults).transpose()?,
        replace_incomplete: false,
        return_id: request.return_id,
    })
}

fn defaults(given: &v1::ImageDefaults) -> Result<ImageDefaults> {
    Ok(ImageDefaults {
        features: features("defaults.features", given.features.as_ref())?,
        object_size: object_size("defaults.object_size_bytes", given.object_size_bytes)?,
        data_pool: given.data_pool.as_ref().map(|pool| optional("defaults.data_pool", pool)).transpose()?,
    })
}

fn features(field: &str, given: Option<&v1::Features>) -> Result<Option<Features>> {
    given.map(|given| Features::from_names(&given.names).map_err(|error| error.in_field(field))).transpose()
}

fn object_size(field: &str, bytes: i64) -> Result<Option<ObjectSize>> {
    (bytes != 0).then(|| ObjectSize::new(bytes).map_err(|error| error.in_field(field))).transpose()
}

pub async fn answer(images: &Arc<Images>, call: Call, job: Create) -> Result<v1::CreateImageResponse> {
    let name = job.image.clone();
    let created = images.run(call, job).await?;
    Ok(v1::CreateImageResponse { image: Some(replies::image(&name, created.info)), created: created.is_new })
}
