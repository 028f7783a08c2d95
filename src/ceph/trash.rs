use jiff::Timestamp;

use super::ffi::{Result, c_string, check, copy_string, fill_buffer, optional};
use super::{IoCtx, sys};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrashSource {
    User,
    /// `rbd_remove` passes images through the trash; this one's removal has begun.
    Removing,
    /// Mirroring, migration, or a parent kept for its clones.
    Other,
}

#[derive(Debug, Clone)]
pub struct Trashed {
    pub name: String,
    pub id: String,
    pub source: TrashSource,
    pub deleted: Timestamp,
    pub expires: Timestamp,
}

/// # Safety
/// librbd filled `raw`, and it has not been cleaned up.
unsafe fn copy_entry(raw: &sys::rbd_trash_image_info_t) -> Trashed {
    // SAFETY: both are C strings by the caller's promise.
    let (name, id) = unsafe { (copy_string(raw.name), copy_string(raw.id)) };
    let source = match raw.source {
        sys::RBD_TRASH_IMAGE_SOURCE_USER => TrashSource::User,
        sys::RBD_TRASH_IMAGE_SOURCE_REMOVING => TrashSource::Removing,
        _ => TrashSource::Other,
    };
    let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
    Trashed { name, id, source, deleted: time(raw.deletion_time), expires: time(raw.deferment_end_time) }
}

impl IoCtx<'_> {
    /// Checks neither watchers nor snapshots. EOPNOTSUPP: format 1.
    pub fn trash_move(&self, name: &str, period_seconds: u64) -> Result<()> {
        let name = c_string(name)?;
        // SAFETY: the ioctx is live and `name` is a C string.
        check(unsafe { sys::rbd_trash_move(self.raw, name.as_ptr(), period_seconds) }).map(drop)
    }

    pub fn trash_get(&self, id: &str) -> Result<Option<Trashed>> {
        let (id, mut raw) = (c_string(id)?, sys::rbd_trash_image_info_t::default());
        // SAFETY: the ioctx is live, `id` is a C string and `raw` is valid for a write.
        let found = optional(check(unsafe { sys::rbd_trash_get(self.raw, id.as_ptr(), &mut raw) }))?;
        // SAFETY: on success librbd filled the entry, which is freed once, after the copy.
        Ok(found.map(|_| unsafe {
            let entry = copy_entry(&raw);
            sys::rbd_trash_get_cleanup(&mut raw);
            entry
        }))
    }

    /// Leaves out images that are being removed.
    pub fn trash_list(&self) -> Result<Vec<Trashed>> {
        // SAFETY: the ioctx is live and the count is the buffer's.
        let mut raw =
            fill_buffer(256, |entries, count| unsafe { sys::rbd_trash_list(self.raw, entries, count) })?;
        // SAFETY: librbd filled these entries, which are freed once, after the copy.
        unsafe {
            let entries = raw.iter().map(|entry| copy_entry(entry)).collect();
            sys::rbd_trash_list_cleanup(raw.as_mut_ptr(), raw.len());
            Ok(entries)
        }
    }

    /// EPERM: the period has not ended and `force` is not set.
    pub fn trash_remove(&self, id: &str, force: bool) -> Result<()> {
        let id = c_string(id)?;
        // SAFETY: the ioctx is live and `id` is a C string.
        check(unsafe { sys::rbd_trash_remove(self.raw, id.as_ptr(), force) }).map(drop)
    }

    /// EEXIST: the name is taken.
    pub fn trash_restore(&self, id: &str, name: &str) -> Result<()> {
        let (id, name) = (c_string(id)?, c_string(name)?);
        // SAFETY: the ioctx is live and both are C strings.
        check(unsafe { sys::rbd_trash_restore(self.raw, id.as_ptr(), name.as_ptr()) }).map(drop)
    }
}
