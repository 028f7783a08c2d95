//! The layout of a new image, as far as the command line and ceph.conf give it. The sidecar adds what the
//! pool and the monitors say.

use super::arguments::{DefaultOptions, LayoutOptions};
use super::error::{EDOM, EINVAL, ShimError};
use crate::model::{CephConf, Error, ImageDefaults, ObjectSize};
use crate::v1;

/// Options that the API has no field for, each with the value that it implies.
const FIXED: [(&str, &str); 3] =
    [("rbd_default_format", "2"), ("rbd_default_stripe_unit", "0"), ("rbd_default_stripe_count", "0")];

/// A request that lacks only the image, its size and its cluster.
pub fn request(
    options: &LayoutOptions,
    given_defaults: &DefaultOptions,
    conf: &CephConf,
) -> Result<v1::CreateImageRequest, ShimError> {
    if let Some(format) = options.image_format.filter(|&format| format != 2) {
        return Err(ShimError::new(
            EINVAL,
            format!("--image-format {format} is not supported by rbd-shim; use 2"),
        ));
    }
    for (option, implied) in FIXED.into_iter().skip(options.image_format.is_some().into()) {
        let refusal = || Error::invalid(format!("rbd-shim can honour only {implied} here"));
        conf.get(option, |value| if value == implied { Ok(()) } else { Err(refusal()) })?;
    }
    let object_size = options.object_size.map(ObjectSize::new).or(options.order.map(ObjectSize::of_order));
    let object_size = object_size.transpose().map_err(|error| ShimError::new(EDOM, error))?;
    let names = options.image_feature.clone();
    Ok(v1::CreateImageRequest {
        features: (!names.is_empty()).then_some(v1::Features { names }),
        object_size_bytes: bytes(object_size),
        data_pool: options.data_pool.clone().unwrap_or_default(),
        defaults: Some(defaults(given_defaults, conf)?),
        ..Default::default()
    })
}

fn defaults(given: &DefaultOptions, conf: &CephConf) -> Result<v1::ImageDefaults, Error> {
    let mut defaults = ImageDefaults::default();
    let given = [&given.rbd_default_features, &given.rbd_default_order, &given.rbd_default_data_pool];
    for (option, given) in ImageDefaults::OPTIONS.into_iter().zip(given) {
        given
            .iter()
            .try_for_each(|value| defaults.offer(option, value).map_err(|error| error.about(option)))?;
        conf.get_even_if_empty(option, |value| defaults.offer(option, value))?;
    }
    Ok(v1::ImageDefaults {
        features: defaults.features.map(|features| v1::Features { names: features.names() }),
        object_size_bytes: bytes(defaults.object_size),
        data_pool: defaults.data_pool.map(|pool| pool.map(|pool| pool.to_string()).unwrap_or_default()),
    })
}

fn bytes(object_size: Option<ObjectSize>) -> i64 {
    object_size.map_or(0, |size| size.bytes().cast_signed())
}
