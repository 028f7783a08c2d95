//! Conversions at the C boundary: return codes, strings and lists.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{fmt, io, slice};

use super::sys;

/// Far above any real pool, yet a corrupt count cannot exhaust memory.
const MAX_LIST_ENTRIES: usize = 4 << 20;

pub type Result<T> = std::result::Result<T, Errno>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub c_int);

impl Errno {
    pub const NOT_FOUND: Self = Self(libc::ENOENT);
    pub const EXISTS: Self = Self(libc::EEXIST);
    pub const BUSY: Self = Self(libc::EBUSY);
    pub const INVALID: Self = Self(libc::EINVAL);
    pub const TIMED_OUT: Self = Self(libc::ETIMEDOUT);
    pub const NO_DATA: Self = Self(libc::ENODATA);
    pub const CANCELED: Self = Self(libc::ECANCELED);
    const RANGE: Self = Self(libc::ERANGE);
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        io::Error::from_raw_os_error(self.0).fmt(f)
    }
}

/// Ceph returns a count, or a negated errno.
pub fn check(code: c_int) -> Result<usize> {
    usize::try_from(code).map_err(|_| Errno(code.saturating_neg()))
}

/// For calls where ENOENT is an answer.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Errno::NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}

pub fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| Errno::INVALID)
}

/// # Safety
/// `pointer` is null or points to a NUL-terminated string.
pub unsafe fn copy_string(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: not null, and terminated by the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// # Safety
/// `pointer` is null or points to `length` bytes.
pub unsafe fn copy_text(pointer: *const c_char, length: usize) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: not null, and of that length by the caller's promise.
    String::from_utf8_lossy(unsafe { slice::from_raw_parts(pointer.cast(), length) }).into_owned()
}

/// Copies and frees a buffer that librados has allocated.
///
/// # Safety
/// `pointer` is null, or points to `length` bytes from librados that are not used again.
pub unsafe fn take_buffer(pointer: *mut c_char, length: usize) -> Vec<u8> {
    if pointer.is_null() {
        return Vec::new();
    }
    // SAFETY: not null, and of that length and ours to free by the caller's promise.
    unsafe {
        let bytes = slice::from_raw_parts(pointer.cast(), length).to_vec();
        sys::rados_buffer_free(pointer);
        bytes
    }
}

/// The text before the first NUL.
pub fn text_in(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// Calls `fill` with a zeroed buffer and its length until the buffer is large enough. `fill` stores
/// the length used or, with ERANGE, the length needed. A list can grow between two calls.
pub fn fill_buffer<T: Clone + Default>(
    mut capacity: usize,
    mut fill: impl FnMut(*mut T, &mut usize) -> c_int,
) -> Result<Vec<T>> {
    while capacity <= MAX_LIST_ENTRIES {
        let mut buffer = vec![T::default(); capacity];
        let mut length = capacity;
        match check(fill(buffer.as_mut_ptr(), &mut length)) {
            Err(Errno::RANGE) => capacity = length.max(capacity).saturating_add(capacity),
            Err(errno) => return Err(errno),
            Ok(_) => {
                buffer.truncate(length);
                return Ok(buffer);
            }
        }
    }
    Err(Errno::RANGE)
}
