//! Exclusive locks on RADOS objects that end by themselves.
//!
//! They are of the OSD's ephemeral type, whose object goes with the lock. `rados_lock_exclusive` cannot
//! take that type and would leave an object behind for each image, so the requests are encoded here.

use std::ffi::CStr;
use std::ptr;
use std::time::Duration;

use super::ffi::{Result, c_string, check};
use super::objects::WriteOp;
use super::{IoCtx, sys};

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
        call(c"lock", &request)?.apply(self, object, 0)
    }

    /// A read, and so cheaper than a renewal. EBUSY or ENOENT: we do not hold the lock.
    pub fn check_lock(&self, object: &str) -> Result<()> {
        let (object, tag) = (c_string(object)?, sized(""));
        let request = encode(&[&sized(NAME), EXCLUSIVE_EPHEMERAL, &sized(COOKIE), &tag]);
        let (method, input) = (c"assert_locked".as_ptr(), request.as_ptr().cast());
        // SAFETY: the ioctx is live, the names are C strings, the length is the request's, and the
        // method has no output.
        check(unsafe {
            sys::rados_exec(
                self.raw,
                object.as_ptr(),
                CLASS.as_ptr(),
                method,
                input,
                request.len(),
                ptr::null_mut(),
                0,
            )
        })
        .map(drop)
    }

    /// Does not wait: if the request is lost, the lock ends by itself.
    pub fn unlock(&self, object: &str) -> Result<()> {
        call(c"unlock", &encode(&[&sized(NAME), &sized(COOKIE)]))?.send(self, object)
    }
}

fn call(method: &CStr, request: &[u8]) -> Result<WriteOp> {
    let op = WriteOp::new()?;
    // SAFETY: the op is live and copies the request, and a null result pointer is allowed.
    unsafe {
        sys::rados_write_op_exec(
            op.0,
            CLASS.as_ptr(),
            method.as_ptr(),
            request.as_ptr().cast(),
            request.len(),
            ptr::null_mut(),
        )
    };
    Ok(op)
}

/// A structure in Ceph's wire encoding: its version, the oldest that can read it, and its fields.
fn encode(fields: &[&[u8]]) -> Vec<u8> {
    [&[1, 1][..], &sized(fields.concat())].concat()
}

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&number(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

fn number(value: u64) -> [u8; 4] {
    u32::try_from(value).unwrap_or(u32::MAX).to_le_bytes()
}
