//! Calls to the OSD's object classes, for the few things that the C libraries have no function for.

use std::ffi::CStr;
use std::ptr;

use super::ffi::{Result, c_string, check};
use super::objects::WriteOp;
use super::{IoCtx, sys};

impl IoCtx<'_> {
    /// ERANGE: the reply is longer than a KiB.
    pub(super) fn read_method(
        &self,
        object: &str,
        class: &CStr,
        method: &CStr,
        request: &[u8],
    ) -> Result<Vec<u8>> {
        let (object, mut reply) = (c_string(object)?, vec![0_u8; 1024]);
        // SAFETY: the ioctx is live, the names are C strings, and each length is its buffer's.
        let length = check(unsafe {
            sys::rados_exec(
                self.raw,
                object.as_ptr(),
                class.as_ptr(),
                method.as_ptr(),
                request.as_ptr().cast(),
                request.len(),
                reply.as_mut_ptr().cast(),
                reply.len(),
            )
        })?;
        reply.truncate(length);
        Ok(reply)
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

/// A structure in Ceph's wire encoding: its version, the oldest that can read it, and its fields.
pub fn encode(fields: &[&[u8]]) -> Vec<u8> {
    [&[1, 1][..], &sized(fields.concat())].concat()
}

pub fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&number(bytes.as_ref().len() as u64), bytes.as_ref()].concat()
}

pub fn number(value: u64) -> [u8; 4] {
    u32::try_from(value).unwrap_or(u32::MAX).to_le_bytes()
}
