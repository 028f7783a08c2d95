//! Leases: exclusive locks on RADOS objects that end by themselves.
//!
//! They are of the OSD's ephemeral type, whose object goes with the lock. `rados_lock_exclusive` cannot
//! take that type and would leave an object behind for each image, so the requests are encoded here.
//!
//! A lease belongs to a client and a `holder`, which tells apart the jobs that share that client.

use std::ffi::CStr;
use std::time::Duration;

use super::IoCtx;
use super::ffi::{Errno, Result};
use super::methods::write_method;
use super::wire::{number, sized, structure};

const CLASS: &CStr = c"lock";
const NAME: &str = "rbd-sidecar";
const EXCLUSIVE_EPHEMERAL: &[u8] = &[3];

/// The values are the OSD's flags.
#[derive(Clone, Copy)]
pub enum LeaseMode {
    /// EBUSY: someone else holds the lease.
    TakeOrRenew = 1,
    /// ENOENT: the lease has lapsed.
    RenewOnly = 2,
}

impl IoCtx<'_> {
    pub fn lease(&self, object: &str, holder: &str, duration: Duration, mode: LeaseMode) -> Result<()> {
        let (seconds, nanoseconds) = (number(duration.as_secs()), number(duration.subsec_nanos().into()));
        let (tag, description) = (sized(""), sized(""));
        let request = structure(&[
            &sized(NAME),
            EXCLUSIVE_EPHEMERAL,
            &sized(holder),
            &tag,
            &description,
            &seconds,
            &nanoseconds,
            &[mode as u8],
        ]);
        write_method(CLASS, c"lock", &request)?.apply(self, object, 0)
    }

    /// A read, and so cheaper than a renewal. EBUSY or ENOENT: we do not hold the lease.
    pub fn check_lease(&self, object: &str, holder: &str) -> Result<()> {
        let request = structure(&[&sized(NAME), EXCLUSIVE_EPHEMERAL, &sized(holder), &sized("")]);
        match self.read_method(object, CLASS, c"assert_locked", &request) {
            // The class found the lease lapsed and tried to remove its object, which a read may not do.
            Err(Errno(libc::EIO)) => Err(Errno::NOT_FOUND),
            checked => checked.map(drop),
        }
    }

    /// Does not wait: if the request is lost, the lease ends by itself.
    pub fn release_lease(&self, object: &str, holder: &str) -> Result<()> {
        write_method(CLASS, c"unlock", &structure(&[&sized(NAME), &sized(holder)]))?.send(self, object)
    }
}
