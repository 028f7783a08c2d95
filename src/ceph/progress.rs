//! Passes librbd's reports of progress on.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::ffi::{Result, check};
use super::sys;
use crate::model::Progress;

/// `call` gets a callback and its data, which librbd may use from any thread until the call returns.
pub fn reporting_to(
    progress: &Progress,
    call: impl FnOnce(sys::librbd_progress_fn_t, *mut c_void) -> c_int,
) -> Result<()> {
    unsafe extern "C" fn report(done: u64, total: u64, progress: *mut c_void) -> c_int {
        // SAFETY: it is the reference below, which outlives the call and may be shared between threads.
        unsafe { &*progress.cast::<Progress>() }.set(done, total);
        0
    }
    check(call(report, ptr::from_ref(progress).cast_mut().cast())).map(drop)
}
