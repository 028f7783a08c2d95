//! Who has an image open, in one request and without opening it.

use std::ffi::{c_char, c_int, c_void};

use super::ffi::{Result, c_string, check, copy_string};
use super::{IoCtx, header_object, sys};
use crate::model::Watcher;

type Visit = unsafe extern "C" fn(*mut c_void, *const c_char, i64, u64);

unsafe extern "C" {
    /// In `watchers.cc`.
    fn rbd_sidecar_list_watchers(
        io: sys::rados_ioctx_t,
        object: *const c_char,
        visit: Visit,
        data: *mut c_void,
    ) -> c_int;
}

impl IoCtx<'_> {
    pub fn watchers(&self, image_id: &str) -> Result<Vec<Watcher>> {
        unsafe extern "C" fn add(list: *mut c_void, address: *const c_char, client_id: i64, cookie: u64) {
            // SAFETY: it is the list below, which nothing else uses meanwhile, and the address is a C string.
            unsafe {
                (*list.cast::<Vec<Watcher>>()).push(Watcher {
                    address: copy_string(address),
                    client_id,
                    cookie,
                })
            }
        }
        let object = c_string(header_object(image_id))?;
        let mut watchers = Vec::<Watcher>::new();
        // SAFETY: the ioctx is live, `object` is a C string, and the data is the callback's.
        check(unsafe {
            rbd_sidecar_list_watchers(self.raw, object.as_ptr(), add, (&raw mut watchers).cast())
        })?;
        Ok(watchers)
    }
}
