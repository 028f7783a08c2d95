//! Plain RADOS objects: attributes and notifications.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::time::Duration;

use jiff::Timestamp;

use super::ffi::{Errno, Result, c_string, check, optional, take_buffer, text_in};
use super::wire::Reader;
use super::{IoCtx, sys};

const MAX_OBJECT_BYTES: usize = 16 << 20;

impl IoCtx<'_> {
    pub fn attribute(&self, object: &str, name: &CStr) -> Result<Option<String>> {
        let object = c_string(object)?;
        let mut value = [0_u8; 1024];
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

    /// By the clock of the client that wrote it. `None` if there is no such object.
    pub fn last_written(&self, object: &str) -> Result<Option<Timestamp>> {
        let object = c_string(object)?;
        let mut size = 0;
        let mut time = 0;
        // SAFETY: the ioctx is live, `object` is a C string, and both outputs are valid for writes.
        let found =
            optional(check(unsafe { sys::rados_stat(self.raw, object.as_ptr(), &mut size, &mut time) }))?;
        Ok(found.map(|_| Timestamp::from_second(time).unwrap_or(Timestamp::MAX)))
    }

    pub(super) fn read_object(&self, object: &str) -> Result<Vec<u8>> {
        let object = c_string(object)?;
        let mut capacity = 4096;
        // One read sees one version of the object, so a buffer that it fills is not continued but grown.
        while capacity <= MAX_OBJECT_BYTES {
            let mut data = vec![0_u8; capacity];
            // SAFETY: the ioctx is live, `object` is a C string and the length is the buffer's.
            let length = check(unsafe {
                sys::rados_read(self.raw, object.as_ptr(), data.as_mut_ptr().cast(), data.len(), 0)
            })?;
            if length < capacity {
                data.truncate(length);
                return Ok(data);
            }
            capacity *= 4;
        }
        Err(Errno(libc::EFBIG))
    }

    /// Sets or removes an attribute, and never creates the object.
    pub fn set_attribute(&self, object: &str, name: &CStr, value: Option<&str>) -> Result<()> {
        let op = WriteOp::new()?;
        // SAFETY: the op is live and copies the name and the value.
        unsafe {
            sys::rados_write_op_assert_exists(op.0);
            match value {
                Some(value) => {
                    sys::rados_write_op_setxattr(op.0, name.as_ptr(), value.as_ptr().cast(), value.len())
                }
                None => sys::rados_write_op_rmxattr(op.0, name.as_ptr()),
            }
        }
        op.apply(self, object, 0)
    }

    /// ECANCELED: the attribute is not `old`.
    pub fn replace_attribute(&self, object: &str, name: &CStr, old: &str, new: &str) -> Result<()> {
        let op = WriteOp::new()?.if_attribute_is(name, old);
        // SAFETY: the op is live and copies the name and the value.
        unsafe { sys::rados_write_op_setxattr(op.0, name.as_ptr(), new.as_ptr().cast(), new.len()) };
        op.apply(self, object, 0)
    }

    /// Creates an empty object unless it exists, even in a full pool.
    pub(super) fn force_create(&self, object: &str) -> Result<()> {
        let op = WriteOp::new()?;
        // SAFETY: the op is live, and librados ignores the category.
        unsafe { sys::rados_write_op_create(op.0, 0, ptr::null()) };
        op.apply(self, object, sys::LIBRADOS_OPERATION_FULL_FORCE)
    }

    /// Sends the object's watchers an empty notification, and returns the client ids of those that
    /// answered in time. On an image's header it means "read me again" to librbd and the kernel alike.
    pub fn ping_watchers(&self, object: &str, timeout: Duration) -> Result<Vec<u64>> {
        let object = c_string(object)?;
        let mut reply = ptr::null_mut();
        let mut length = 0;
        let timeout = u64::try_from(timeout.as_millis()).map_err(|_| Errno::INVALID)?;
        // SAFETY: the ioctx is live, the payload is empty, and both outputs are valid for writes.
        let code = unsafe {
            sys::rados_notify2(self.raw, object.as_ptr(), ptr::null(), 0, timeout, &mut reply, &mut length)
        };
        // SAFETY: the reply is null, or librados allocated it with that length.
        let reply = unsafe { take_buffer(reply, length) };
        if reply.is_empty() {
            return check(code).map(|_| Vec::new());
        }
        // A reply comes with ETIMEDOUT too, when only some watchers answered.
        Reader(&reply).list(|answer| {
            let client = answer.u64()?;
            let _cookie = answer.u64()?;
            let _payload = answer.sized()?;
            Ok(client)
        })
    }
}

/// Steps on one object that the OSD applies together.
pub(super) struct WriteOp(pub sys::rados_write_op_t);

impl WriteOp {
    pub fn new() -> Result<Self> {
        // SAFETY: takes no arguments.
        let raw = unsafe { sys::rados_create_write_op() };
        if raw.is_null() { Err(Errno(libc::ENOMEM)) } else { Ok(Self(raw)) }
    }

    /// Makes the op fail with ENOENT, where it would create the object.
    pub fn if_exists(self) -> Self {
        // SAFETY: the op is live.
        unsafe { sys::rados_write_op_assert_exists(self.0) };
        self
    }

    /// Makes the op fail with ECANCELED unless the attribute has this value.
    pub fn if_attribute_is(self, name: &CStr, value: &str) -> Self {
        const EQUAL: u8 = 1;
        // SAFETY: the op is live and copies the name and the value.
        unsafe {
            sys::rados_write_op_cmpxattr(self.0, name.as_ptr(), EQUAL, value.as_ptr().cast(), value.len());
        }
        self
    }

    pub fn apply(self, io: &IoCtx, object: &str, flags: c_int) -> Result<()> {
        let object = c_string(object)?;
        // SAFETY: the op and the ioctx are live, and a null time means now.
        check(unsafe { sys::rados_write_op_operate(self.0, io.raw, object.as_ptr(), ptr::null_mut(), flags) })
            .map(drop)
    }

    /// Does not wait for the outcome. Our later operations on the object come after it.
    pub fn send(self, io: &IoCtx, object: &str) -> Result<()> {
        let object = c_string(object)?;
        let mut completion = ptr::null_mut();
        // SAFETY: the op and the ioctx are live. librados counts its references to the completion and
        // the ioctx, so both may be released while the write is under way.
        unsafe {
            check(sys::rados_aio_create_completion(ptr::null_mut(), None, None, &mut completion))?;
            let code = sys::rados_aio_write_op_operate(
                self.0,
                io.raw,
                completion,
                object.as_ptr(),
                ptr::null_mut(),
                0,
            );
            sys::rados_aio_release(completion);
            check(code).map(drop)
        }
    }
}

impl Drop for WriteOp {
    fn drop(&mut self) {
        // SAFETY: the only owner frees the op once; sending it moved its steps out.
        unsafe { sys::rados_release_write_op(self.0) }
    }
}
