use futures::future::BoxFuture;

use crate::model::{ImageRef, Result};

/// Has the last word before a job destroys data, from knowledge that Ceph does not have.
pub trait Guard: Send + Sync {
    /// Asked at each attempt, under the image's lease and just before the write.
    fn approve<'a>(&'a self, fsid: &'a str, image: &'a ImageRef) -> BoxFuture<'a, Result<()>>;
}

/// Takes note of an image that is about to go to the trash. It cannot stop that.
pub trait TrashObserver: Send + Sync {
    /// Returns the `NAMESPACE/NAME` of the claim whose image it is, if that is known.
    fn note<'a>(&'a self, trashing: ImageToTrash<'a>) -> BoxFuture<'a, Option<String>>;
}

pub struct ImageToTrash<'a> {
    pub fsid: &'a str,
    pub image: &'a ImageRef,
    pub id: &'a str,
    pub trash_seconds: u64,
}
