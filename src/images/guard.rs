use futures::future::BoxFuture;

use crate::model::{ImageRef, Pool, Result};

/// Has the last word before a job destroys data, from knowledge that Ceph does not have.
pub trait Guard: Send + Sync {
    /// Asked at each attempt, under the image's lease and just before the write. For a rollback it returns the
    /// ceph-csi PVs whose pods and nodes it has checked.
    fn approve<'a>(&'a self, destruction: Destruction<'a>) -> BoxFuture<'a, Result<Vec<String>>>;
}

pub struct Destruction<'a> {
    pub image: ImageIdentity<'a>,
    pub id: &'a str,
    pub harm: Harm,
    /// The caller's word that the image's volumes need not keep it.
    pub allow_bound: bool,
    /// It goes because nothing refers to it. So any PV or VolumeSnapshotContent keeps it.
    pub is_orphan: bool,
}

/// An image's name, and as much as is known of the cluster and the pool that it is in.
#[derive(Clone, Copy)]
pub struct ImageIdentity<'a> {
    pub fsid: Option<&'a str>,
    pub pool: &'a Pool,
    pub pool_id: Option<i64>,
    pub name: &'a str,
}

impl<'a> ImageIdentity<'a> {
    pub fn new(image: &'a ImageRef, pool: Option<&'a PoolIdentity>) -> Self {
        Self {
            fsid: pool.map(|pool| &*pool.fsid),
            pool: &image.pool,
            pool_id: pool.map(|pool| pool.pool_id),
            name: image.name.as_str(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    Delete,
    Shrink,
    Purge,
    Rollback { shrinks: bool },
}

/// Takes note of an image that is about to go to the trash. It cannot stop that.
pub trait TrashObserver: Send + Sync {
    /// Returns the `NAMESPACE/NAME` of the claim whose image it is, if that is known.
    fn note<'a>(&'a self, trashing: ImageToTrash<'a>) -> BoxFuture<'a, Option<String>>;
}

pub struct ImageToTrash<'a> {
    pub image: ImageIdentity<'a>,
    pub fsid: &'a str,
    pub id: &'a str,
    pub trash_seconds: u64,
}

/// A pool's name can pass to another. These cannot.
#[derive(Clone)]
pub struct PoolIdentity {
    pub fsid: String,
    pub pool_id: i64,
}
