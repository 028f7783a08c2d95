//! An image's header, read in one request where librbd's open takes a dozen.

use super::IoCtx;
use super::ffi::{Result, optional};
use super::methods::Attributes;
use super::wire::Reader;
use crate::model::Features;

const NO_SNAPSHOT: [u8; 8] = (u64::MAX - 1).to_le_bytes();
/// The kernel maps no image with a longer chain of parents.
const MAX_PARENTS: usize = 16;

/// The object that holds a format 2 image's metadata, and that its clients watch.
pub fn header_object(id: &str) -> String {
    format!("rbd_header.{id}")
}

pub struct Header {
    pub size: u64,
    pub features: Features,
    pub object_size: u64,
    /// What the names of its data objects have before the dot and their number.
    pub object_prefix: String,
    pub data_pool_id: Option<i64>,
    /// Hidden ones too, from the newest.
    pub snapshot_ids: Vec<u64>,
    pub attributes: Attributes,
    parent: Option<ParentLink>,
}

#[derive(Clone)]
struct ParentLink {
    pool_id: i64,
    namespace: String,
    image_id: String,
}

impl Header {
    pub fn has_parent(&self) -> bool {
        self.parent.is_some()
    }

    /// Whether it has no parent, no snapshots and no features but these, so that the header says all of it.
    pub fn is_simple(&self, features: Features) -> bool {
        features.contains(self.features) && !self.has_parent() && self.snapshot_ids.is_empty()
    }
}

fn size_in(reply: &[u8]) -> Result<u64> {
    let mut reader = Reader(reply);
    let _order = reader.u8()?;
    reader.u64()
}

fn parent_in(reply: &[u8]) -> Result<Option<ParentLink>> {
    let mut fields = Reader(reply).structure()?;
    let link = ParentLink {
        pool_id: fields.u64()?.cast_signed(),
        namespace: fields.text()?,
        image_id: fields.text()?,
    };
    Ok((link.pool_id >= 0).then_some(link))
}

pub(super) fn snapshot_ids_in(reply: &[u8]) -> Result<Vec<u64>> {
    let mut context = Reader(reply);
    let _sequence = context.u64()?;
    context.list(Reader::u64)
}

impl IoCtx<'_> {
    pub fn size_in_header(&self, id: &str) -> Result<u64> {
        size_in(&self.read_method(&header_object(id), c"rbd", c"get_size", &NO_SNAPSHOT)?)
    }

    pub fn header(&self, id: &str) -> Result<Header> {
        let calls = [
            (c"get_size", &NO_SNAPSHOT[..]),
            (c"get_features", &NO_SNAPSHOT),
            (c"parent_get", &[]),
            (c"get_snapcontext", &[]),
            (c"get_object_prefix", &[]),
            (c"get_data_pool", &[]),
        ];
        let ([size, features, parent, snapshots, prefix, data_pool], attributes) =
            self.read_methods_and_attributes(&header_object(id), c"rbd", calls)?;
        Ok(Header {
            size: size_in(&size)?,
            features: Features(Reader(&features).u64()?),
            object_size: 1_u64.checked_shl(Reader(&size).u8()?.into()).unwrap_or(0),
            object_prefix: Reader(&prefix).text()?,
            data_pool_id: Some(Reader(&data_pool).u64()?.cast_signed()).filter(|id| *id >= 0),
            snapshot_ids: snapshot_ids_in(&snapshots)?,
            parent: parent_in(&parent)?,
            attributes,
        })
    }

    /// Those of the header, or none if there is no header.
    pub fn image_attributes(&self, id: &str) -> Result<Attributes> {
        let read = optional(self.read_methods_and_attributes(&header_object(id), c"rbd", []))?;
        Ok(read.map(|([], attributes)| attributes).unwrap_or_default())
    }

    /// The snapshots that an open reads: those of the image, and of each of its parents.
    pub(super) fn snapshots_to_read(&self, header: &Header) -> Result<usize> {
        let mut count = header.snapshot_ids.len();
        let mut link = header.parent.clone();
        for _ in 0..MAX_PARENTS {
            let Some(ParentLink { pool_id, namespace, image_id }) = link else { break };
            let parent =
                IoCtx::open(self.rados, &self.rados.pool_name(pool_id)?, &namespace)?.header(&image_id)?;
            count += parent.snapshot_ids.len();
            link = parent.parent;
        }
        Ok(count)
    }
}
