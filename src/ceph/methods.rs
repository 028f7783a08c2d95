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
        let (object, mut reply, mut length) = (c_string(object)?, ptr::null_mut(), 0);
        // SAFETY: the ioctx is live, the names are C strings and the request's length is its own. The op
        // is checked before use and freed once. It stores the reply before `operate` returns, or never.
        unsafe {
            let op = sys::rados_create_read_op();
            if op.is_null() {
                return Err(Errno(libc::ENOMEM));
            }
            sys::rados_read_op_exec(
                op,
                class.as_ptr(),
                method.as_ptr(),
                request.as_ptr().cast(),
                request.len(),
                &mut reply,
                &mut length,
                ptr::null_mut(),
            );
            let code = sys::rados_read_op_operate(op, self.raw, object.as_ptr(), 0);
            sys::rados_release_read_op(op);
            let reply = take_buffer(reply, length);
            check(code).map(|_| reply)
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
