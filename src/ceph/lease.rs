//! Leases: exclusive locks on RADOS objects that end by themselves.
//!
//! They are of the OSD's ephemeral type, whose object goes with the lock. `rados_lock_exclusive` cannot
//! take that type and would leave an object behind for each image, so the requests are encoded here.
//!
//! A lease belongs to a client and a `holder`, which tells apart the jobs that share that client.

use std::ffi::CStr;
use std::time::Duration;

use jiff::Timestamp;

use super::ffi::{Errno, Result};
use super::methods::write_method;
use super::wire::{Reader, number, sized, structure};
use super::{IoCtx, sys};

const CLASS: &CStr = c"lock";
const NAME: &str = "rbd-sidecar";
const EXCLUSIVE_EPHEMERAL: &[u8] = &[3];
const MAY_RENEW: u8 = 1;
const MUST_RENEW: u8 = 2;

#[derive(Clone, Copy)]
pub enum LeaseMode {
    /// EBUSY: someone else holds the lease.
    TakeOrRenew,
    /// Likewise, and even in a full pool.
    Force,
    /// ENOENT: the lease has lapsed.
    RenewOnly,
}

impl IoCtx<'_> {
    pub fn lease(&self, object: &str, holder: &str, duration: Duration, mode: LeaseMode) -> Result<()> {
        let seconds = number(duration.as_secs());
        let nanoseconds = number(duration.subsec_nanos().into());
        let tag = sized("");
        let description = sized("");
        let (lock_flags, operation_flags) = match mode {
            LeaseMode::TakeOrRenew => (MAY_RENEW, 0),
            LeaseMode::Force => (MAY_RENEW, sys::LIBRADOS_OPERATION_FULL_FORCE),
            LeaseMode::RenewOnly => (MUST_RENEW, 0),
        };
        let request = structure(&[
            &sized(NAME),
            EXCLUSIVE_EPHEMERAL,
            &sized(holder),
            &tag,
            &description,
            &seconds,
            &nanoseconds,
            &[lock_flags],
        ]);
        write_method(CLASS, c"lock", &request)?.apply(self, object, operation_flags)
    }

    /// When the lease ends, by the clock of the OSD that granted it. ENOENT: nobody holds it.
    pub fn lease_expiry(&self, object: &str) -> Result<Timestamp> {
        let reply = self.read_method(object, CLASS, c"get_info", &structure(&[&sized(NAME)]));
        let expiries = Reader(&reply.map_err(lapsed_as_missing)?).structure()?.list(|holder| {
            let _name = holder.structure()?;
            let mut lease = holder.structure()?;
            Timestamp::new(lease.u32()?.into(), lease.u32()?.cast_signed()).map_err(|_| Errno::INVALID)
        })?;
        expiries.first().copied().ok_or(Errno::NOT_FOUND)
    }

    /// A read, and so cheaper than a renewal. EBUSY or ENOENT: we do not hold the lease.
    pub fn check_lease(&self, object: &str, holder: &str) -> Result<()> {
        let request = structure(&[&sized(NAME), EXCLUSIVE_EPHEMERAL, &sized(holder), &sized("")]);
        self.read_method(object, CLASS, c"assert_locked", &request).map(drop).map_err(lapsed_as_missing)
    }

    /// If the request is lost, the lease ends by itself, but its empty object stays until the next one is taken.
    pub fn release_lease(&self, object: &str, holder: &str, waits: bool) -> Result<()> {
        let unlock = write_method(CLASS, c"unlock", &structure(&[&sized(NAME), &sized(holder)]))?;
        if waits { unlock.apply(self, object, 0) } else { unlock.send(self, object) }
    }
}

/// The class tries to remove the object of a lease that it finds lapsed, which a read may not do.
fn lapsed_as_missing(errno: Errno) -> Errno {
    if errno == Errno(libc::EIO) { Errno::NOT_FOUND } else { errno }
}
