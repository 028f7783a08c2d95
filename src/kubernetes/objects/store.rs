//! What we know of the cluster without asking. Watches fill it for `serve`, and one list for a command.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::claim::Claim;
use super::class::Class;
use super::preferences::{AnnotatedNamespace, AnnotatedSet};
use super::table::{Indexed, Table};
use super::volume::Volume;
use crate::kubernetes::api::{Stored, Subject, Unreadable};

#[derive(Default)]
pub struct Store {
    /// Indexed by the name of the image.
    pub volumes: Table<Volume>,
    /// Indexed by the name of the volume.
    pub claims: Table<Claim>,
    /// Indexed by provisioner.
    pub classes: Table<Class>,
    /// These two are filled only for the features that read preferences.
    pub namespaces: Table<AnnotatedNamespace>,
    /// Indexed by namespace.
    pub sets: Table<AnnotatedSet>,
    minor_version: AtomicU32,
}

impl Store {
    /// Each pair of a driver and a clusterID that a volume or a class of ceph-csi's has.
    pub fn csi_clusters(&self) -> BTreeSet<(String, String)> {
        let volumes = self.volumes.all();
        let classes = self.classes.all();
        let of_volumes = volumes.iter().filter_map(|volume| volume.cluster_id());
        let distinct =
            BTreeSet::from_iter(of_volumes.chain(classes.iter().filter_map(|class| class.cluster_id())));
        distinct.into_iter().map(|cluster| (cluster.driver.into(), cluster.id.into())).collect()
    }
    pub async fn loaded(&self) {
        tokio::join!(
            self.volumes.wait_until(|_| true),
            self.claims.wait_until(|_| true),
            self.classes.wait_until(|_| true)
        );
    }

    /// The 30 of 1.30.
    pub fn minor_version(&self) -> u32 {
        self.minor_version.load(Ordering::Relaxed)
    }

    pub fn set_minor_version(&self, version: u32) {
        self.minor_version.store(version, Ordering::Relaxed);
    }

    pub fn class(&self, name: &str) -> Option<Class> {
        self.classes.get(name).map(|class| class.record.clone())
    }

    /// The claim that is bound to the volume.
    pub fn claim_of(&self, volume: &Volume) -> Option<Arc<Stored<Claim>>> {
        self.claims.indexed(&volume.name).into_iter().find(|claim| claim.is_bound)
    }

    /// Where an event about the volume is seen: on its claim, if it has one.
    pub fn subject_of(&self, volume: &Volume) -> Subject {
        self.claim_of(volume).map_or_else(|| volume.subject(), |claim| claim.subject())
    }

    /// The class, if that is an RBD one whose provisioner ought to be at work on the claim.
    pub fn awaited_class(&self, claim: &Claim) -> Option<Class> {
        let state = claim.unprovisioned.as_ref().filter(|_| claim.volume.is_empty() && !claim.is_deleting)?;
        let class = self.class(&claim.class).filter(|class| class.is_in_tree_rbd() || class.is_csi_rbd())?;
        (state.has_selected_node || !class.waits_for_consumer()).then_some(class)
    }

    /// Whether it is a claim for an RBD volume that is gone, or belongs to another claim. A claim that has come
    /// back from a backup may have lost its class too.
    pub fn lacks_volume_of(&self, claim: &Claim) -> bool {
        let volume = self.volumes.get(&claim.volume);
        let is_rbd = volume.is_some()
            || claim.has_rbd_provisioner
            || self.class(&claim.class).is_some_and(|class| class.is_in_tree_rbd() || class.is_csi_rbd());
        let waits_in_vain = !claim.is_bound && !claim.volume.is_empty() && volume.is_none();
        is_rbd && !claim.is_deleting && (claim.is_lost || waits_in_vain)
    }

    pub fn unreadable(&self) -> Vec<Unreadable> {
        [self.volumes.unreadable(), self.claims.unreadable(), self.classes.unreadable()].concat()
    }
}

impl Indexed for Volume {
    fn index(&self) -> &str {
        &self.image
    }
}

impl Indexed for AnnotatedNamespace {
    fn index(&self) -> &str {
        ""
    }
}

impl Indexed for AnnotatedSet {
    fn index(&self) -> &str {
        self.name.namespace()
    }
}

impl Indexed for Claim {
    fn index(&self) -> &str {
        &self.volume
    }
}

impl Indexed for Class {
    fn index(&self) -> &str {
        &self.provisioner
    }
}
