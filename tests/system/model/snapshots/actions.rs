//! The calls of the snapshots' model.

use fastrand::Rng;
use rbd_sidecar::client::Client;
use rbd_sidecar::v1;

use crate::harness::*;

pub const SNAPSHOTS: [&str; 3] = ["s0", "s1", "s2"];
pub const CLONES: [&str; 2] = ["c0", "c1"];

/// All are about one image, or about the clones of its snapshots.
#[derive(Debug, Clone, Copy, PartialEq, strum::IntoStaticStr)]
pub enum Action {
    Grow { size: i64 },
    Take { snapshot: &'static str },
    Delete { snapshot: &'static str },
    RollBack { snapshot: &'static str },
    Clone { snapshot: &'static str, clone: &'static str, flatten: bool },
    DeleteClone { clone: &'static str },
}

pub const DONE: &str = "done";
/// The replica was killed.
pub const LOST: &str = "no answer";

impl Action {
    pub fn choose(rng: &mut Rng, size: i64) -> Self {
        let snapshot = rng.choice(SNAPSHOTS).unwrap();
        let clone = rng.choice(CLONES).unwrap();
        match rng.u8(..20) {
            0..2 => Self::Grow { size: size + MIB },
            2..7 => Self::Take { snapshot },
            7..10 => Self::Delete { snapshot },
            10..14 => Self::RollBack { snapshot },
            14..17 => Self::Clone { snapshot, clone, flatten: rng.bool() },
            _ => Self::DeleteClone { clone },
        }
    }

    /// `DONE`, `LOST` or a reason.
    pub async fn call(self, client: Client, image: &str) -> String {
        match self.request(client, image).await.map_err(Failure::from) {
            Ok(()) => DONE.into(),
            Err(failure) if failure.reason.is_empty() => LOST.into(),
            Err(failure) => {
                assert!(self.possible_refusals().contains(&&*failure.reason), "{self:?}: {failure:?}");
                failure.reason
            }
        }
    }

    /// `IMAGE_IN_USE` can also be the watch of a replica that has just been killed.
    fn possible_refusals(self) -> &'static [&'static str] {
        match self {
            Self::Grow { .. } => &[],
            Self::Take { .. } => &["ROLLBACK_UNFINISHED"],
            Self::DeleteClone { .. } => &["IMAGE_IN_USE"],
            Self::Delete { .. } => &["SNAPSHOT_NOT_FOUND", "SNAPSHOT_HAS_CLONES", "ROLLBACK_UNFINISHED"],
            Self::RollBack { .. } => &["SNAPSHOT_NOT_FOUND", "IMAGE_IN_USE"],
            Self::Clone { .. } => {
                &["SNAPSHOT_NOT_FOUND", "IMAGE_EXISTS", "IMAGE_INCOMPLETE", "IMAGE_NOT_FOUND"]
            }
        }
    }

    async fn request(self, mut client: Client, image: &str) -> tonic::Result<()> {
        let of_image = |name| snapshot_reference(image, name);
        let copy = |name| reference(&format!("{image}-{name}"));
        match self {
            Self::Grow { size } => {
                let request = v1::ResizeImageRequest {
                    image: reference(image),
                    size_bytes: size,
                    ..Default::default()
                };
                client.resize_image(request).await.map(drop)
            }
            Self::Take { snapshot } => {
                let request =
                    v1::CreateSnapshotRequest { snapshot: of_image(snapshot), ..Default::default() };
                client.create_snapshot(request).await.map(drop)
            }
            Self::Delete { snapshot } => {
                let request =
                    v1::DeleteSnapshotRequest { snapshot: of_image(snapshot), ..Default::default() };
                client.delete_snapshot(request).await.map(drop)
            }
            Self::RollBack { snapshot } => {
                let request = v1::RollbackImageRequest { snapshot: of_image(snapshot), ..Default::default() };
                client.rollback_image(request).await.map(drop)
            }
            Self::Clone { snapshot, clone, flatten } => {
                let snapshot = of_image(snapshot);
                let image = copy(clone);
                client
                    .clone_image(v1::CloneImageRequest { snapshot, image, flatten, ..Default::default() })
                    .await
                    .map(drop)
            }
            Self::DeleteClone { clone } => {
                let request =
                    v1::DeleteImageRequest { image: copy(clone), allow_missing: true, ..Default::default() };
                client.delete_image(request).await.map(drop)
            }
        }
    }
}
