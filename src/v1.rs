//! The messages and the client of `rbd.v1.ImageService`.
//!
//! Later releases add fields, so build messages with `..Default::default()`.
#![allow(missing_docs)]

tonic::include_proto!("rbd.v1");

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster")
            .field("monitors", &self.monitors)
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

impl From<&crate::model::SnapshotRef> for SnapshotRef {
    fn from(snapshot: &crate::model::SnapshotRef) -> Self {
        Self { image: Some((&snapshot.image).into()), name: snapshot.name.to_string() }
    }
}

impl From<&crate::model::ImageRef> for ImageRef {
    fn from(image: &crate::model::ImageRef) -> Self {
        let pool = &image.pool;
        Self {
            pool: pool.name.to_string(),
            namespace: pool.namespace_str().to_owned(),
            name: image.name.to_string(),
        }
    }
}
