use std::time::Duration;

use crate::model::{Error, PoolName, Reason, Result, Size};

pub const USUAL_TRASH_PERIOD: Duration = Duration::from_secs(7 * 24 * 3600);

/// What the operator allows.
#[derive(Debug, Clone)]
pub struct Policy {
    pub read_only: bool,
    /// Empty allows every pool.
    pub allowed_pools: Vec<PoolName>,
    pub max_image_size: Size,
    pub allow_lock_break: bool,
    /// Zero removes images at once.
    pub trash_period: Duration,
}

impl Policy {
    pub fn check_writable(&self) -> Result<()> {
        if self.read_only {
            return Err(Error::new(
                Reason::ReadOnly,
                "this server runs with --read-only and changes nothing",
            ));
        }
        Ok(())
    }

    pub fn check_pool(&self, pool: &str) -> Result<()> {
        if self.allowed_pools.is_empty() || self.allowed_pools.iter().any(|allowed| allowed.as_str() == pool)
        {
            return Ok(());
        }
        Err(Error::new(
            Reason::PoolNotAllowed,
            format!("pool {pool:?} is not among this server's --allow-pool"),
        ))
    }

    pub fn check_size(&self, size: Size) -> Result<()> {
        if size <= self.max_image_size {
            return Ok(());
        }
        let message = format!(
            "the size {size} is above the limit of {}; correct it, or raise --max-image-size",
            self.max_image_size
        );
        Err(Error::new(Reason::SizeAboveLimit, message)
            .with("field", "size_bytes")
            .with("max_size_bytes", self.max_image_size.bytes()))
    }
}
