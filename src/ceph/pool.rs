use std::ptr;

use super::ffi::{Errno, Result, c_string, check, fill_buffer, text_in};
use super::progress::reporting_to;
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
        let (pool, namespace, mut raw) = (c_string(pool)?, c_string(namespace)?, ptr::null_mut());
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
        let (name, options) = (c_string(name)?, Options::new(layout.data_pool.as_deref())?);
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
        let (parent, snapshot, name) = (c_string(parent)?, c_string(snapshot)?, c_string(name)?);
        let options = Options::new(data_pool)?;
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
        let (old, new) = (c_string(old)?, c_string(new)?);
        // SAFETY: the ioctx is live and both are C strings.
        check(unsafe { sys::rbd_rename(self.raw, old.as_ptr(), new.as_ptr()) }).map(drop)
    }

    pub fn has_namespace(&self, name: &str) -> Result<bool> {
        let (name, mut exists) = (c_string(name)?, false);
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

    /// An `rbd_*` option as librbd sees it here: the pool's own setting, else the client's.
    pub fn rbd_option(&self, option: &str) -> Result<String> {
        // The settings are in the default namespace, where a user confined to another may list but not get them.
        let pool = Self::open(self.rados, &self.rados.pool_name(self.pool_id())?, "")?;
        let key = format!("conf_{option}");
        let just_before = c_string(&key.as_bytes()[..key.len() - 1])?;
        let (mut next_key, mut value) = ([0_u8; 4096], [0_u8; 4096]);
        let (mut key_size, mut value_size) = (next_key.len(), value.len());
        // SAFETY: the ioctx is live, the start is a C string and each size is its buffer's.
        let code = unsafe {
            sys::rbd_pool_metadata_list(
                pool.raw,
                just_before.as_ptr(),
                1,
                next_key.as_mut_ptr().cast(),
                &mut key_size,
                value.as_mut_ptr().cast(),
                &mut value_size,
            )
        };
        match check(code) {
            Ok(_) if text_in(&next_key) == key => Ok(text_in(&value)),
            // An entry that does not fit is not an option. librbd too goes on without those it may not read.
            Ok(_) | Err(Errno(libc::ENOENT | libc::ERANGE | libc::EPERM | libc::EACCES)) => {
                self.rados.config().get(option)
            }
            Err(errno) => Err(errno),
        }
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
    fn new(data_pool: Option<&str>) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is valid for a write.
        unsafe { sys::rbd_image_options_create(&mut raw) };
        let options = if raw.is_null() { return Err(Errno::INVALID) } else { Self(raw) };
        if let Some(pool) = data_pool.map(c_string).transpose()? {
            // SAFETY: the options are live and copy the C string.
            check(unsafe {
                sys::rbd_image_options_set_string(raw, sys::RBD_IMAGE_OPTION_DATA_POOL, pool.as_ptr())
            })?;
        }
        Ok(options)
    }
}

impl Drop for Options {
    fn drop(&mut self) {
        // SAFETY: the only owner frees the options once.
        unsafe { sys::rbd_image_options_destroy(self.0) }
    }
}
