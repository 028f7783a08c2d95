//! The pool, namespace and image that a command line means to `rbd`.

use super::arguments::{Command, ImageSpec, PoolOptions, SCOPE};
use super::failure::{EINVAL, Failure};
use crate::model::{CephConf, Error, ImageRef, Pool, PoolName};

/// The pool of a command line that names none.
pub enum DefaultPool {
    Known(PoolName),
    /// The monitors may store an `rbd_default_pool` too, which the shim cannot see. So `rbd` is only a
    /// guess, and no basis for a change that cannot be undone.
    Unknown,
}

impl DefaultPool {
    pub fn of(command: &Command, conf: &CephConf) -> Result<Self, Error> {
        Ok(match (conf.get("rbd_default_pool", str::parse)?, command) {
            (Some(pool), _) => Self::Known(pool),
            (None, Command::Rm { .. } | Command::Resize { .. }) => Self::Unknown,
            (None, _) => Self::Known("rbd".parse()?),
        })
    }
}

pub struct Targets<'a> {
    pub options: &'a PoolOptions,
    pub default_pool: DefaultPool,
}

impl Targets<'_> {
    /// What the image's name says of its pool and namespace wins over the options.
    pub fn image(&self, image: &ImageSpec) -> Result<ImageRef, Failure> {
        let refuse = |message: &str| Err(Failure::new(EINVAL, message));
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
            None => (self.pool_of_options()?, spec),
        };
        Ok(ImageRef { pool, name: name.parse()? })
    }

    /// For `ls` it is the other way round: `--pool` wins over the argument.
    pub fn listed_pool(&self, spec: Option<&str>) -> Result<Pool, Failure> {
        match spec.filter(|spec| !spec.is_empty() && self.options.pool.is_none()) {
            Some(spec) => self.pool_in(spec),
            None => self.pool_of_options(),
        }
    }

    /// `POOL`, or `POOL/NAMESPACE`, whose namespace may be the empty one.
    fn pool_in(&self, spec: &str) -> Result<Pool, Failure> {
        if spec.contains('/') { Ok(spec.parse()?) } else { self.with_namespace_option(spec.parse()?) }
    }

    fn pool_of_options(&self) -> Result<Pool, Failure> {
        let name = match (given(&self.options.pool), &self.default_pool) {
            (Some(name), _) => name.parse()?,
            (None, DefaultPool::Known(name)) => name.clone(),
            (None, DefaultPool::Unknown) => {
                let message = "name the pool, or set rbd_default_pool in ceph.conf: the monitors may \
                               store another default than `rbd`, which rbd-shim cannot see";
                return Err(Failure::new(EINVAL, message));
            }
        };
        self.with_namespace_option(name)
    }

    fn with_namespace_option(&self, name: PoolName) -> Result<Pool, Failure> {
        Ok(Pool { name, namespace: given(&self.options.namespace).map(str::parse).transpose()? })
    }
}

/// To `rbd`, an empty value is none.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|value| !value.is_empty())
}
