//! The keys of `rbd image-meta`, without opening the image. No client is told, so these are not for `conf_` keys.

use std::collections::BTreeMap;

use super::ffi::{Result, optional};
use super::methods::write_method;
use super::wire::{Reader, number, sized};
use super::{IoCtx, header_object};

/// More than any tool writes under one prefix.
const KEYS_PER_PREFIX: u64 = 64;

impl IoCtx<'_> {
    pub fn image_metadata(&self, id: &str, prefix: &str) -> Result<BTreeMap<String, String>> {
        let request = [&sized(prefix)[..], &KEYS_PER_PREFIX.to_le_bytes()].concat();
        let reply = self.read_method(&header_object(id), c"rbd", c"metadata_list", &request)?;
        let entries = Reader(&reply).list(|entry| Ok((entry.text()?, entry.text()?)))?;
        Ok(entries.into_iter().filter(|(key, _)| key.starts_with(prefix)).collect())
    }

    /// ENOENT: the image is not there.
    pub fn set_image_metadata(&self, id: &str, entries: &[(&str, &str)]) -> Result<()> {
        let mut request = number(entries.len() as u64).to_vec();
        request.extend(entries.iter().flat_map(|(key, value)| [sized(key), sized(value)].concat()));
        write_method(c"rbd", c"metadata_set", &request)?.if_exists().apply(self, &header_object(id), 0)
    }

    pub fn remove_image_metadata(&self, id: &str, key: &str) -> Result<()> {
        let op = write_method(c"rbd", c"metadata_remove", &sized(key))?.if_exists();
        optional(op.apply(self, &header_object(id), 0)).map(drop)
    }
}
