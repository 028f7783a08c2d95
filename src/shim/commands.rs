use std::time::Duration;

use super::arguments::{Arguments, ClusterOptions, Command, ImageSpec};
use super::error::{EEXIST, EINVAL, ENOTCONN, ShimError};
use super::sidecar::{TIMEOUT, connect};
use super::target::Targets;
use super::{cluster, layout, output};
use crate::ceph_files::Configuration;
use crate::client::{self, with_timeout};
use crate::model::Error;
use crate::v1;

/// A large image takes long to remove. A sidecar that goes silent is noticed much sooner.
const REMOVE_TIMEOUT: Duration = Duration::from_secs(3600);

/// Returns what to print. The sidecar lets every call be repeated, but `rbd` fails on a repeat, and
/// scripts rely on that.
pub async fn run(arguments: Arguments) -> Result<String, ShimError> {
    let ClusterOptions { id, conf, cluster_name, .. } = &arguments.cluster;
    let user = id.as_deref().unwrap_or("admin").parse()?;
    let configuration = Configuration::find(user, conf.as_deref(), cluster_name.as_deref())?;
    let cluster = cluster::choose(&arguments.cluster, &configuration)?;
    let targets = Targets { options: &arguments.pool, conf: &configuration.conf, cluster: cluster.clone() };
    let reference =
        async |image: &ImageSpec| targets.image(image).await.map(|image| Some(v1::ImageRef::from(&image)));
    match &arguments.command {
        Command::Create { image, size, layout } => {
            let request = v1::CreateImageRequest {
                image: reference(image).await?,
                size_bytes: size.bytes()?,
                cluster,
                ..layout::request(layout, &arguments.defaults, &configuration.conf)?
            };
            let created =
                connect().await?.create_image(with_timeout(request, TIMEOUT)).await?.into_inner().created;
            if created {
                Ok(String::new())
            } else {
                Err(ShimError::errno(EEXIST, "create error: the image already exists"))
            }
        }
        Command::Info { image, format } | Command::Status { image, format } => {
            let request = v1::GetImageRequest { image: reference(image).await?, cluster, pool_id: None };
            let image = connect().await?.get_image(with_timeout(request, TIMEOUT)).await?.into_inner().image;
            let image =
                image.ok_or_else(|| ShimError::new(ENOTCONN, "rbd-sidecar answered with no image"))?;
            let describe =
                if matches!(arguments.command, Command::Info { .. }) { output::info } else { output::status };
            Ok(describe(&image, format))
        }
        Command::Resize { image, size, allow_shrink } => {
            let image = reference(image).await?;
            let size_bytes = size.bytes()?;
            let allow_shrink = *allow_shrink;
            let request =
                v1::ResizeImageRequest { image, size_bytes, cluster, allow_shrink, ..Default::default() };
            let reply = connect().await?.resize_image(with_timeout(request, TIMEOUT)).await?.into_inner();
            if reply.image.is_some_and(|image| image.size_bytes == reply.previous_size_bytes) {
                return Err(ShimError::new(EINVAL, "new size is equal to original size"));
            }
            Ok(String::new())
        }
        Command::Rm { image, .. } => {
            configuration.conf.get("rbd_move_to_trash_on_remove", refuse_own_trash)?;
            let request =
                v1::DeleteImageRequest { image: reference(image).await?, cluster, ..Default::default() };
            connect().await?.delete_image(with_timeout(request, REMOVE_TIMEOUT)).await?;
            Ok(String::new())
        }
        Command::Ls { spec, format } => {
            let pool = targets.listed_pool(spec.as_deref()).await?;
            let (pool, namespace) = (pool.name.to_string(), pool.namespace_str().to_owned());
            let request = v1::ListImagesRequest { pool, namespace, cluster, ..Default::default() };
            Ok(output::names(
                &client::list_all(&mut connect().await?, request, TIMEOUT).await?.images,
                format,
            ))
        }
    }
}

/// `rbd` would keep the image for good, and the sidecar may remove it at once.
fn refuse_own_trash(setting: &str) -> Result<(), Error> {
    if ["false", "0"].contains(&setting.to_lowercase().as_str()) {
        return Ok(());
    }
    Err(Error::invalid("rbd-shim cannot honour this; remove it, and give the sidecar a --trash-period"))
}
