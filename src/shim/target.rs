//! The pool, namespace and image that a command line means to `rbd`.

use super::arguments::{ImageSpec, PoolOptions, SCOPE};
use super::error::{EINVAL, ShimError};
use super::sidecar::{TIMEOUT, connect};
use crate::client::with_timeout;
use crate::model::{CephConf, ImageRef, Pool, PoolName};
use crate::v1;

pub struct Targets<'a> {
    pub options: &'a PoolOptions,
    pub conf: &'a CephConf,
    pub cluster: Option<v1::Cluster>,
}

impl Targets<'_> {
    /// What the image's name says of its pool and namespace wins over the options.
    pub async fn image(&self, image: &ImageSpec) -> Result<ImageRef, ShimError> {
        let refuse = |message: &str| Err(ShimError::new(EINVAL, message));
        let spec = match (given(&image.spec), given(&image.image)) {
            (Some(spec), None) | (None, Some(spec)) => spec,
            (Some(_), Some(_)) => return refuse("name the image once: as an argument, or with --image"),
            (None, None) => return refuse("image name was not specified"),
        };
        if spec.contains('@') {
            return refuse(&format!("snapshots are not supported: {SCOPE}"));
        }
        if spec.contains("//") {
            return refuse("the namespace between the slashes is empty");
        }
        let (pool, name) = match spec.rsplit_once('/') {
            Some((pool, name)) => (self.pool_in(pool)?, name),
            None => (self.pool_of_options().await?, spec),
        };
        Ok(ImageRef { pool, name: name.parse()? })
    }

    /// For `ls` it is the other way round: `--pool` wins over the argument.
    pub async fn listed_pool(&self, spec: Option<&str>) -> Result<Pool, ShimError> {
        match spec.filter(|spec| !spec.is_empty() && self.options.pool.is_none()) {
            Some(spec) => self.pool_in(spec),
            None => self.pool_of_options().await,
        }
    }

    /// `POOL`, or `POOL/NAMESPACE`, whose namespace may be the empty one.
    fn pool_in(&self, spec: &str) -> Result<Pool, ShimError> {
        if spec.contains('/') { Ok(spec.parse()?) } else { self.with_namespace_option(spec.parse()?) }
    }

    async fn pool_of_options(&self) -> Result<Pool, ShimError> {
        let name = match given(&self.options.pool) {
            Some(name) => name.parse()?,
            None => self.default_pool().await?,
        };
        self.with_namespace_option(name)
    }

    /// The file wins over what the monitors store, and only the sidecar can ask those.
    async fn default_pool(&self) -> Result<PoolName, ShimError> {
        if let Some(name) = self.conf.get("rbd_default_pool", str::parse)? {
            return Ok(name);
        }
        let request = with_timeout(v1::GetDefaultPoolRequest { cluster: self.cluster.clone() }, TIMEOUT);
        Ok(connect().await?.get_default_pool(request).await?.into_inner().pool.parse()?)
    }

    fn with_namespace_option(&self, name: PoolName) -> Result<Pool, ShimError> {
        Ok(Pool { name, namespace: given(&self.options.namespace).map(str::parse).transpose()? })
    }
}

/// To `rbd`, an empty value is none.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}
