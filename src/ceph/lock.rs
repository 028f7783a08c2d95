//! Exclusive locks on RADOS objects that end by themselves.
//!
//! They are of the OSD's ephemeral type, whose object goes with the lock. `rados_lock_exclusive` cannot
//! take that type and would leave an object behind for each image, so the requests are encoded here.

use std::ffi::CStr;
use std::time::Duration;

use super::IoCtx;
use super::ffi::Result;
use super::methods::{encode, number, sized, write_method};

const CLASS: &CStr = c"lock";
const NAME: &str = "rbd-sidecar";
/// Locks belong to a client and a cookie. One cookie lets a client retake a lock that it left behind.
const COOKIE: &str = "lease";
const EXCLUSIVE_EPHEMERAL: &[u8] = &[3];

/// The values are the OSD's flags.
#[derive(Clone, Copy)]
pub enum LockMode {
    /// EBUSY: another client holds the lock.
    TakeOrRenew = 1,
    /// ENOENT: the lock has lapsed.
    RenewOnly = 2,
}

impl IoCtx<'_> {
    pub fn lock(&self, object: &str, duration: Duration, mode: LockMode) -> Result<()> {
        let (seconds, nanoseconds) = (number(duration.as_secs()), number(duration.subsec_nanos().into()));
        let (tag, description) = (sized(""), sized(""));
        let request = encode(&[
            &sized(NAME),
            EXCLUSIVE_EPHEMERAL,
            &sized(COOKIE),
            &tag,
            &description,
            &seconds,
            &nanoseconds,
            &[mode as u8],
        ]);
        write_method(CLASS, c"lock", &request)?.apply(self, object, 0)
    }

    /// A read, and so cheaper than a renewal. EBUSY or ENOENT: we do not hold the lock.
    pub fn check_lock(&self, object: &str) -> Result<()> {
        let request = encode(&[&sized(NAME), EXCLUSIVE_EPHEMERAL, &sized(COOKIE), &sized("")]);
        self.read_method(object, CLASS, c"assert_locked", &request).map(drop)
    }

    /// Does not wait: if the request is lost, the lock ends by itself.
    pub fn unlock(&self, object: &str) -> Result<()> {
        write_method(CLASS, c"unlock", &encode(&[&sized(NAME), &sized(COOKIE)]))?.send(self, object)
    }
}
