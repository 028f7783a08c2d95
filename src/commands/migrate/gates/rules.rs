//! Everything that must hold before a volume is touched. No I/O. When in doubt, the volume is left.

use std::sync::Arc;

use super::scheduling::admits;
use crate::commands::migrate::driver_objects::Registered;
use crate::commands::migrate::image::is_own_move;
use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason as Reason};
use crate::commands::migrate::options::Permissions;
use crate::images::{Examined, JournalState};
use crate::kubernetes::api::Stored;
use crate::kubernetes::objects::is_own_finalizer;
use crate::kubernetes::objects::{
    Claim, Node, Pod, ResizeCondition, Volume, VolumeManifest, WITHOUT_IN_TREE, Workload,
};
use crate::model::size::human;
use crate::model::{ImageRef, Layout};

/// A pod that is on a node with the volume.
pub struct ScheduledPod {
    pub pod: Pod,
    /// `None` if it has none, or one of a kind that we cannot read.
    pub controller: Option<Workload>,
}

pub struct Facts<'a> {
    pub permissions: Permissions,
    pub minor_version: u32,
    pub volume: &'a Volume,
    pub object: &'a VolumeManifest,
    pub claim: Option<&'a Claim>,
    pub users: &'a [ScheduledPod],
    /// The nodes that have a pod with the volume or list it.
    pub hosts: &'a [Host],
}

pub struct Host {
    pub node: String,
    pub is_ready: bool,
}

impl Facts<'_> {
    pub fn obstacles(&self) -> Vec<Obstacle> {
        let mut found = Vec::from_iter(self.lifecycle());
        found.extend(self.access());
        found.extend(self.ownership());
        for Host { node, .. } in self.hosts.iter().filter(|host| !host.is_ready) {
            found.push(
                Reason::NodeNotReady
                    .because(format!("node {node} has it and is not Ready, so it may still write")),
            );
        }
        match (self.users, self.hosts.first()) {
            ([], Some(Host { node, is_ready: true })) => {
                found.push(Reason::InUseElsewhere.because(format!("node {node} still lists it")))
            }
            ([], _) => {}
            (users, _) => found.extend(self.restart(users)),
        }
        found
    }

    fn lifecycle(&self) -> Option<Obstacle> {
        let volume = self.volume;
        if self.object.is_deleting() || volume.is_released() && volume.reclaims_by_deleting {
            return Some(Reason::Deleting.because("the PV is waiting for deletion"));
        }
        let holder = volume.holder()?;
        let Some(claim) =
            self.claim.filter(|claim| Some(claim.uid) == volume.claim_uid && !claim.is_deleting)
        else {
            return Some(Reason::Deleting.because(format!("claim {holder} is being deleted")));
        };
        let is_growing =
            claim.request > volume.capacity || claim.resize.conditions.contains(&ResizeCondition::Resizing);
        // From 1.31 on nothing can grow an in-tree volume, and the move is what frees its claim.
        let can_grow = !volume.has_rbd_source() || self.minor_version < WITHOUT_IN_TREE;
        if !claim.is_bound || *claim.volume != *volume.name {
            Some(Reason::Binding.because(format!("claim {holder} is not Bound to it")))
        } else if claim.is_ephemeral {
            Some(
                Reason::EphemeralClaim
                    .because(format!("claim {holder} is a pod's own, and an eviction would delete it")),
            )
        } else if is_growing && can_grow {
            Some(
                Reason::Expanding
                    .because(format!("claim {holder} is being expanded to {}", human(claim.request))),
            )
        } else {
            None
        }
    }

    /// The in-tree plugin ignores access modes, and ceph-csi does not.
    fn access(&self) -> Option<Obstacle> {
        let volume = self.volume;
        if !volume.has_rbd_source() {
            return None;
        }
        if volume.read_write_many && !volume.is_block {
            return Some(Reason::SharedFileSystem.because("it is a ReadWriteMany file system"));
        }
        let modes = &self.object.spec.access_modes;
        // ceph-csi hears only of the first mode, and for this one does not look for other nodes.
        let is_shared = volume.read_write_many && modes.iter().all(|mode| mode != "ReadWriteOnce");
        if is_shared && !self.permissions.allow_shared_block {
            let detail =
                "it is ReadWriteMany, and unlike the in-tree plugin ceph-csi then lets a second node map it";
            return Some(Reason::SharedBlockDevice.because(detail));
        }
        // Kubelet ignores `readOnly` in a PV, so only the pod's word counts.
        let claim = volume.claim.as_ref().filter(|_| modes.iter().all(|mode| mode == "ReadOnlyMany"))?;
        let writes = |user: &&ScheduledPod| {
            user.pod.claims.iter().any(|used| used.claim_name == claim.name() && !used.read_only)
        };
        let writer = &self.users.iter().find(writes)?.pod.name;
        Some(
            Reason::MountedWritable
                .because(format!("it is ReadOnlyMany, but pod {writer} mounts it writable")),
        )
    }

    fn ownership(&self) -> Vec<Obstacle> {
        let mut found = Vec::new();
        for name in self.object.metadata.finalizers.iter().filter(|name| !is_own_finalizer(name)) {
            found.push(Reason::ForeignFinalizer.because(format!("the PV has the finalizer {name}")));
        }
        if let Some(manager) = self.object.manager().filter(|_| !self.permissions.allow_managed) {
            found.push(Reason::Managed.because(format!("{manager} manages the PV")));
        }
        found
    }

    fn restart(&self, users: &[ScheduledPod]) -> Vec<Obstacle> {
        let names = Vec::from_iter(users.iter().map(|user| user.pod.name.name())).join(", ");
        let mut found: Vec<_> = users.iter().filter_map(|user| self.eviction(user)).collect();
        if users.len() > 1 && !self.permissions.restart_all_pods {
            found.push(Reason::SeveralPods.because(format!("{} pods use it: {names}", users.len())));
        }
        if !self.permissions.restart_pods {
            found.push(Reason::InUse.because(format!("it is used by {names}")));
        }
        found
    }

    fn eviction(&self, ScheduledPod { pod, controller }: &ScheduledPod) -> Option<Obstacle> {
        let never = |why: &str| Some(Reason::PodNotReplaceable.because(format!("pod {} {why}", pod.name)));
        let Some(owner) = &pod.controller else { return never("has no controller to start it again") };
        match controller {
            None if owner.kind == "Job" => never("is a Job's, which would count the eviction as a failure"),
            None => never(&format!("belongs to {} {}, which may not start it again", owner.kind, owner.name)),
            Some(workload) if workload.is_deleting => never("belongs to a workload that is being deleted"),
            Some(workload) if workload.has_node_name => {
                never("has nodeName in its template, so nothing would hold back its successor")
            }
            Some(workload) if owner.kind == "StatefulSet" && workload.is_rolling_out => Some(
                Reason::RollingOut
                    .because(format!("StatefulSet {} is in the middle of a rollout", owner.name)),
            ),
            Some(_) if pod.has_local_data && !self.permissions.delete_local_data => {
                Some(Reason::LocalData.because(format!("pod {} has emptyDir or ephemeral volumes", pod.name)))
            }
            Some(_) => None,
        }
    }

    /// `registered` has the nodes on which the driver runs; `None` for the in-tree plugin, which all have.
    pub fn placement(
        &self,
        nodes: &[Arc<Stored<Node>>],
        driver: &str,
        registered: Option<&Registered>,
    ) -> Option<Obstacle> {
        if registered.is_some_and(Registered::is_empty) {
            return Some(Reason::DriverMissing.because(format!("driver {driver} is registered on no node")));
        }
        let affinity = self.object.node_affinity();
        self.users.iter().find_map(|ScheduledPod { pod, .. }| {
            let mut possible =
                nodes.iter().filter(|node| admits(node, &pod.constraints, affinity.as_ref())).peekable();
            if possible.peek().is_none() {
                return Some(
                    Reason::PodNotReplaceable
                        .because(format!("no node would take a successor of pod {}", pod.name)),
                );
            }
            let node = &possible
                .find(|node| registered.is_some_and(|registered| !registered.contains_key(&node.name)))?
                .name;
            Some(
                Reason::DriverMissing
                    .because(format!("pod {} may go to node {node}, which lacks driver {driver}", pod.name)),
            )
        })
    }

    /// The nodes that may come to mount the volume with the driver.
    pub fn mounters<'n>(&self, nodes: &'n [Arc<Stored<Node>>], registered: &Registered) -> Vec<&'n Node> {
        let affinity = self.object.node_affinity();
        let is_possible = |node: &&Node| {
            self.users.is_empty()
                || self.users.iter().any(|user| admits(node, &user.pod.constraints, affinity.as_ref()))
        };
        nodes
            .iter()
            .map(|node| &node.record)
            .filter(|node| registered.contains_key(&node.name))
            .filter(is_possible)
            .collect()
    }

    /// The mark of this very move, whose record has been lost, is in nobody's way.
    pub fn conditions(&self, image: &ImageRef, examined: &Examined, own_namespace: &str) -> Vec<Obstacle> {
        let others = examined
            .conditions
            .iter()
            .filter(|condition| !is_own_move(&condition.work, &self.volume.name, own_namespace));
        others
            .map(|condition| {
                Reason::ImageUnfinished.because(format!("image {image}: {}", condition.explain(image)))
            })
            .collect()
    }

    pub fn image(&self, layout: &Layout, examined: &Examined) -> Vec<Obstacle> {
        let mut found = Vec::new();
        let image = self.volume.image_path();
        if layout.size < self.volume.capacity {
            let size = human(layout.size);
            let capacity = human(self.volume.capacity);
            found.push(
                Reason::ImageTooSmall
                    .because(format!("image {image} has {size}, and the PV says {capacity}")),
            );
        }
        if examined.journal == JournalState::Foreign {
            let detail = format!(
                "ceph-csi's journal has the UUID of {image} or the name of the PV for another volume"
            );
            found.push(Reason::JournalTaken.because(detail));
        }
        // A node maps an image once, however many of its pods use it.
        if examined.watchers.len() > self.hosts.len() {
            let addresses =
                Vec::from_iter(examined.watchers.iter().map(|watcher| watcher.address.as_str())).join(", ");
            found.push(
                Reason::InUseElsewhere
                    .because(format!("image {image} has more watchers than nodes: {addresses}")),
            );
        }
        found
    }
}
