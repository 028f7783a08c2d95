//! Reads all that the gates need to know of one volume, and drafts its move. It changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::CSIDriver;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::draft::Draft;
use super::forms::manifest;
use super::gates::{Facts, User};
use super::nodes::{Node, Registered};
use super::observe::Known;
use super::obstacle::{Obstacle, ObstacleReason as Reason, Silent};
use super::plan::Side;
use super::report::{State, VolumeEntry};
use super::select::Candidate;
use super::{Migration, mountable};
use crate::kubernetes::api::{ApiError, ApiErrorKind, Rehearsal, Stored, Whole, record_of};
use crate::kubernetes::users;
use crate::kubernetes::volumes::{AllWorkloads, Claim, Driver, Location, SavedMove, Volume};

pub struct Survey {
    pub entry: VolumeEntry,
    /// Only if nothing is in its way.
    pub record: Option<SavedMove>,
    pub known: Known,
}

impl Migration<'_> {
    /// An API server that stays silent for `--timeout` ends the run, or each volume would wait for it in turn.
    pub(super) async fn survey(&self, candidate: &Candidate) -> Survey {
        let started = Instant::now();
        loop {
            let survey = self.survey_once(candidate).await;
            if survey
                .entry
                .verdict
                .obstacles
                .iter()
                .all(|obstacle| obstacle.silent != Some(Silent::ApiServer))
            {
                return survey;
            }
            if !self.is_patient(started) {
                self.interrupted.cancel();
                return survey;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn survey_once(&self, candidate: &Candidate) -> Survey {
        let (mut entry, mut known) = (candidate.entry(), Known::default());
        let drafted = self.check(candidate, &mut entry, &mut known).await;
        let record = drafted.map_err(|obstacle| entry.verdict.obstacles.push(obstacle)).ok();
        let record = record.filter(|_| entry.verdict.obstacles.is_empty());
        entry.verdict.state = if record.is_some() { State::Ready } else { State::Left };
        Survey { entry, record, known }
    }

    /// Adds to the entry every obstacle that it can find, and returns one that stops the search.
    async fn check(
        &self,
        candidate: &Candidate,
        entry: &mut VolumeEntry,
        known: &mut Known,
    ) -> Result<SavedMove, Obstacle> {
        let (reader, to) = (&self.context.reader, self.options.to);
        let changed = || Reason::Failed.because("the PV was deleted or replaced meanwhile");
        let whole = reader.get::<Whole<PersistentVolume>>(&candidate.volume).await?.ok_or_else(changed)?;
        let (object, volume) = (&whole.json, record_of::<Volume>(&whole.json)?.ok_or_else(changed)?);
        if volume.has_rbd_source() != (candidate.driver == Some(Driver::InTree)) {
            return Err(changed());
        }
        let (claim, users) = self.read_users(&volume).await?;
        *known = Known { volume: Some(Some(whole.clone())), claim: claim.clone() };
        entry.workloads = workloads(&users);
        let nodes = self.cluster.nodes().await?;
        let hosts = self.hosts(&volume, &users, &nodes);
        let facts = Facts {
            permissions: self.options.permissions,
            minor_version: self.context.store.minor_version(),
            volume: &volume,
            object,
            claim: claim.as_ref().map(|claim| &claim.record),
            users: &users,
            hosts: &hosts,
        };
        let obstacles = &mut entry.verdict.obstacles;
        obstacles.extend(facts.obstacles());
        let registered = self.check_driver(&facts, &nodes, obstacles).await?;

        let Draft { mut record, notes, layout, examined } = match (&candidate.saved, to) {
            (saved, Driver::Csi) => {
                self.draft_to_csi(&volume, object, saved.as_ref().filter(|_| candidate.is_static())).await?
            }
            (Some(saved), Driver::InTree) => self.draft_to_in_tree(&volume, object, saved).await?,
            (None, Driver::InTree) => return Err(changed()),
        };
        obstacles.extend(facts.image(&layout, &examined));
        if to == Driver::Csi {
            let objection = mountable::objection(
                &record.csi.source,
                layout.features,
                &facts.mounters(&nodes, &registered),
            );
            obstacles.extend(objection.map(|objection| Reason::CannotMount.because(objection)));
        }
        let location = self.location_of(&record, to.other()).await?;
        obstacles.extend(facts.conditions(&location.image, &examined, &self.context.state_namespace));
        obstacles.extend(self.check_sharing(&volume, &location, &record).await);
        obstacles.extend(self.check_inline_users(&volume, &record).await);
        let capacity = claim.map(|claim| claim.progress.capacity);
        record.pending_from =
            capacity.filter(|&capacity| volume.needs_node() && (1..volume.capacity).contains(&capacity));
        record.pods = users.iter().filter(|user| !user.pod.is_deleting).map(|user| user.pod.uid).collect();
        record.nodes = hosts.iter().map(|(node, _)| node.clone()).collect();
        if obstacles.iter().all(|obstacle| obstacle.reason == Reason::InUse) {
            obstacles.extend(self.rehearse(&record, &users).await.err());
        }
        entry.describe(&record);
        entry.verdict.notes = notes;
        Ok(record)
    }

    async fn read_users(&self, volume: &Volume) -> Result<(Option<Arc<Stored<Claim>>>, Vec<User>), ApiError> {
        let Some(holder) = volume.holder() else { return Ok((None, Vec::new())) };
        let (claim, pods) =
            tokio::try_join!(self.context.reader.get::<Claim>(&holder.0), self.cluster.pods_using(holder))?;
        let mut users = Vec::new();
        for pod in pods.iter().filter(|pod| pod.node.is_some()) {
            users.push(User { pod: pod.record.clone(), controller: self.cluster.controller_of(pod).await? });
        }
        Ok((claim, users))
    }

    fn hosts(&self, volume: &Volume, users: &[User], nodes: &[Arc<Stored<Node>>]) -> Vec<(String, bool)> {
        // A pod's node that no longer exists counts as not Ready.
        let mut hosts: BTreeMap<_, _> =
            users.iter().filter_map(|user| Some((user.pod.node.clone()?, false))).collect();
        for node in nodes {
            if hosts.contains_key(&*node.name)
                || node.attachments.lists(&volume.pool, &volume.image, self.context.store.minor_version())
            {
                hosts.insert(node.name.to_string(), node.is_ready);
            }
        }
        hosts.into_iter().collect()
    }

    /// Returns the nodes that have ceph-csi's driver.
    async fn check_driver(
        &self,
        facts: &Facts<'_>,
        nodes: &[Arc<Stored<Node>>],
        obstacles: &mut Vec<Obstacle>,
    ) -> Result<Registered, ApiError> {
        let Some(csi) = &self.csi else {
            obstacles.extend(facts.placement(nodes, "in-tree", None));
            return Ok(Registered::new());
        };
        let is_installed = || async {
            Ok::<_, ApiError>(self.context.reader.get::<Whole<CSIDriver>>(&csi.driver).await?.is_some())
        };
        let registered = self.cluster.nodes_with_driver(&csi.driver).await?;
        if *self.is_driver_installed.get_or_try_init(is_installed).await? {
            obstacles.extend(facts.placement(nodes, &csi.driver, Some(&registered)));
        } else {
            obstacles.push(Reason::DriverMissing.because(format!("there is no CSIDriver {}", csi.driver)));
        }
        Ok(registered)
    }

    async fn check_sharing(
        &self,
        volume: &Volume,
        location: &Location,
        record: &SavedMove,
    ) -> Option<Obstacle> {
        let store = &self.context.store;
        let others = users::others_than(self.context, &volume.name, location).await;
        if let Some(other) = others.volumes.first() {
            return Some(Reason::ImageShared.because(other));
        }
        if let Some(unknown) = others.unknown.first() {
            return Some(Reason::ImageShared.because(format!("{unknown}, and may have the same image")));
        }
        // A static volume's handle is the image's name alone, and a node takes two of one handle for one disk.
        let is_static = record.to == Driver::Csi && record.journal.is_none();
        let namesake = store
            .volumes
            .indexed(&volume.image)
            .into_iter()
            .find(|other| is_static && other.name != volume.name);
        namesake.map(|other| {
            Reason::HandleTaken.because(format!("{} has an image of the same name", other.subject()))
        })
    }

    /// A workload that names the image itself would no longer find it after a rename.
    async fn check_inline_users(&self, volume: &Volume, record: &SavedMove) -> Option<Obstacle> {
        if record.in_tree.image_name == record.csi.image_name || record.to == Driver::InTree {
            return None;
        }
        let read = || AllWorkloads::read(&self.context.reader, self.context.store.minor_version(), None);
        let (AllWorkloads { found, missed }, path) =
            (self.workloads.get_or_init(read).await, volume.image_path());
        let user = found.iter().find(|named| named.workload.inline_images().any(|image| image == path));
        let user = user
            .map(|user| Reason::ImageShared.because(format!("{} has it as an inline volume", user.object())));
        user.or(missed.first().map(|(_, why)| Reason::Failed.because(why)))
    }

    /// Has the API server judge the evictions, the new PV and the way back, without doing any of it.
    async fn rehearse(&self, record: &SavedMove, users: &[User]) -> Result<(), Obstacle> {
        let writer = &self.context.writer;
        let refusal = |reason: Reason| {
            move |error: ApiError| {
                if error.kind == ApiErrorKind::Unreachable { error.into() } else { reason.because(error) }
            }
        };
        for side in [Side::New, Side::Old] {
            writer
                .rehearse_create::<PersistentVolume>(&record.volume, &manifest(record, side))
                .await
                .map_err(refusal(Reason::CreateRefused))?;
        }
        for user in users.iter().filter(|_| self.options.permissions.restart_pods) {
            writer
                .evict(&user.pod.name, user.pod.uid, Rehearsal::Yes)
                .await
                .map_err(|error| Reason::EvictionRefused.because(error))?;
        }
        for attachment in self.cluster.attachments_of(&record.replaced).await? {
            writer.rehearse_patch(&attachment, json!({})).await?;
        }
        Ok(())
    }
}

/// As `kubectl` would name them. People know the Deployment, not its ReplicaSet.
fn workloads(users: &[User]) -> Vec<String> {
    let name = |User { pod, controller }: &User| {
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
