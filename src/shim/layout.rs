//! The layout of a new image: from the command line, else from ceph.conf, else as librbd has it.

use super::arguments::LayoutOptions;
use super::error::{EDOM, EINVAL, ShimError};
use crate::model::{CephConf, Error, Features, ObjectSize};
use crate::v1;

const DEFAULT_FEATURES: &str = "layering,exclusive-lock,object-map,fast-diff,deep-flatten";

/// A request that lacks only the image, its size and its cluster.
pub fn request(options: &LayoutOptions, conf: &CephConf) -> Result<v1::CreateImageRequest, ShimError> {
    if let Some(format) = options.image_format.filter(|&format| format != 2) {
        return Err(ShimError::new(
            EINVAL,
            format!("--image-format {format} is not supported by rbd-shim; use 2"),
        ));
    }
    let names = if options.image_feature.is_empty() {
        conf.get("rbd_default_features", feature_names)?.unwrap_or_else(|| vec![DEFAULT_FEATURES.into()])
    } else {
        options.image_feature.clone()
    };
    let object_size = match options.object_size.or(options.order.map(bytes_of_order)) {
        Some(bytes) => ObjectSize::new(bytes).map_err(|error| ShimError::new(EDOM, error))?,
        None => conf.get("rbd_default_order", object_size)?.unwrap_or(ObjectSize::DEFAULT),
    };
    let data_pool = match &options.data_pool {
        Some(pool) => pool.clone(),
        None => conf.get("rbd_default_data_pool", |pool| Ok(pool.to_owned()))?.unwrap_or_default(),
    };
    Ok(v1::CreateImageRequest {
        features: Some(v1::Features { names }),
        object_size_bytes: object_size.bytes().cast_signed(),
        data_pool,
        ..Default::default()
    })
}

/// Ceph takes a sum of bits, or names. It sets `striping` and `data-pool` by itself, where they apply.
fn feature_names(setting: &str) -> Result<Vec<String>, Error> {
    if let Ok(bits) = setting.parse() {
        return Ok(Features(bits).chosen().names());
    }
    let names = setting.split(',').map(str::trim).filter(|name| !["striping", "data-pool"].contains(name));
    Features::from_names(names).map(Features::names)
}

fn object_size(order: &str) -> Result<ObjectSize, Error> {
    let order = order.parse().map_err(|_| Error::invalid("an order is a number from 12 to 25"))?;
    ObjectSize::new(bytes_of_order(order))
}

fn bytes_of_order(order: u32) -> u64 {
    1_u64.checked_shl(order).unwrap_or(0)
}
