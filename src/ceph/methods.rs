//! Calls to the OSD's object classes, for what the C libraries have no function for.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr;

use super::ffi::{Errno, Result, c_string, check, copy_string, copy_text, take_buffer};
use super::objects::WriteOp;
use super::{IoCtx, sys};

/// An object's extended attributes, by name.
pub type Attributes = BTreeMap<String, String>;

impl IoCtx<'_> {
    pub(super) fn read_method(
        &self,
        object: &str,
        class: &CStr,
        method: &CStr,
        request: &[u8],
    ) -> Result<Vec<u8>> {
        self.read(object, class, [(method, request)], None).map(|[reply]| reply)
    }

    pub(super) fn read_methods_and_attributes<const N: usize>(
        &self,
        object: &str,
        class: &CStr,
        calls: [(&CStr, &[u8]); N],
    ) -> Result<([Vec<u8>; N], Attributes)> {
        let mut attributes = Attributes::new();
        let replies = self.read(object, class, calls, Some(&mut attributes))?;
        Ok((replies, attributes))
    }

    /// In one request, which sees one version of the object and fails as a whole.
    fn read<const N: usize>(
        &self,
        object: &str,
        class: &CStr,
        calls: [(&CStr, &[u8]); N],
        attributes: Option<&mut Attributes>,
    ) -> Result<[Vec<u8>; N]> {
        let object = c_string(object)?;
        let mut replies = [(ptr::null_mut(), 0); N];
        let mut entries = ptr::null_mut();
        // SAFETY: the ioctx is live, the names are C strings and each request's length is its own. The op
        // is checked before use and freed once. It stores a reply before `operate` returns, or never. The
        // iterator is checked and freed once too, and each entry is copied before it moves on.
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
            if attributes.is_some() {
                sys::rados_read_op_getxattrs(op, &mut entries, ptr::null_mut());
            }
            let code = sys::rados_read_op_operate(op, self.raw, object.as_ptr(), 0);
            sys::rados_release_read_op(op);
            if let Some(attributes) = attributes.filter(|_| !entries.is_null()) {
                let mut name = ptr::null();
                let mut value = ptr::null();
                let mut length = 0;
                while code >= 0
                    && sys::rados_getxattrs_next(entries, &mut name, &mut value, &mut length) == 0
                    && !name.is_null()
                {
                    attributes.insert(copy_string(name), copy_text(value, length));
                }
                sys::rados_getxattrs_end(entries);
            }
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
