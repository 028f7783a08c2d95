//! What the jobs on snapshots note on an image's header, for a later call. All of it is a stored format.

use std::ffi::{CStr, CString};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ceph::{Errno, header_object};
use crate::images::context::JobContext;
use crate::images::errors::JobResult;
use crate::model::Parent;

const ROLLBACK: &CStr = c"rbd-sidecar.rollback";
const ORIGIN: &CStr = c"rbd-sidecar.origin";

/// A rollback that has begun and not ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct UnfinishedRollback {
    pub snapshot_id: u64,
    /// Of the image, before librbd gave it the snapshot's.
    pub size: u64,
}

impl UnfinishedRollback {
    pub fn of(context: &JobContext, image_id: &str) -> JobResult<Option<Self>> {
        read(context, image_id, ROLLBACK)
    }

    pub fn store(mark: Option<Self>, context: &JobContext, image_id: &str) -> JobResult<()> {
        write(context, image_id, ROLLBACK, mark)
    }
}

/// The snapshot that a clone was made from. librbd forgets it when the clone is flattened.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub pool_id: i64,
    pub image_id: String,
    pub snapshot_id: u64,
}

impl From<Parent> for Origin {
    fn from(Parent { pool_id, image_id, snapshot_id, .. }: Parent) -> Self {
        Self { pool_id, image_id, snapshot_id }
    }
}

impl Origin {
    pub fn of(context: &JobContext, clone_id: &str) -> JobResult<Option<Self>> {
        read(context, clone_id, ORIGIN)
    }

    pub fn store(self, context: &JobContext, clone_id: &str) -> JobResult<()> {
        write(context, clone_id, ORIGIN, Some(self))
    }
}

/// Tells the protection that a clone of ours needed from one that somebody has set to keep the snapshot.
pub struct OurProtection<'a> {
    pub image_id: &'a str,
    pub snapshot_id: u64,
}

impl OurProtection<'_> {
    pub fn is_noted(&self, context: &JobContext) -> JobResult<bool> {
        Ok(read(context, self.image_id, &self.attribute()?)?.unwrap_or(false))
    }

    pub fn note(&self, context: &JobContext, is_ours: bool) -> JobResult<()> {
        write(context, self.image_id, &self.attribute()?, is_ours.then_some(true))
    }

    fn attribute(&self) -> Result<CString, Errno> {
        CString::new(format!("rbd-sidecar.protected.{}", self.snapshot_id)).map_err(|_| Errno::INVALID)
    }
}

fn read<T: DeserializeOwned>(context: &JobContext, image_id: &str, name: &CStr) -> JobResult<Option<T>> {
    let text = context.io.attribute(&header_object(image_id), name)?;
    Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
}

fn write(context: &JobContext, image_id: &str, name: &CStr, value: Option<impl Serialize>) -> JobResult<()> {
    let text = value.map(|value| serde_json::json!(value).to_string());
    Ok(context.io.set_attribute(&header_object(image_id), name, text.as_deref())?)
}
