//! Calls to the OSD's object classes, for what the C libraries have no function for.

use std::ffi::CStr;
use std::ptr;

use super::ffi::{Errno, Result, c_string, check, take_buffer};
use super::objects::WriteOp;
use super::{IoCtx, sys};

impl IoCtx<'_> {
    pub(super) fn read_method(
        &self,
        object: &str,
        class: &CStr,
        method: &CStr,
        request: &[u8],
    ) -> Result<Vec<u8>> {
        self.read_methods(object, class, [(method, request)]).map(|[reply]| reply)
    }

    /// In one request, which sees one version of the object and fails as a whole.
    pub(super) fn read_methods<const N: usize>(
        &self,
        object: &str,
        class: &CStr,
        calls: [(&CStr, &[u8]); N],
    ) -> Result<[Vec<u8>; N]> {
        let (object, mut replies) = (c_string(object)?, [(ptr::null_mut(), 0); N]);
        // SAFETY: the ioctx is live, the names are C strings and each request's length is its own. The op
        // is checked before use and freed once. It stores a reply before `operate` returns, or never.
        unsafe {
            let op = sys::rados_create_read_op();
            if op.is_null() {
                return Err(Errno(libc::ENOMEM));
            }
            for ((method, request), (reply, length)) in calls.into_iter().zip(&mut replies) {
                sys::rados_read_op_exec(
                    op,
                    class.as_ptr(),
                    method.as_ptr(),
                    request.as_ptr().cast(),
                    request.len(),
                    reply,
                    length,
                    ptr::null_mut(),
                );
            }
            let code = sys::rados_read_op_operate(op, self.raw, object.as_ptr(), 0);
            sys::rados_release_read_op(op);
            let replies = replies.map(|(reply, length)| take_buffer(reply, length));
            check(code).map(|_| replies)
        }
    }
}

pub fn write_method(class: &CStr, method: &CStr, request: &[u8]) -> Result<WriteOp> {
    let op = WriteOp::new()?;
    // SAFETY: the op is live and copies the request, and a null result pointer is allowed.
    unsafe {
        sys::rados_write_op_exec(
            op.0,
            class.as_ptr(),
            method.as_ptr(),
            request.as_ptr().cast(),
            request.len(),
            ptr::null_mut(),
        )
    };
    Ok(op)
}
