//! The map of keys to values that every RADOS object has.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::ptr;

use super::ffi::{Errno, Result, c_string, check, copy_string, copy_text, optional};
use super::objects::WriteOp;
use super::{IoCtx, sys};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfObjectExists {
    Add,
    /// With EEXIST.
    Fail,
}

impl IoCtx<'_> {
    /// Those of the keys that the object has. `None`: there is no such object.
    pub fn omap_get(&self, object: &str, keys: &[&str]) -> Result<Option<BTreeMap<String, String>>> {
        let keys = c_strings(keys.iter().copied())?;
        let keys = pointers(&keys);
        // SAFETY: the op is live and copies the keys, and the count is the array's.
        self.read_omap(object, |op, entries| unsafe {
            sys::rados_read_op_omap_get_vals_by_keys(op, keys.as_ptr(), keys.len(), entries, ptr::null_mut());
        })
    }

    /// All keys, in order. None if there is no such object.
    pub fn omap_keys(&self, object: &str) -> Result<Vec<String>> {
        Ok(self.omap_entries(object)?.into_keys().collect())
    }

    /// Likewise, with their values.
    pub fn omap_entries(&self, object: &str) -> Result<BTreeMap<String, String>> {
        const KEYS_PER_REQUEST: u64 = 512;
        let mut all = BTreeMap::<String, String>::new();
        loop {
            let after = c_string(all.keys().next_back().map_or("", String::as_str))?;
            // SAFETY: the op is live and copies the two C strings.
            let page = self.read_omap(object, |op, entries| unsafe {
                sys::rados_read_op_omap_get_vals(
                    op,
                    after.as_ptr(),
                    c"".as_ptr(),
                    KEYS_PER_REQUEST,
                    entries,
                    ptr::null_mut(),
                );
            })?;
            match page.filter(|page| page.keys().next_back() > all.keys().next_back()) {
                Some(page) => all.extend(page),
                None => return Ok(all),
            }
        }
    }

    /// `ask` adds the step that fills the iterator to the op.
    fn read_omap(
        &self,
        object: &str,
        ask: impl FnOnce(*mut c_void, &mut *mut c_void),
    ) -> Result<Option<BTreeMap<String, String>>> {
        let object = c_string(object)?;
        let mut entries = ptr::null_mut();
        let mut found = BTreeMap::new();
        // SAFETY: the ioctx is live. The op and the iterator are checked before use and freed once, and
        // each entry is copied before the iterator moves on.
        let code = unsafe {
            let op = sys::rados_create_read_op();
            if op.is_null() {
                return Err(Errno(libc::ENOMEM));
            }
            ask(op, &mut entries);
            let code = sys::rados_read_op_operate(op, self.raw, object.as_ptr(), 0);
            let mut key = ptr::null_mut();
            let mut value = ptr::null_mut();
            let mut length = 0;
            while code >= 0
                && !entries.is_null()
                && sys::rados_omap_get_next(entries, &mut key, &mut value, &mut length) == 0
                && !key.is_null()
            {
                found.insert(copy_string(key), copy_text(value, length));
            }
            sys::rados_release_read_op(op);
            if !entries.is_null() {
                sys::rados_omap_get_end(entries);
            }
            code
        };
        Ok(optional(check(code))?.map(|_| found))
    }

    /// Creates the object if need be.
    pub fn omap_set(&self, object: &str, entries: &[(&str, &str)], if_exists: IfObjectExists) -> Result<()> {
        let op = WriteOp::new()?;
        let keys = c_strings(entries.iter().map(|entry| entry.0))?;
        let values: Vec<*const c_char> = entries.iter().map(|entry| entry.1.as_ptr().cast()).collect();
        let lengths: Vec<usize> = entries.iter().map(|entry| entry.1.len()).collect();
        // SAFETY: the op is live and copies the entries, and the three arrays are of the given length.
        unsafe {
            if if_exists == IfObjectExists::Fail {
                sys::rados_write_op_create(op.0, sys::LIBRADOS_CREATE_EXCLUSIVE, ptr::null());
            }
            sys::rados_write_op_omap_set(
                op.0,
                pointers(&keys).as_ptr(),
                values.as_ptr(),
                lengths.as_ptr(),
                keys.len(),
            );
        }
        op.apply(self, object, 0)
    }

    pub fn omap_remove(&self, object: &str, key: &str) -> Result<()> {
        let op = WriteOp::new()?;
        let key = c_string(key)?;
        // SAFETY: the op is live and copies the one key.
        unsafe { sys::rados_write_op_omap_rm_keys(op.0, &key.as_ptr(), 1) };
        optional(op.apply(self, object, 0)).map(drop)
    }

    pub fn remove_object(&self, object: &str) -> Result<()> {
        let op = WriteOp::new()?;
        // SAFETY: the op is live.
        unsafe { sys::rados_write_op_remove(op.0) };
        optional(op.apply(self, object, 0)).map(drop)
    }
}

fn c_strings<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Vec<CString>> {
    texts.map(c_string).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}
