//! The three records that make an image: its entry in the pool's directory, the object `rbd_id.NAME`
//! through which it is opened, and its header.
//!
//! librbd writes them one after the other, and offers neither a way to see which are there nor a listing
//! in parts. The methods of the OSD's `rbd` class, which the kernel calls too, offer both.

use std::ffi::CStr;
use std::ptr;

use super::ffi::{Errno, Result, optional};
use super::methods::write_method;
use super::objects::WriteOp;
use super::wire::{Reader, sized};
use super::{IoCtx, header_object, sys};

const DIRECTORY: &str = "rbd_directory";
/// Marks an empty object that stands where a header would be. A stored format.
const PLACEHOLDER_ATTRIBUTE: &CStr = c"rbd-sidecar.placeholder";
/// A failed comparison of an object's bytes is reported as this, plus the offset of the difference.
const MISMATCH: i32 = 4095;

fn id_object(name: &str) -> String {
    format!("rbd_id.{name}")
}

impl IoCtx<'_> {
    /// The id that the directory has for a name, even if that image does not open.
    pub fn listed_id(&self, name: &str) -> Result<Option<String>> {
        let reply = optional(self.read_method(DIRECTORY, c"rbd", c"dir_get_id", &sized(name)))?;
        reply.map(|reply| Reader(&reply).text()).transpose()
    }

    /// The name that the directory has for an id. Other clients may choose names that are not UTF-8.
    pub fn listed_name(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let reply = optional(self.read_method(DIRECTORY, c"rbd", c"dir_get_name", &sized(id)))?;
        reply.map(|reply| Reader(&reply).sized().map(Vec::from)).transpose()
    }

    /// Up to `count` names and ids of format 2 images, in order of name.
    pub fn listed_after(&self, name: &[u8], count: usize) -> Result<Vec<(Vec<u8>, String)>> {
        let request = [&sized(name)[..], &(count as u64).to_le_bytes()].concat();
        let Some(reply) = optional(self.read_method(DIRECTORY, c"rbd", c"dir_list", &request))? else {
            return Ok(Vec::new());
        };
        Reader(&reply).list(|entry| Ok((entry.sized()?.to_vec(), entry.text()?)))
    }

    /// Format 1 images are listed in the directory's data: a header, and a map from names to nothing.
    pub fn format_1_names(&self) -> Result<Vec<Vec<u8>>> {
        let data = optional(self.read_object(DIRECTORY))?.unwrap_or_default();
        if data.is_empty() {
            return Ok(Vec::new());
        }
        let mut reader = Reader(&data);
        let _header = reader.sized()?;
        reader.list(|entry| {
            let name = entry.sized()?;
            let _value = entry.sized()?;
            Ok(name.to_vec())
        })
    }

    /// The id that opening this name would lead to.
    pub fn id_behind(&self, name: &str) -> Result<Option<String>> {
        let reply = optional(self.read_method(&id_object(name), c"rbd", c"get_id", &[]))?;
        reply.map(|reply| Reader(&reply).text()).transpose()
    }

    /// Reserves a name, as a create does first. EEXIST: it is taken. EBADF: the id has another.
    pub fn add_to_directory(&self, name: &str, id: &str) -> Result<()> {
        let request = [sized(name), sized(id)].concat();
        write_method(c"rbd", c"dir_add_image", &request)?.apply(self, DIRECTORY, 0)
    }

    /// Removes the id object and the directory's entry, each only if it leads to this id.
    pub fn release_name(&self, name: &str, id: &str) -> Result<()> {
        let op = WriteOp::new()?;
        let contents = sized(id);
        // SAFETY: the op is live and copies the contents, and a null result pointer is allowed.
        unsafe {
            sys::rados_write_op_cmpext(op.0, contents.as_ptr().cast(), contents.len(), 0, ptr::null_mut());
            sys::rados_write_op_remove(op.0);
        }
        match op.apply(self, &id_object(name), 0) {
            Ok(()) | Err(Errno(libc::ENOENT | MISMATCH..)) => {}
            Err(errno) => return Err(errno),
        }
        let request = [sized(name), sized(id)].concat();
        match write_method(c"rbd", c"dir_remove_image", &request)?.apply(self, DIRECTORY, 0) {
            Err(Errno(libc::ENOENT | libc::ESTALE)) => Ok(()),
            removed => removed,
        }
    }

    pub fn has_header(&self, id: &str) -> Result<bool> {
        let header = header_object(id);
        Ok(self.last_written(&header)?.is_some() && self.attribute(&header, PLACEHOLDER_ATTRIBUTE)?.is_none())
    }

    /// Takes the place of a header that has not been written, so that a create which is still under way
    /// fails instead of finishing. EEXIST: the header is there.
    pub fn block_header(&self, id: &str) -> Result<()> {
        let op = WriteOp::new()?;
        // SAFETY: the op is live and copies the name and the value, and librados ignores the category.
        unsafe {
            sys::rados_write_op_create(op.0, sys::LIBRADOS_CREATE_EXCLUSIVE, ptr::null());
            sys::rados_write_op_setxattr(op.0, PLACEHOLDER_ATTRIBUTE.as_ptr(), c"1".as_ptr(), 1);
        }
        match op.apply(self, &header_object(id), sys::LIBRADOS_OPERATION_FULL_FORCE) {
            Err(Errno::EXISTS) if self.attribute(&header_object(id), PLACEHOLDER_ATTRIBUTE)?.is_some() => {
                Ok(())
            }
            blocked => blocked,
        }
    }

    /// Removes what `block_header` made, and never a real header.
    pub fn unblock_header(&self, id: &str) -> Result<()> {
        let op = WriteOp::new()?.if_attribute_is(PLACEHOLDER_ATTRIBUTE, "1");
        // SAFETY: the op is live.
        unsafe { sys::rados_write_op_remove(op.0) };
        match op.apply(self, &header_object(id), 0) {
            Err(Errno::NOT_FOUND | Errno::CANCELED) => Ok(()),
            removed => removed,
        }
    }
}
