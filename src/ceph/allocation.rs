//! Which parts of an image take space.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr;

use super::ffi::{Result, c_string, check, fill_buffer, text_in};
use super::{Image, sys};
use crate::model::Features;

impl Image<'_> {
    /// Whether `allocated` reads one map, and not every object.
    pub fn has_fast_diff(&self) -> Result<bool> {
        let mut flags = 0;
        // SAFETY: the image is open and `flags` is valid for a write.
        check(unsafe { sys::rbd_get_flags(self.raw, &mut flags) })?;
        let is_invalid = flags & u64::from(sys::RBD_FLAG_FAST_DIFF_INVALID.unsigned_abs()) != 0;
        Ok(!is_invalid && self.layout()?.features.contains(Features::FAST_DIFF))
    }

    /// What the names of its data objects have before the dot and their number.
    pub fn object_prefix(&self) -> Result<String> {
        // SAFETY: the image is open and the size is the buffer's.
        let prefix = fill_buffer(64, |prefix: *mut u8, size| unsafe {
            sys::rbd_get_block_name_prefix(self.raw, prefix.cast(), *size)
        })?;
        Ok(text_in(&prefix))
    }

    /// The number of objects over which consecutive data is spread.
    pub fn stripe_count(&self) -> Result<u64> {
        let mut count = 0;
        // SAFETY: the image is open and `count` is valid for a write.
        check(unsafe { sys::rbd_get_stripe_count(self.raw, &mut count) })?;
        Ok(count)
    }

    /// The bytes of this range that are in objects of the image's own, written since a snapshot or ever.
    #[doc(alias = "rbd_diff_iterate2")]
    pub fn allocated(&self, since: Option<&str>, range: Range<u64>) -> Result<u64> {
        unsafe extern "C" fn add(_offset: u64, length: usize, exists: c_int, sum: *mut c_void) -> c_int {
            // SAFETY: it is the sum below, which librbd passes to one call at a time until it returns.
            let sum = unsafe { &mut *sum.cast::<u64>() };
            *sum = sum.saturating_add(if exists == 0 { 0 } else { length as u64 });
            0
        }
        let since = since.map(c_string).transpose()?;
        let mut sum = 0_u64;
        let since = since.as_ref().map_or(ptr::null(), |name| name.as_ptr());
        let length = range.end - range.start;
        // SAFETY: the image is open, the snapshot is null or a C string, and the data is the callback's.
        check(unsafe {
            sys::rbd_diff_iterate2(self.raw, since, range.start, length, 0, 1, add, (&raw mut sum).cast())
        })?;
        Ok(sum)
    }
}
