//! Checks requests and turns them into jobs. Every error names its field.

use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::MAX_PAGE_SIZE;
use crate::images::{Create, Delete, Inspect, Page, Resize, ResizeMode, Restore, Target};
use crate::model::{Credentials, Error, Features, ImageRef, ObjectSize, Pool, Result, Size};
use crate::v1;

const DEFAULT_PAGE_SIZE: usize = 1000;
const MAX_TRASH_PERIOD: Duration = Duration::from_secs(3650 * 24 * 3600);

pub fn target(cluster: Option<&v1::Cluster>) -> Result<Target> {
    let credentials = cluster.map(|cluster| {
        Ok(Credentials {
            monitors: required("cluster.monitors", &cluster.monitors.join(","))?,
            user: required("cluster.user", &cluster.user)?,
            key: required("cluster.key", &cluster.key)?,
        })
    });
    Ok(Target { credentials: credentials.transpose()?, fsid: None })
}

pub fn create(request: &v1::CreateImageRequest) -> Result<Create> {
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
    })
}

pub fn get(request: &v1::GetImageRequest) -> Result<Inspect> {
    image(request.image.as_ref()).map(Inspect)
}

pub fn resize(request: &v1::ResizeImageRequest) -> Result<Resize> {
    Ok(Resize {
        image: image(request.image.as_ref())?,
        size: size(request.size_bytes)?,
        mode: if request.allow_shrink { ResizeMode::Shrink } else { ResizeMode::RefuseLarger },
        expected_id: optional("expected_id", &request.expected_id)?,
    })
}

pub fn delete(request: &v1::DeleteImageRequest) -> Result<Delete> {
    let trash_period = request.trash_period.map(|period| {
        let period = Duration::try_from(period).ok().filter(|&period| period <= MAX_TRASH_PERIOD);
        period.ok_or_else(|| {
            Error::invalid("the period must be from zero to 3650 days").in_field("trash_period")
        })
    });
    Ok(Delete {
        image: image(request.image.as_ref())?,
        expected_id: optional("expected_id", &request.expected_id)?,
        allow_missing: request.allow_missing,
        trash_period: trash_period.transpose()?,
    })
}

pub fn restore(request: &v1::RestoreImageRequest) -> Result<Restore> {
    Ok(Restore { image: image(request.image.as_ref())?, id: optional("id", &request.id)? })
}

pub fn page(request: &v1::ListImagesRequest) -> Result<Page> {
    let size = match usize::try_from(request.page_size) {
        Ok(0) => DEFAULT_PAGE_SIZE,
        Ok(size) => size.min(MAX_PAGE_SIZE),
        Err(_) => return Err(Error::invalid("it must not be negative").in_field("page_size")),
    };
    let after = (!request.page_token.is_empty()).then(|| {
        let position = BASE64_URL_SAFE_NO_PAD
            .decode(&request.page_token)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        position.ok_or_else(|| {
            Error::invalid("it is not a next_page_token of this service").in_field("page_token")
        })
    });
    let pool = Pool {
        name: required("pool", &request.pool)?,
        namespace: optional("namespace", &request.namespace)?,
    };
    Ok(Page { pool, after: after.transpose()?, size })
}

pub fn page_token(next: Option<(String, String)>) -> String {
    next.map(|position| BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(position).to_string()))
        .unwrap_or_default()
}

fn image(image: Option<&v1::ImageRef>) -> Result<ImageRef> {
    let image = image.ok_or_else(|| Error::invalid("it is required").in_field("image"))?;
    let pool = Pool {
        name: required("image.pool", &image.pool)?,
        namespace: optional("image.namespace", &image.namespace)?,
    };
    Ok(ImageRef { pool, name: required("image.name", &image.name)? })
}

fn size(bytes: i64) -> Result<Size> {
    Size::at_least(bytes).map_err(|error| error.in_field("size_bytes"))
}

fn required<T: FromStr<Err = Error>>(field: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error: Error| error.in_field(field))
}

fn optional<T: FromStr<Err = Error>>(field: &str, text: &str) -> Result<Option<T>> {
    (!text.is_empty()).then(|| required(field, text)).transpose()
}
