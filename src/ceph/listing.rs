//! The names of all objects in a pool's namespace.

use std::ptr;

use super::ffi::{Result, check, copy_text};
use super::{IoCtx, sys};

const NAMES_PER_PAGE: usize = 1024;
/// librados returns only once a page is full, and the OSDs also read through other namespaces to fill it. A page that
/// ends with its slice of the pool lets the caller give up in time.
const SLICES: usize = 64;

/// A place in the order in which the OSDs keep a pool's objects.
struct Cursor<'a> {
    io: &'a IoCtx<'a>,
    raw: sys::rados_object_list_cursor,
}

impl<'a> Cursor<'a> {
    fn first(io: &'a IoCtx<'a>) -> Self {
        // SAFETY: the ioctx is live.
        Self { io, raw: unsafe { sys::rados_object_list_begin(io.raw) } }
    }

    fn last(io: &'a IoCtx<'a>) -> Self {
        // SAFETY: the ioctx is live.
        Self { io, raw: unsafe { sys::rados_object_list_end(io.raw) } }
    }

    fn is_before(&self, other: &Self) -> bool {
        // SAFETY: the ioctx and both cursors are live.
        unsafe { sys::rados_object_list_cursor_cmp(self.io.raw, self.raw, other.raw) < 0 }
    }
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        // SAFETY: the only owner frees the cursor once, while the ioctx is live.
        unsafe { sys::rados_object_list_cursor_free(self.io.raw, self.raw) }
    }
}

/// Pages in no useful order, some of them empty. They include deleted objects that a snapshot still holds.
pub struct ObjectPages<'a> {
    next_slice: usize,
    position: Cursor<'a>,
    slice_end: Cursor<'a>,
}

impl<'a> ObjectPages<'a> {
    pub fn of(io: &'a IoCtx<'a>) -> Self {
        Self { next_slice: 0, position: Cursor::first(io), slice_end: Cursor::first(io) }
    }

    fn begin_next_slice(&mut self) {
        let io = self.position.io;
        let first = Cursor::first(io);
        let last = Cursor::last(io);
        // SAFETY: the ioctx and the four cursors are live, and librados writes into the last two in place.
        unsafe {
            sys::rados_object_list_slice(
                io.raw,
                first.raw,
                last.raw,
                self.next_slice,
                SLICES,
                &mut self.position.raw,
                &mut self.slice_end.raw,
            );
        }
        self.next_slice += 1;
    }

    fn read_page(&mut self) -> Result<Vec<String>> {
        let io = self.position.io;
        let mut next = Cursor::first(io);
        let mut items = vec![sys::rados_object_list_item::default(); NAMES_PER_PAGE];
        // SAFETY: the ioctx and the cursors are live, there is no filter, and the count is the buffer's. Each name has
        // its length, and is copied before the items are freed once. Those that were not filled hold null.
        let names = unsafe {
            let code = sys::rados_object_list(
                io.raw,
                self.position.raw,
                self.slice_end.raw,
                items.len(),
                ptr::null(),
                0,
                items.as_mut_ptr(),
                &mut next.raw,
            );
            let names = check(code).map(|count| {
                items.iter().take(count).map(|item| copy_text(item.oid, item.oid_length)).collect()
            });
            sys::rados_object_list_free(items.len(), items.as_mut_ptr());
            names
        }?;
        self.position = next;
        Ok(names)
    }
}

impl Iterator for ObjectPages<'_> {
    type Item = Result<Vec<String>>;

    fn next(&mut self) -> Option<Self::Item> {
        if !self.position.is_before(&self.slice_end) {
            if self.next_slice == SLICES {
                return None;
            }
            self.begin_next_slice();
        }
        Some(self.read_page())
    }
}
