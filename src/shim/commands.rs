use std::time::Duration;

use super::arguments::{Arguments, Command, ImageSpec, LayoutOptions};
use super::failure::{EDOM, EEXIST, EINVAL, ENOTCONN, Failure};
use super::{cluster, output};
use crate::client::{self, Client, DEFAULT_ENDPOINT, with_timeout};
use crate::model::ObjectSize;
use crate::v1;

const TIMEOUT: Duration = Duration::from_secs(60);
/// A large image takes long to remove. A sidecar that goes silent is noticed much sooner.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(3600);
const RBD_DEFAULT_FEATURES: &str = "layering,exclusive-lock,object-map,fast-diff,deep-flatten";

/// Returns what to print. The sidecar lets every call be repeated, but `rbd` fails on a repeat, and
/// scripts rely on that.
pub async fn run(mut arguments: Arguments) -> Result<String, Failure> {
    let conf = cluster::Conf::read(&arguments.cluster)?;
    let cluster = cluster::choose(&arguments.cluster, &conf)?;
    arguments.pool = arguments.pool.or(conf.get("rbd_default_pool").map(String::from));
    let reference = |image: &ImageSpec| arguments.image(image).map(|image| Some(v1::ImageRef::from(&image)));
    match &arguments.command {
        Command::Create { image, size, layout } => {
            let request = v1::CreateImageRequest {
                image: reference(image)?,
                size_bytes: size.bytes()?,
                cluster,
                ..create_options(layout)?
            };
            let created =
                connect().await?.create_image(with_timeout(request, TIMEOUT)).await?.into_inner().created;
            if created {
                Ok(String::new())
            } else {
                Err(Failure::errno(EEXIST, "create error: the image already exists"))
            }
        }
        Command::Info { image, format } | Command::Status { image, format } => {
            let request = v1::GetImageRequest { image: reference(image)?, cluster };
            let image = connect().await?.get_image(with_timeout(request, TIMEOUT)).await?.into_inner().image;
            let image = image.ok_or_else(|| Failure::new(ENOTCONN, "rbd-sidecar answered with no image"))?;
            let describe =
                if matches!(arguments.command, Command::Info { .. }) { output::info } else { output::status };
            Ok(describe(&image, format))
        }
        Command::Resize { image, size, allow_shrink } => {
            let (image, size_bytes, allow_shrink) = (reference(image)?, size.bytes()?, *allow_shrink);
            let request =
                v1::ResizeImageRequest { image, size_bytes, cluster, allow_shrink, ..Default::default() };
            let reply = connect().await?.resize_image(with_timeout(request, TIMEOUT)).await?.into_inner();
            if reply.image.is_some_and(|image| image.size_bytes == reply.previous_size_bytes) {
                return Err(Failure::new(EINVAL, "new size is equal to original size"));
            }
            Ok(String::new())
        }
        Command::Rm { image, .. } => {
            let request = v1::DeleteImageRequest { image: reference(image)?, cluster, ..Default::default() };
            connect().await?.delete_image(with_timeout(request, REMOVE_TIMEOUT)).await?;
            Ok(String::new())
        }
        Command::Ls { spec, format } => {
            let pool = arguments.pool(spec.as_deref())?;
            let (pool, namespace) = (pool.name.to_string(), pool.namespace_str().to_owned());
            let request = v1::ListImagesRequest { pool, namespace, cluster, ..Default::default() };
            Ok(output::names(
                &client::list_all(&mut connect().await?, request, TIMEOUT).await?.images,
                format,
            ))
        }
    }
}

fn create_options(layout: &LayoutOptions) -> Result<v1::CreateImageRequest, Failure> {
    if let Some(format) = layout.image_format.filter(|&format| format != 2) {
        return Err(Failure::new(
            EINVAL,
            format!("--image-format {format} is not supported by rbd-shim; use 2"),
        ));
    }
    let object_size = layout.object_size.or(layout.order.map(|order| 1_u64.checked_shl(order).unwrap_or(0)));
    let object_size = object_size
        .map_or(Ok(ObjectSize::DEFAULT), ObjectSize::new)
        .map_err(|error| Failure::new(EDOM, error))?;
    let names = if layout.image_feature.is_empty() {
        vec![RBD_DEFAULT_FEATURES.into()]
    } else {
        layout.image_feature.clone()
    };
    Ok(v1::CreateImageRequest {
        features: Some(v1::Features { names }),
        object_size_bytes: object_size.bytes().cast_signed(),
        data_pool: layout.data_pool.clone().unwrap_or_default(),
        ..Default::default()
    })
}

async fn connect() -> Result<Client, Failure> {
    let endpoint = std::env::var("RBD_SIDECAR_ENDPOINT").unwrap_or_else(|_| DEFAULT_ENDPOINT.into());
    let advice = |error| {
        Failure::new(ENOTCONN, format!("{error}; check that the sidecar runs, and RBD_SIDECAR_ENDPOINT"))
    };
    client::connect(&endpoint, None).await.map_err(advice)
}
