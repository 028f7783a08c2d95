//! Creates, grows and deletes Ceph RBD images for Kubernetes and over gRPC.
//!
//! The library's public part is the gRPC client. With `default-features = false` it links no Ceph
//! library.
//!
//! ```no_run
//! use rbd_sidecar::v1::{GetImageRequest, ImageRef};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let mut client = rbd_sidecar::client::connect(rbd_sidecar::client::DEFAULT_ENDPOINT, None).await?;
//! let image = ImageRef { pool: "kube".into(), name: "data".into(), ..Default::default() };
//! let reply = client.get_image(GetImageRequest { image: Some(image), ..Default::default() }).await?;
//! println!("{:?}", reply.into_inner().image);
//! # Ok(())
//! # }
//! ```

mod ceph_files;
pub mod client;
// The shim needs only part of the model.
#[cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]
mod model;
#[doc(hidden)]
pub mod shim;
pub mod v1;

#[cfg(feature = "server")]
mod app;
#[cfg(feature = "server")]
mod ceph;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
mod commands;
#[cfg(feature = "server")]
mod controllers;
#[cfg(all(test, feature = "server"))]
mod docs_tests;
#[cfg(feature = "server")]
mod fault;
#[cfg(feature = "server")]
mod grpc;
#[cfg(feature = "server")]
mod images;
#[cfg(feature = "server")]
mod kubernetes;
#[cfg(test)]
mod layout_tests;
#[cfg(feature = "server")]
mod telemetry;
#[cfg(feature = "server")]
mod waiting_room;
