//! A volume in an operator's words, as `volumes` lists it and as the audit's findings name it.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};

use super::api::{NamespacedName, Reader, Selection};
use super::fullness::Fullness;
use super::locate::{Location, VolumeError};
use super::objects::{
    AllWorkloads, Claim, NamedWorkload, Node, Phase, ResizeCondition, Source, Store, Volume,
};
use crate::images::{Surveyed, Usage};
use crate::model::{ImageCondition, UnfinishedWork};

/// Their own workloads, such as pods, are known by the name of the owner.
const BUILT_IN_OWNERS: [&str; 7] =
    ["CronJob", "DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet"];

/// What is unknown, or does not apply, is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct VolumeSummary {
    pub claim: Option<NamespacedName>,
    pub volume: Option<String>,
    /// Like `statefulset/db`.
    pub workloads: Vec<String>,
    pub kind: Option<&'static str>,
    pub class: Option<String>,
    pub image: Option<String>,
    pub requested_bytes: Option<u64>,
    pub size_bytes: Option<u64>,
    pub state: Option<VolumeState>,
    /// A node's name, or else an address, for each watcher.
    pub mapped_on: Option<Vec<String>>,
    pub snapshots: Option<Vec<String>>,
    pub conditions: Option<Vec<ExplainedCondition>>,
    /// Only when asked for, since it can take long.
    pub usage: Option<Usage>,
    /// Likewise, and only while it is mounted.
    pub fullness: Option<Fullness>,
}

impl VolumeSummary {
    /// About what `fstrim` would free, if that is worth telling. What a snapshot holds stays until that goes.
    pub fn trimmable(&self) -> Option<u64> {
        self.fullness?.trimmable(self.usage?.allocated_without_snapshots)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExplainedCondition {
    pub condition: ImageCondition,
    pub message: String,
}

pub fn how_to_restore(image: &str, id: &str) -> String {
    format!("image {image} is in the trash; bring it back with `rbd-sidecar restore {image} --id {id}`")
}

/// The names are a promise to users.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum VolumeState {
    Bound,
    Growing,
    GrowingOnNode,
    Available,
    Held,
    Released,
    Failed,
    Pending,
    Lost,
    ImageMissing,
    ImageTooSmall,
    RollbackUnfinished,
    MoveUnfinished,
    FlattenUnfinished,
    Unchecked,
}

pub struct Describer<'a> {
    store: &'a Store,
    by_namespace: HashMap<&'a str, Vec<&'a NamedWorkload>>,
    nodes: HashMap<IpAddr, String>,
}

impl<'a> Describer<'a> {
    pub async fn new(reader: &Reader, store: &'a Store, workloads: &'a AllWorkloads) -> Self {
        let mut by_namespace = HashMap::<_, Vec<_>>::new();
        for named in &workloads.found {
            by_namespace.entry(named.name.namespace()).or_default().push(named);
        }
        // Without the right to list nodes, addresses stand in for their names.
        let nodes = reader.collect::<Node>(&Selection::default()).await.unwrap_or_default();
        let nodes = nodes
            .iter()
            .flat_map(|node| node.addresses.iter().map(|&address| (address, node.identity.key.to_string())));
        Self { store, by_namespace, nodes: nodes.collect() }
    }

    pub fn claim(&self, claim: &Claim) -> VolumeSummary {
        let label = |named: &&NamedWorkload| match &named.workload.controller {
            Some(owner) if named.kind == "pod" && !BUILT_IN_OWNERS.contains(&&*owner.kind) => {
                Some(format!("{}/{}", owner.kind.to_lowercase(), owner.name))
            }
            Some(owner) if BUILT_IN_OWNERS.contains(&&*owner.kind) && !claim.is_ephemeral => None,
            _ => Some(format!("{}/{}", named.kind, named.name.name())),
        };
        let neighbours = self.by_namespace.get(claim.name.namespace()).into_iter().flatten();
        let users = neighbours.filter(|named| named.workload.has_claim(named.name.name(), claim.name.name()));
        VolumeSummary {
            claim: Some(claim.name.clone()),
            workloads: BTreeSet::from_iter(users.filter_map(label)).into_iter().collect(),
            class: Some(claim.class.to_string()).filter(|class| !class.is_empty()),
            requested_bytes: Some(claim.request),
            ..VolumeSummary::default()
        }
    }

    pub fn lost_claim(&self, claim: &Claim) -> VolumeSummary {
        VolumeSummary {
            volume: Some(claim.volume.to_string()),
            state: Some(VolumeState::Lost),
            ..self.claim(claim)
        }
    }

    pub fn volume(
        &self,
        volume: &Volume,
        location: Option<&Location>,
        image: Result<&Surveyed, &VolumeError>,
    ) -> VolumeSummary {
        let explain = |(location, image): (&Location, &Surveyed)| {
            let explain = |condition: &ImageCondition| ExplainedCondition {
                condition: condition.clone(),
                message: condition.explain(&location.image),
            };
            image.conditions().iter().map(explain).collect()
        };
        let claim = self.claim_of(volume);
        let details = image.ok().and_then(|image| image.details.as_ref());
        VolumeSummary {
            size_bytes: image.ok().map(|image| image.size),
            // Only ceph-csi's configuration knows the RADOS namespace, and only Ceph the name of a pool's id.
            image: Some(location.map_or_else(|| volume.image_path(), |location| location.image.to_string())),
            state: Some(state(volume, claim.as_ref(), image)),
            conditions: location.zip(image.ok()).map(explain),
            mapped_on: details
                .map(|details| details.watchers.iter().map(|watcher| self.host(&watcher.address)).collect()),
            snapshots: details.map(|details| details.snapshots.clone()),
            ..self.unread(volume)
        }
    }

    /// As much as Kubernetes knows.
    pub fn unread(&self, volume: &Volume) -> VolumeSummary {
        let kind = match *volume.source {
            Source::InTree { .. } | Source::Migrated { .. } => "in-tree",
            Source::StaticCsi { .. } => "static",
            Source::ManagedCsi { .. } => "csi",
            Source::Flex => "flex",
        };
        VolumeSummary {
            claim: volume.claim.clone(),
            volume: Some(volume.name.to_string()),
            kind: Some(kind),
            class: Some(volume.class.to_string()).filter(|class| !class.is_empty()),
            image: Some(volume.image_path()),
            state: Some(VolumeState::Unchecked),
            ..self.claim_of(volume).map(|claim| self.claim(&claim)).unwrap_or_default()
        }
    }

    fn claim_of(&self, volume: &Volume) -> Option<Claim> {
        self.store
            .claim_of(volume)
            .filter(|claim| volume.claim_uid == Some(claim.uid))
            .map(|claim| claim.record.clone())
    }

    /// A watcher's address is like `10.0.0.7:0/123456`.
    fn host(&self, address: &str) -> String {
        match address.split('/').next().and_then(|socket| socket.parse::<SocketAddr>().ok()) {
            Some(socket) => self.nodes.get(&socket.ip()).cloned().unwrap_or_else(|| socket.ip().to_string()),
            None => address.into(),
        }
    }
}

fn state(volume: &Volume, claim: Option<&Claim>, image: Result<&Surveyed, &VolumeError>) -> VolumeState {
    if let Some(condition) = image.ok().and_then(|image| image.conditions().first()) {
        return match condition.work {
            UnfinishedWork::Rollback { .. } => VolumeState::RollbackUnfinished,
            UnfinishedWork::Move { .. } => VolumeState::MoveUnfinished,
            UnfinishedWork::Flatten => VolumeState::FlattenUnfinished,
        };
    }
    let size = image.map(|image| image.size);
    let growing = claim.filter(|claim| claim.request > claim.resize.capacity);
    let is_up_to_the_node = |claim: &Claim| {
        volume.capacity >= claim.request
            && claim.resize.conditions.contains(&ResizeCondition::FileSystemResizePending)
    };
    match (size, growing, volume.phase) {
        (Err(error), ..) if error.is_missing_image() => VolumeState::ImageMissing,
        (Err(_), ..) => VolumeState::Unchecked,
        (Ok(size), ..) if size < volume.capacity => VolumeState::ImageTooSmall,
        (_, Some(claim), _) if is_up_to_the_node(claim) => VolumeState::GrowingOnNode,
        (_, Some(_), _) => VolumeState::Growing,
        (.., Phase::Bound) => VolumeState::Bound,
        (.., Phase::Available) => VolumeState::Available,
        (.., Phase::Released) if volume.hold.is_some() => VolumeState::Held,
        (.., Phase::Released) => VolumeState::Released,
        (.., Phase::Failed) => VolumeState::Failed,
        (.., Phase::Pending) => VolumeState::Pending,
    }
}
