use futures::future::BoxFuture;

use crate::model::{ImageRef, Result};

/// Has the last word before a job destroys data, from knowledge that Ceph does not have.
pub trait Guard: Send + Sync {
    /// Asked at each attempt, under the image's lease and just before the write.
    fn approve<'a>(&'a self, fsid: &'a str, image: &'a ImageRef) -> BoxFuture<'a, Result<()>>;
}
