//! The one answer to "who uses this image?", as far as Kubernetes knows. What Ceph shows, which is ceph-csi's
//! journal and the marks of moves, is checked by the jobs themselves.
//!
//! A caller first reads the [`Evidence`] that it needs, and then asks that for the [`Users`] of one image.
//! What could not be read is part of the answer, so that no caller takes it for nobody.

mod evidence;
mod fresh;
mod guard;
mod mounts;
mod refusal;

use std::fmt;

pub use self::evidence::Evidence;
pub use self::guard::KubernetesGuard;
use self::mounts::PodUser;
use super::api::{ApiError, Unreadable};
use super::context::Context;
use super::locate::Location;
use super::objects::{Source, Volume};

#[derive(Debug, Default)]
pub struct Users {
    /// Of any kind and in any phase, in order of name.
    pub volumes: Vec<VolumeUser>,
    pub pods: Vec<PodUser>,
    /// Those that still list the image as attached or in use.
    pub nodes: Vec<String>,
    pub unknown: Vec<Unknown>,
}

impl Users {
    /// The PVs that an entry in ceph-csi's journal can stand for. Any other PV of the entry's name has a twin in
    /// another Kubernetes cluster, whose pods we cannot see.
    pub fn csi_volumes(&self) -> Vec<String> {
        let is_csi =
            |volume: &Volume| matches!(*volume.source, Source::ManagedCsi { .. } | Source::Migrated { .. });
        let in_use = self
            .volumes
            .iter()
            .map(|user| &user.volume)
            .filter(|volume| is_csi(volume) && !volume.is_released());
        in_use.map(|volume| volume.name.to_string()).collect()
    }
}

/// A volume that has, or may have, a given image.
#[derive(Debug, Clone, PartialEq)]
pub struct VolumeUser {
    pub volume: Box<Volume>,
    /// False if its cluster or ours could not be asked.
    pub is_certain: bool,
    /// Whether `migrate` is replacing the PV. It may then exist only in the record of that move.
    pub is_moving: bool,
}

impl fmt::Display for VolumeUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.is_certain { "points" } else { "cannot be shown not to point" };
        write!(f, "{} {verb} at the same image", self.volume.subject())
    }
}

/// Why there may be more users.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Unknown {
    #[error(transparent)]
    Unreadable(Unreadable),
    #[error(transparent)]
    Api(ApiError),
}

/// The users of a volume's image but for that volume, as far as the store knows.
pub async fn others_than(context: &Context, volume: &str, location: &Location) -> Users {
    let evidence = Evidence::stored(&context.store, location.image.name.as_str());
    let mut users = evidence.users_of_volume(context, volume, location).await;
    users.volumes.retain(|user| *user.volume.name != *volume);
    users
}
