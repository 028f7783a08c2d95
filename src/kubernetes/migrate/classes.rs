//! Re-creates a StorageClass under its own name for the other driver, so that templates need no change.

use std::collections::HashSet;
use std::sync::Arc;

use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::Value;
use uuid::Uuid;

use super::Migration;
use super::csi_class::{BINDING_MODE, CsiClass};
use super::forms::texts;
use super::mountable::file_system_objection;
use super::obstacle::{Obstacle, ObstacleReason as Reason};
use super::report::{ClassEntry, State, Verdict};
use super::select::Candidate;
use crate::fault::hold_at;
use crate::kubernetes::api::{ApiError, ApiErrorKind, Stored, Whole, as_manifest, manager_of, record_of};
use crate::kubernetes::volumes::growth::WITHOUT_IN_TREE;
use crate::kubernetes::volumes::{Claim, Class, Driver, Login, Saved, SavedClass, VolumeError};
use crate::model::Pool;

const DEFAULT_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

impl Migration<'_> {
    /// `touched` has the classes of the selected volumes, and `behind` the volumes that have not moved.
    pub(super) async fn replace_classes(
        &self,
        touched: &HashSet<&str>,
        behind: &[&Candidate],
        entries: &mut Vec<ClassEntry>,
    ) -> Result<(), ApiError> {
        let (options, scope) = (&self.options, &self.options.scope);
        let saved = self
            .patiently(|| Saved::<SavedClass>::list(&self.context.reader, &self.context.state_namespace))
            .await?;
        let mut names: Vec<String> = saved.iter().map(|saved| saved.0.class.clone()).collect();
        if options.to == Driver::Csi {
            let classes = self.context.store.classes.all();
            names.extend(
                classes.iter().filter(|class| class.is_in_tree_rbd()).map(|class| class.name.clone()),
            );
        }
        let is_everything = scope.targets.is_empty() && scope.namespace.is_none() && scope.labels.is_none();
        names.retain(|name| {
            scope
                .class
                .as_ref()
                .map_or(is_everything || touched.contains(name.as_str()), |class| class == name)
        });
        names.sort();
        names.dedup();

        for class in names {
            let remaining = behind.iter().filter(|volume| volume.class == class).count();
            // A move back restores a class unasked, so it is no failure if it is not yet the time.
            if remaining > 0 && !options.replace_classes {
                continue;
            }
            let saved = saved.iter().find(|saved| saved.0.class == class).map(|saved| &saved.0);
            // The entry is in the report even if the run is stopped in the middle.
            let ClassEntry { class, verdict } =
                entries.push_mut(ClassEntry { class, verdict: Verdict::default() });
            if saved.is_some_and(|saved| !saved.is_finished) {
                verdict.state = State::Unfinished;
            }
            if let Err(obstacle) = self.replace_class(class, saved, remaining, verdict).await {
                verdict.obstacles.push(obstacle);
            }
        }
        Ok(())
    }

    async fn replace_class(
        &self,
        name: &str,
        saved: Option<&SavedClass>,
        remaining: usize,
        verdict: &mut Verdict,
    ) -> Result<(), Obstacle> {
        let (writer, to) = (&self.context.writer, self.options.to);
        let current = self.patiently(|| self.context.reader.get::<Whole<StorageClass>>(name)).await?;
        let is_replaced = |saved: &SavedClass| {
            current.as_ref().is_some_and(|now| now.json["provisioner"] == form(saved, to)["provisioner"])
        };
        let (record, old) = match (saved, &current) {
            (Some(saved), _) if is_replaced(saved) => (SavedClass { to, ..saved.clone() }, None),
            (Some(saved), None) if !saved.is_finished => {
                self.check_destination()?;
                // An earlier release may have drafted one that cannot provision.
                let mut in_tree = saved.in_tree.clone();
                in_tree["metadata"]["uid"] = Uuid::nil().to_string().into();
                let csi = match self.csi.as_ref().zip(record_of::<Class>(&in_tree)?) {
                    Some((csi, class)) => self.replacement(csi, &class, &in_tree, verdict).await?,
                    None => saved.csi.clone(),
                };
                (SavedClass { to, csi, ..saved.clone() }, None)
            }
            (_, Some(old)) => (self.draft_class(old, saved, remaining, verdict).await?, Some(old)),
            (_, None) => return Err(Reason::Failed.because("it has been deleted")),
        };
        let is_done = old.is_none() && record.is_finished && to == Driver::Csi;
        verdict.state = match (verdict.obstacles.is_empty(), old) {
            (false, _) => State::Left,
            (true, Some(_)) => State::Ready,
            (true, None) if is_done => State::Moved,
            (true, None) => State::Unfinished,
        };
        if !self.options.apply || matches!(verdict.state, State::Left | State::Moved) {
            return Ok(());
        }

        verdict.state = State::Unfinished;
        if let Some(old) = old {
            self.patiently(|| async { self.save(&record, &mut None).await }).await?;
            hold_at("class-saved");
            match self.patiently(|| writer.delete(old)).await {
                // An attempt that got no answer has landed.
                Err(error) if error.kind == ApiErrorKind::NotFound => {}
                deleted => deleted?,
            }
            hold_at("class-deleted");
        }
        if old.is_some() || current.is_none() {
            // Until this works, no claim of the class is served.
            (|| writer.create::<StorageClass>(name, form(&record, to)))
                .retry(
                    ExponentialBuilder::new()
                        .without_max_times()
                        .with_total_delay(Some(self.options.timeout)),
                )
                .when(|error| error.kind == ApiErrorKind::Unreachable)
                .await?;
            hold_at("class-created");
        }
        verdict.notes.extend(self.classless_claims(form(&record, to)).await?);
        match to {
            Driver::InTree => self.drop_record::<SavedClass>(name).await?,
            Driver::Csi => self.save(&SavedClass { is_finished: true, ..record }, &mut None).await?,
        }
        verdict.state = State::Moved;
        Ok(())
    }

    async fn draft_class(
        &self,
        old: &Arc<Stored<Whole<StorageClass>>>,
        saved: Option<&SavedClass>,
        remaining: usize,
        verdict: &mut Verdict,
    ) -> Result<SavedClass, Obstacle> {
        let (to, minor_version) = (self.options.to, self.context.store.minor_version());
        let replaced = || Reason::NameTaken.because("someone else has replaced it");
        let class = record_of::<Class>(&old.json)?.ok_or_else(replaced)?;
        let (in_tree, csi) = match (&self.csi, saved) {
            (Some(csi), _) if class.is_in_tree_rbd() => {
                self.check_class_cluster(&class).await?;
                let replacement = self.replacement(csi, &class, &old.json, verdict).await?;
                let objection = class.parameter("fsType").and_then(file_system_objection);
                verdict.obstacles.extend(objection.map(|objection| Reason::CannotMount.because(objection)));
                (as_manifest(&old.json), replacement)
            }
            (None, Some(_)) if minor_version >= WITHOUT_IN_TREE => {
                return Err(Reason::InTreeUnavailable
                    .because(format!("Kubernetes 1.{minor_version} cannot mount spec.rbd")));
            }
            (None, Some(saved)) if saved.csi["provisioner"] == class.provisioner => {
                // What someone has changed since, such as the default mark, stays changed.
                let mut in_tree = as_manifest(&old.json);
                for field in ["provisioner", "parameters", BINDING_MODE] {
                    in_tree[field] = saved.in_tree[field].clone();
                }
                (in_tree, as_manifest(&old.json))
            }
            _ => return Err(replaced()),
        };
        let record = SavedClass { class: class.name.clone(), to, is_finished: false, in_tree, csi };

        let obstacles = &mut verdict.obstacles;
        if remaining > 0 {
            obstacles
                .push(Reason::VolumesRemain.because(format!("{remaining} of its volumes have not moved")));
        }
        let claims = self.context.store.claims.all();
        if let Some(claim) = claims
            .iter()
            .find(|claim| claim.class == class.name && is_being_provisioned(claim, minor_version))
        {
            obstacles
                .push(Reason::Provisioning.because(format!("claim {} is being provisioned", claim.name)));
        }
        for name in texts(&old.json["metadata"]["finalizers"]) {
            obstacles.push(Reason::ForeignFinalizer.because(format!("it has the finalizer {name}")));
        }
        if let Some(manager) = manager_of(&old.json) {
            verdict.manifest = Some(form(&record, to).clone());
            obstacles.extend(
                (!self.options.permissions.allow_managed)
                    .then(|| Reason::Managed.because(format!("{manager} manages it"))),
            );
        }
        if let Err(error) =
            self.context.writer.rehearse_create::<StorageClass>(&class.name, form(&record, to)).await
        {
            obstacles.push(Reason::CreateRefused.because(error));
        }
        Ok(record)
    }

    async fn replacement(
        &self,
        csi: &CsiClass,
        class: &Class,
        object: &Value,
        verdict: &mut Verdict,
    ) -> Result<Value, ApiError> {
        let nodes = self.patiently(|| self.cluster.nodes_with_driver(&csi.driver)).await?;
        let has_topology = !nodes.is_empty() && nodes.values().all(|has_topology| *has_topology);
        let (replacement, notes) = csi.replacement(class, object, has_topology);
        verdict.notes.extend(notes);
        Ok(replacement)
    }

    /// Otherwise new claims would silently go to another cluster.
    async fn check_class_cluster(&self, class: &Class) -> Result<(), Obstacle> {
        let Some(csi) = &self.csi else { return Ok(()) };
        let monitors = class.parameter("monitors").unwrap_or_default().parse().map_err(VolumeError::Ceph)?;
        let pool: Pool = class.parameter("pool").unwrap_or("rbd").parse().map_err(VolumeError::Ceph)?;
        let old = self.context.locator.route(monitors, Login::of_class(class)).await?;
        // A Secret that is named after each claim cannot be tried, and the class's own key serves as well.
        let secret = csi
            .secrets(&Default::default())
            .ok()
            .map(|secrets| secrets.provisioner)
            .filter(|name| name.is_valid());
        let route = match secret {
            Some(secret) => self.csi_route(&csi.cluster_id, false, &secret).await?,
            None => {
                let monitors = self.context.locator.monitors_of_csi(&csi.cluster_id).await?;
                self.context.locator.route(monitors, Login::of_class(class)).await?
            }
        };
        self.check_same_cluster(csi, &route, &pool, Ok(old)).await.map(drop)
    }

    /// A claim that was created while the default class was away got none.
    async fn classless_claims(&self, class: &Value) -> Result<Vec<String>, ApiError> {
        if !DEFAULT_MARKS.iter().any(|mark| class["metadata"]["annotations"][mark] == "true") {
            return Ok(Vec::new());
        }
        self.context.refresh().await?;
        let mut claims = self.context.store.claims.all();
        claims.retain(|claim| claim.class.is_empty() && claim.volume.is_empty());
        let note = |claim: &Claim| {
            format!(
                "claim {} has no class, perhaps because it was created meanwhile; before 1.26, create it again",
                claim.name
            )
        };
        Ok(claims.iter().map(|claim| note(claim)).collect())
    }
}

fn form(record: &SavedClass, driver: Driver) -> &Value {
    if driver == Driver::Csi { &record.csi } else { &record.in_tree }
}

/// From 1.31 on nothing provisions in-tree, and a claim that waits is freed by the new class.
fn is_being_provisioned(claim: &Claim, minor_version: u32) -> bool {
    claim.unprovisioned.as_ref().is_some_and(|state| {
        state.has_our_finalizer || state.provisioner.is_some() && minor_version < WITHOUT_IN_TREE
    })
}
