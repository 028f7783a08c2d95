//! Plain RADOS objects: locks, attributes and notifications.

use std::ffi::{CStr, c_int};
use std::time::Duration;
use std::{ptr, slice};

use super::ffi::{Errno, Result, c_string, check, optional, text_in};
use super::{IoCtx, sys};

const LOCK_NAME: &CStr = c"rbd-sidecar";
/// Locks belong to a client and a cookie. One cookie lets a client retake a lock that it left behind.
const LOCK_COOKIE: &CStr = c"lease";

/// The values are cls_lock's flags.
#[derive(Clone, Copy)]
pub enum LockMode {
    /// EBUSY: another client holds the lock.
    TakeOrRenew = 1,
    /// ENOENT: the lock has lapsed.
    RenewOnly = 2,
}

impl IoCtx<'_> {
    /// Takes an exclusive lock that ends after `duration`. It is of the ephemeral type, so the OSD
    /// removes the object with the lock; `rados_lock_exclusive` would leave one behind per image.
    pub fn lock(&self, object: &str, duration: Duration, mode: LockMode) -> Result<()> {
        let request = encode_lock_request(duration, mode);
        self.write(object, 0, |op| {
            // SAFETY: the op is live and copies the request, and a null result pointer is allowed.
            unsafe {
                let (class, method) = (c"lock".as_ptr(), c"lock".as_ptr());
                sys::rados_write_op_exec(
                    op,
                    class,
                    method,
                    request.as_ptr().cast(),
                    request.len(),
                    ptr::null_mut(),
                );
            }
        })
    }

    pub fn unlock(&self, object: &str) -> Result<()> {
        let object = c_string(object)?;
        // SAFETY: the ioctx is live and all three are C strings.
        check(unsafe {
            sys::rados_unlock(self.raw, object.as_ptr(), LOCK_NAME.as_ptr(), LOCK_COOKIE.as_ptr())
        })
        .map(drop)
    }

    pub fn attribute(&self, object: &str, name: &CStr) -> Result<Option<String>> {
        let (object, mut value) = (c_string(object)?, [0_u8; 1024]);
        // SAFETY: the ioctx is live, the names are C strings and the length is the buffer's.
        let code = unsafe {
            sys::rados_getxattr(
                self.raw,
                object.as_ptr(),
                name.as_ptr(),
                value.as_mut_ptr().cast(),
                value.len(),
            )
        };
        match check(code) {
            Err(Errno::NOT_FOUND | Errno::NO_DATA) => Ok(None),
            result => result.map(|_| Some(text_in(&value))),
        }
    }

    pub fn has_object(&self, object: &str) -> Result<bool> {
        let object = c_string(object)?;
        // SAFETY: the ioctx is live, `object` is a C string, and both outputs may be null.
        let code = unsafe { sys::rados_stat(self.raw, object.as_ptr(), ptr::null_mut(), ptr::null_mut()) };
        Ok(optional(check(code))?.is_some())
    }

    /// Sets or removes an attribute, and never creates the object.
    pub fn set_attribute(&self, object: &str, name: &CStr, value: Option<&str>) -> Result<()> {
        self.write(object, 0, |op| {
            // SAFETY: the op is live and copies the name and the value.
            unsafe {
                sys::rados_write_op_assert_exists(op);
                match value {
                    Some(value) => {
                        sys::rados_write_op_setxattr(op, name.as_ptr(), value.as_ptr().cast(), value.len())
                    }
                    None => sys::rados_write_op_rmxattr(op, name.as_ptr()),
                }
            }
        })
    }

    /// Creates an empty object unless it exists, even in a full pool.
    pub fn force_create(&self, object: &str) -> Result<()> {
        // SAFETY: the op is live, and librados ignores the category.
        self.write(object, sys::LIBRADOS_OPERATION_FULL_FORCE, |op| unsafe {
            sys::rados_write_op_create(op, 0, ptr::null())
        })
    }

    /// Sends the object's watchers an empty notification, and returns the client ids of those that
    /// answered in time. On an image's header it means "read me again" to librbd and the kernel alike.
    pub fn ping_watchers(&self, object: &str, timeout: Duration) -> Result<Vec<u64>> {
        let (object, mut reply, mut length) = (c_string(object)?, ptr::null_mut(), 0);
        let timeout = u64::try_from(timeout.as_millis()).map_err(|_| Errno::INVALID)?;
        // SAFETY: the ioctx is live, the payload is empty, and both outputs are valid for writes.
        let code = unsafe {
            sys::rados_notify2(self.raw, object.as_ptr(), ptr::null(), 0, timeout, &mut reply, &mut length)
        };
        if reply.is_null() {
            return check(code).map(|_| Vec::new());
        }
        // A reply comes with ETIMEDOUT too, when only some watchers answered.
        // SAFETY: librados allocated `length` bytes at `reply`, which are freed once, after the read.
        unsafe {
            let clients = decode_acknowledgements(slice::from_raw_parts(reply.cast(), length));
            sys::rados_buffer_free(reply);
            clients.ok_or(Errno(libc::EBADMSG))
        }
    }

    fn write(&self, object: &str, flags: c_int, prepare: impl FnOnce(sys::rados_write_op_t)) -> Result<()> {
        let object = c_string(object)?;
        // SAFETY: takes no arguments.
        let op = unsafe { sys::rados_create_write_op() };
        if op.is_null() {
            return Err(Errno(libc::ENOMEM));
        }
        prepare(op);
        // SAFETY: the op and the ioctx are live, a null time means now, and the op is freed once.
        unsafe {
            let code = sys::rados_write_op_operate(op, self.raw, object.as_ptr(), ptr::null_mut(), flags);
            sys::rados_release_write_op(op);
            check(code).map(drop)
        }
    }
}

/// `cls_lock_lock_op` in Ceph's versioned wire encoding.
fn encode_lock_request(duration: Duration, mode: LockMode) -> Vec<u8> {
    const EXCLUSIVE_EPHEMERAL: u8 = 3;
    const VERSION_AND_COMPATIBILITY: [u8; 2] = [1, 1];
    let number = |value: u64| u32::try_from(value).unwrap_or(u32::MAX).to_le_bytes();
    let sized = |bytes: &[u8]| [&number(bytes.len() as u64), bytes].concat();
    let (tag, description) = (b"", b"");
    let body = [
        &sized(LOCK_NAME.to_bytes())[..],
        &[EXCLUSIVE_EPHEMERAL],
        &sized(LOCK_COOKIE.to_bytes()),
        &sized(tag),
        &sized(description),
        &number(duration.as_secs()),
        &number(duration.subsec_nanos().into()),
        &[mode as u8],
    ];
    [&VERSION_AND_COMPATIBILITY[..], &sized(&body.concat())].concat()
}

/// The reply of `rados_notify2`: a count, then for each answer a client id, a cookie and a payload.
fn decode_acknowledgements(reply: &[u8]) -> Option<Vec<u64>> {
    let (count, mut rest) = reply.split_first_chunk()?;
    (0..u32::from_le_bytes(*count))
        .map(|_| {
            let (client, tail) = rest.split_first_chunk()?;
            let (length, tail) = tail.get(size_of::<u64>()..)?.split_first_chunk()?;
            rest = tail.get(usize::try_from(u32::from_le_bytes(*length)).ok()?..)?;
            Some(u64::from_le_bytes(*client))
        })
        .collect()
}
