use std::ptr;

use super::ffi::{Errno, Result, c_string, check, fill_buffer, text_in};
use super::progress::reporting_to;
use super::wire::{Reader, sized};
use super::{Rados, sys};
use crate::model::{Layout, Progress};

/// A pool and a namespace in it.
pub struct IoCtx<'rados> {
    pub(super) raw: sys::rados_ioctx_t,
    pub(super) rados: &'rados Rados,
}

// SAFETY: only changing an ioctx's settings is unsafe to share, and `open` is alone in doing so.
unsafe impl Sync for IoCtx<'_> {}

impl<'rados> IoCtx<'rados> {
    /// Looks the name up in the client's copy of the OSD map, which may be old. ENOENT: no such pool. The
    /// namespace is not checked.
    pub fn open(rados: &'rados Rados, pool: &str, namespace: &str) -> Result<Self> {
        let pool = c_string(pool)?;
        let namespace = c_string(namespace)?;
        let mut raw = ptr::null_mut();
        // SAFETY: the cluster is connected, `pool` is a C string and `raw` is valid for a write.
        check(unsafe { sys::rados_ioctx_create(rados.raw(), pool.as_ptr(), &mut raw) })?;
        if raw.is_null() {
            return Err(Errno::INVALID);
        }
        // SAFETY: the ioctx is live and no other thread has seen it.
        unsafe {
            sys::rados_ioctx_set_namespace(raw, namespace.as_ptr());
            // Otherwise a write to a full pool waits in silence instead of failing.
            sys::rados_set_pool_full_try(raw);
        }
        Ok(Self { raw, rados })
    }

    pub fn pool_id(&self) -> i64 {
        // SAFETY: the ioctx is live.
        unsafe { sys::rados_ioctx_get_id(self.raw) }
    }

    /// EEXIST: the name is taken. ENOENT: no such namespace or data pool.
    #[doc(alias = "rbd_create4")]
    pub fn create_image(&self, name: &str, layout: &Layout) -> Result<()> {
        let name = c_string(name)?;
        let options = Options::new(self, layout.data_pool.as_deref())?;
        for (option, value) in [
            (sys::RBD_IMAGE_OPTION_FORMAT, layout.format.into()),
            (sys::RBD_IMAGE_OPTION_FEATURES, layout.features.chosen().0),
            (sys::RBD_IMAGE_OPTION_ORDER, layout.object_size.trailing_zeros().into()),
        ] {
            // SAFETY: the options are live.
            check(unsafe { sys::rbd_image_options_set_uint64(options.0, option, value) })?;
        }
        // SAFETY: the ioctx and the options are live, and `name` is a C string.
        check(unsafe { sys::rbd_create4(self.raw, name.as_ptr(), layout.size, options.0) }).map(drop)
    }

    /// Takes the features and the layout of the parent, but not its data pool. EEXIST: the name is taken.
    /// EINVAL, among other causes: the snapshot is not protected, and the cluster's clones are of format 1.
    #[doc(alias = "rbd_clone3")]
    pub fn clone_image(
        &self,
        (parent_io, parent, snapshot): (&IoCtx, &str, &str),
        name: &str,
        data_pool: Option<&str>,
    ) -> Result<()> {
        let parent = c_string(parent)?;
        let snapshot = c_string(snapshot)?;
        let name = c_string(name)?;
        let options = Options::new(self, data_pool)?;
        // SAFETY: the ioctxs and the options are live, and the names are C strings.
        check(unsafe {
            sys::rbd_clone3(
                parent_io.raw,
                parent.as_ptr(),
                snapshot.as_ptr(),
                self.raw,
                name.as_ptr(),
                options.0,
            )
        })
        .map(drop)
    }

    /// Also finishes an interrupted removal. EBUSY: watchers. ENOTEMPTY: snapshots. EMLINK: in a group.
    #[doc(alias = "rbd_remove")]
    pub fn remove_image(&self, name: &str, progress: &Progress) -> Result<()> {
        let name = c_string(name)?;
        // SAFETY: the ioctx is live, `name` is a C string, and the data is the callback's.
        reporting_to(progress, |report, data| unsafe {
            sys::rbd_remove_with_progress(self.raw, name.as_ptr(), report, data)
        })
    }

    /// EEXIST: the new name is taken.
    #[doc(alias = "rbd_rename")]
    pub fn rename_image(&self, old: &str, new: &str) -> Result<()> {
        let old = c_string(old)?;
        let new = c_string(new)?;
        // SAFETY: the ioctx is live and both are C strings.
        check(unsafe { sys::rbd_rename(self.raw, old.as_ptr(), new.as_ptr()) }).map(drop)
    }

    pub fn has_namespace(&self, name: &str) -> Result<bool> {
        let name = c_string(name)?;
        let mut exists = false;
        // SAFETY: the ioctx is live, `name` is a C string and `exists` is valid for a write.
        check(unsafe { sys::rbd_namespace_exists(self.raw, name.as_ptr(), &mut exists) })?;
        Ok(exists)
    }

    pub fn namespaces(&self) -> Result<Vec<String>> {
        let names = fill_buffer(4096, |names: *mut u8, size| {
            // SAFETY: the ioctx is live and the size is the buffer's.
            unsafe { sys::rbd_namespace_list(self.raw, names.cast(), size) }
        })?;
        Ok(names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(text_in).collect())
    }

    /// The `rbd_default_*` options that `rbd config pool set` has stored for this pool.
    pub fn default_settings(&self) -> Result<Vec<(String, String)>> {
        const PREFIX: &str = "conf_rbd_default_";
        /// More than Ceph has such options.
        const COUNT: u64 = 24;
        // They are in the default namespace, where a user confined to another may list but not get them.
        let pool = Self::open(self.rados, &self.name()?, "")?;
        let request = [&sized(PREFIX)[..], &COUNT.to_le_bytes()].concat();
        let reply = match pool.read_method("rbd_info", c"rbd", c"metadata_list", &request) {
            // librbd too goes on without those that it may not read.
            Err(Errno(libc::ENOENT | libc::EPERM | libc::EACCES)) => return Ok(Vec::new()),
            reply => reply?,
        };
        let entries = Reader(&reply).list(|entry| Ok((entry.text()?, entry.text()?)))?;
        let settings = entries.into_iter().filter(|(key, _)| key.starts_with(PREFIX));
        Ok(settings.map(|(key, value)| (key.replacen("conf_", "", 1), value)).collect())
    }

    fn name(&self) -> Result<String> {
        self.rados.pool_name(self.pool_id())
    }
}

impl Drop for IoCtx<'_> {
    fn drop(&mut self) {
        // SAFETY: the only owner frees the ioctx once, and every Image borrowed from it is closed.
        unsafe { sys::rados_ioctx_destroy(self.raw) }
    }
}

struct Options(sys::rbd_image_options_t);

impl Options {
    fn new(io: &IoCtx, data_pool: Option<&str>) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is valid for a write.
        unsafe { sys::rbd_image_options_create(&mut raw) };
        let options = if raw.is_null() { return Err(Errno::INVALID) } else { Self(raw) };
        // Given none, librbd would take rbd_default_data_pool. The image's own pool means none to it.
        let pool = c_string(data_pool.map_or_else(|| io.name(), |pool| Ok(pool.into()))?)?;
        // SAFETY: the options are live and copy the C string.
        check(unsafe {
            sys::rbd_image_options_set_string(raw, sys::RBD_IMAGE_OPTION_DATA_POOL, pool.as_ptr())
        })?;
        Ok(options)
    }
}

impl Drop for Options {
    fn drop(&mut self) {
        // SAFETY: the only owner frees the options once.
        unsafe { sys::rbd_image_options_destroy(self.0) }
    }
}
