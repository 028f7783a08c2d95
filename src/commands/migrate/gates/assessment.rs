//! Reads all that the gates need to know of one volume, and drafts its move. It changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{DaemonSet, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{PersistentVolume, ReplicationController};
use serde_json::json;
use tokio::time::Instant;

use super::draft::{Draft, draft_to_csi, draft_to_in_tree};
use super::mountable::objection;
use super::rules::{Facts, Host, ScheduledPod};
use crate::commands::migrate::candidate::Candidate;
use crate::commands::migrate::driver_objects::Registered;
use crate::commands::migrate::forms::{Side, final_manifest};
use crate::commands::migrate::image::location_of;
use crate::commands::migrate::last_seen::LastSeen;
use crate::commands::migrate::migration::Migration;
use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason as Reason, Silent};
use crate::commands::migrate::report::{State, VolumeEntry};
use crate::kubernetes::api::{ApiError, ApiErrorKind, NamespacedName, Reader, Rehearsal, Stored, record_of};
use crate::kubernetes::locate::Location;
use crate::kubernetes::objects::{
    AllWorkloads, Claim, Driver, DriverSource, Node, Pod, Volume, VolumeManifest, Workload, WorkloadOf,
};
use crate::kubernetes::records::SavedMove;
use crate::kubernetes::steps::pause;
use crate::kubernetes::users;

pub struct Assessment {
    pub entry: VolumeEntry,
    /// Only if nothing is in its way.
    pub record: Option<SavedMove>,
    pub last_seen: LastSeen,
}

/// An API server that stays silent for `--timeout` ends the run, or each volume would wait for it in turn.
pub async fn assess(migration: &Migration<'_>, candidate: &Candidate) -> Assessment {
    let started = Instant::now();
    loop {
        let assessment = Box::pin(assess_once(migration, candidate)).await;
        if assessment
            .entry
            .verdict
            .obstacles
            .iter()
            .all(|obstacle| obstacle.silent != Some(Silent::ApiServer))
        {
            return assessment;
        }
        if !migration.patience.lasts(started) {
            migration.patience.interrupted.cancel();
            return assessment;
        }
        pause(started).await;
    }
}

async fn assess_once(migration: &Migration<'_>, candidate: &Candidate) -> Assessment {
    let mut entry = candidate.entry();
    let mut last_seen = LastSeen::default();
    let drafted = check(migration, candidate, &mut entry, &mut last_seen).await;
    let record = drafted.map_err(|obstacle| entry.verdict.obstacles.push(obstacle)).ok();
    let record = record.filter(|_| entry.verdict.obstacles.is_empty());
    entry.verdict.state = if record.is_some() { State::Ready } else { State::Left };
    Assessment { entry, record, last_seen }
}

/// Adds to the entry every obstacle that it can find, and returns one that stops the search.
async fn check(
    migration: &Migration<'_>,
    candidate: &Candidate,
    entry: &mut VolumeEntry,
    last_seen: &mut LastSeen,
) -> Result<SavedMove, Obstacle> {
    let reader = &migration.context.reader;
    let to = migration.options.to;
    let changed = || Reason::Failed.because("the PV was deleted or replaced meanwhile");
    let whole = reader.get::<VolumeManifest>(&candidate.volume).await?.ok_or_else(changed)?;
    let object = &whole.record;
    let volume = record_of::<Volume>(object)?.ok_or_else(changed)?;
    if volume.has_rbd_source() != (candidate.driver == Some(Driver::InTree)) {
        return Err(changed());
    }
    let (claim, users) = read_users(migration, &volume).await?;
    *last_seen = LastSeen { volume: Some(Some(whole.clone())), claim: claim.clone() };
    entry.workloads = workloads(&users);
    let nodes = migration.context.fresh.nodes.collect().await?;
    let hosts = hosts(migration, &volume, &users, &nodes);
    let facts = Facts {
        permissions: migration.options.permissions,
        minor_version: migration.context.store.minor_version(),
        volume: &volume,
        object,
        claim: claim.as_ref().map(|claim| &claim.record),
        users: &users,
        hosts: &hosts,
    };
    let obstacles = &mut entry.verdict.obstacles;
    obstacles.extend(facts.obstacles());
    let registered = check_driver(migration, &facts, &nodes, obstacles).await?;

    let Draft { mut record, notes, layout, examined } = match (&candidate.saved, to) {
        (saved, Driver::Csi) => {
            draft_to_csi(migration, &volume, object, saved.as_ref().filter(|_| candidate.is_static())).await?
        }
        (Some(saved), Driver::InTree) => draft_to_in_tree(migration, &volume, object, saved).await?,
        (None, Driver::InTree) => return Err(changed()),
    };
    obstacles.extend(facts.image(&layout, &examined));
    if let DriverSource::Csi(source) = &record.form(to).source {
        let objection = objection(source, layout.features, &facts.mounters(&nodes, &registered));
        obstacles.extend(objection.map(|objection| Reason::CannotMount.because(objection)));
    }
    let location = location_of(migration.context, &record, to.other()).await?;
    obstacles.extend(facts.conditions(&location.image, &examined, &migration.context.state_namespace));
    obstacles.extend(check_sharing(migration, &volume, &location, &record).await);
    obstacles.extend(check_inline_users(migration, &volume, &record).await);
    let capacity = claim.map(|claim| claim.resize.capacity);
    record.pending_from =
        capacity.filter(|&capacity| volume.needs_node() && (1..volume.capacity).contains(&capacity));
    record.pods = users.iter().filter(|user| !user.pod.is_deleting).map(|user| user.pod.uid).collect();
    record.nodes = hosts.iter().map(|host| host.node.clone()).collect();
    if obstacles.iter().all(|obstacle| obstacle.reason == Reason::InUse) {
        obstacles.extend(rehearse(migration, &record, &users).await.err());
    }
    entry.describe(&record);
    entry.verdict.notes = notes;
    Ok(record)
}

async fn read_users(
    migration: &Migration<'_>,
    volume: &Volume,
) -> Result<(Option<Arc<Stored<Claim>>>, Vec<ScheduledPod>), ApiError> {
    let Some(holder) = volume.holder() else { return Ok((None, Vec::new())) };
    let (claim, pods) = tokio::try_join!(
        migration.context.reader.get::<Claim>(&holder.0),
        migration.context.fresh.pods_of(holder)
    )?;
    let mut users = Vec::new();
    for pod in pods.iter().filter(|pod| pod.node.is_some()) {
        users.push(ScheduledPod {
            pod: pod.record.clone(),
            controller: controller_of(&migration.context.reader, pod).await?,
        });
    }
    Ok((claim, users))
}

fn hosts(
    migration: &Migration<'_>,
    volume: &Volume,
    users: &[ScheduledPod],
    nodes: &[Arc<Stored<Node>>],
) -> Vec<Host> {
    // A pod's node that no longer exists counts as not Ready.
    let mut hosts: BTreeMap<_, _> =
        users.iter().filter_map(|user| Some((user.pod.node.clone()?, false))).collect();
    for node in nodes {
        if hosts.contains_key(&*node.name)
            || node.volumes.lists(&volume.pool, &volume.image, migration.context.store.minor_version())
        {
            hosts.insert(node.name.to_string(), node.is_ready);
        }
    }
    hosts.into_iter().map(|(node, is_ready)| Host { node, is_ready }).collect()
}

/// Returns the nodes that have ceph-csi's driver.
async fn check_driver(
    migration: &Migration<'_>,
    facts: &Facts<'_>,
    nodes: &[Arc<Stored<Node>>],
    obstacles: &mut Vec<Obstacle>,
) -> Result<Registered, ApiError> {
    let Some(csi) = &migration.csi else {
        obstacles.extend(facts.placement(nodes, "in-tree", None));
        return Ok(Registered::new());
    };

    let registered = migration.driver_objects.nodes_with_driver(&csi.driver).await?;
    if migration.driver_objects.is_installed(&csi.driver).await? {
        obstacles.extend(facts.placement(nodes, &csi.driver, Some(&registered)));
    } else {
        obstacles.push(Reason::DriverMissing.because(format!("there is no CSIDriver {}", csi.driver)));
    }
    Ok(registered)
}

async fn check_sharing(
    migration: &Migration<'_>,
    volume: &Volume,
    location: &Location,
    record: &SavedMove,
) -> Option<Obstacle> {
    let store = &migration.context.store;
    let others = users::others_than(migration.context, &volume.name, location).await;
    if let Some(other) = others.volumes.first() {
        return Some(Reason::ImageShared.because(other));
    }
    if let Some(unknown) = others.unknown.first() {
        return Some(Reason::ImageShared.because(format!("{unknown}, and may have the same image")));
    }
    // A static volume's handle is the image's name alone, and a node takes two of one handle for one disk.
    let is_static = record.to == Driver::Csi && record.journal.is_none();
    let of_the_same_name =
        store.volumes.indexed(&volume.image).into_iter().find(|other| is_static && other.name != volume.name);
    of_the_same_name.map(|other| {
        Reason::HandleTaken.because(format!("{} has an image of the same name", other.subject()))
    })
}

/// A workload that names the image itself would no longer find it after a rename.
async fn check_inline_users(
    migration: &Migration<'_>,
    volume: &Volume,
    record: &SavedMove,
) -> Option<Obstacle> {
    if record.in_tree.image_name == record.csi.image_name || record.to == Driver::InTree {
        return None;
    }
    let read =
        || AllWorkloads::read(&migration.context.reader, migration.context.store.minor_version(), None);
    let AllWorkloads { found, missed } = migration.workloads.get_or_init(read).await;
    let path = volume.image_path();
    let user = found.iter().find(|named| named.workload.inline_images().any(|image| image == path));
    let user =
        user.map(|user| Reason::ImageShared.because(format!("{} has it as an inline volume", user.object())));
    user.or(missed.first().map(|(_, why)| Reason::Failed.because(why)))
}

/// Has the API server judge the evictions, the new PV and the way back, without doing any of it.
async fn rehearse(
    migration: &Migration<'_>,
    record: &SavedMove,
    users: &[ScheduledPod],
) -> Result<(), Obstacle> {
    let writer = &migration.context.writer;
    let refusal = |reason: Reason| {
        move |error: ApiError| {
            if error.kind == ApiErrorKind::Unreachable { error.into() } else { reason.because(error) }
        }
    };
    for side in [Side::New, Side::Old] {
        writer
            .rehearse_create::<PersistentVolume>(&record.volume, &final_manifest(record, side))
            .await
            .map_err(refusal(Reason::CreateRefused))?;
    }
    for user in users.iter().filter(|_| migration.options.permissions.restart_pods) {
        writer
            .evict(&user.pod.name, user.pod.uid, Rehearsal::Yes)
            .await
            .map_err(|error| Reason::EvictionRefused.because(error))?;
    }
    for attachment in migration.driver_objects.attachments_of(&record.replaced).await? {
        writer.rehearse_patch(&attachment, json!({})).await?;
    }
    Ok(())
}

/// As `kubectl` would name them. People know the Deployment, not its ReplicaSet.
fn workloads(users: &[ScheduledPod]) -> Vec<String> {
    let name = |ScheduledPod { pod, controller }: &ScheduledPod| {
        let above = controller.as_ref().and_then(|workload| workload.controller.as_ref());
        match above.filter(|owner| owner.kind == "Deployment").or(pod.controller.as_ref()) {
            Some(owner) => format!("{}/{}", owner.kind.to_lowercase(), owner.name),
            None => format!("pod/{}", pod.name.name()),
        }
    };
    let mut names: Vec<_> = users.iter().map(name).collect();
    names.sort();
    names.dedup();
    names
}

/// Only of the kinds that are last_seen to replace an evicted pod.
async fn controller_of(reader: &Reader, pod: &Pod) -> Result<Option<Workload>, ApiError> {
    let Some(owner) = &pod.controller else { return Ok(None) };
    let key = &NamespacedName::new(pod.name.namespace(), &owner.name).0;
    let workload = match (owner.api_version.as_str(), owner.kind.as_str()) {
        ("apps/v1", "StatefulSet") => {
            reader.get::<WorkloadOf<StatefulSet>>(key).await?.map(|found| found.0.clone())
        }
        ("apps/v1", "ReplicaSet") => {
            reader.get::<WorkloadOf<ReplicaSet>>(key).await?.map(|found| found.0.clone())
        }
        ("apps/v1", "DaemonSet") => {
            reader.get::<WorkloadOf<DaemonSet>>(key).await?.map(|found| found.0.clone())
        }
        ("v1", "ReplicationController") => {
            reader.get::<WorkloadOf<ReplicationController>>(key).await?.map(|found| found.0.clone())
        }
        _ => None,
    };
    Ok(workload.filter(|workload| Some(workload.uid) == owner.uid))
}
