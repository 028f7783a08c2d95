//! Drafts the class that takes another's place, and says whether that may happen now.

use std::sync::Arc;

use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::Value;

use crate::commands::migrate::forms::LAST_APPLIED;
use crate::commands::migrate::gates::file_system_objection;
use crate::commands::migrate::image::{check_same_cluster, csi_route};
use crate::commands::migrate::migration::Migration;
use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason as Reason};
use crate::commands::migrate::report::Verdict;
use crate::kubernetes::api::{ApiError, Stored, Whole, as_manifest, manager_of, record_of, remove};
use crate::kubernetes::locate::{Login, VolumeError};
use crate::kubernetes::objects::{Claim, Class, CsiClass, WITHOUT_IN_TREE};
use crate::kubernetes::records::SavedClass;
use crate::model::Pool;

const BINDING_MODE: &str = "volumeBindingMode";

pub async fn draft_class(
    migration: &Migration<'_>,
    old: &Arc<Stored<Whole<StorageClass>>>,
    saved: Option<&SavedClass>,
    remaining: usize,
    verdict: &mut Verdict,
) -> Result<SavedClass, Obstacle> {
    let to = migration.options.to;
    let minor_version = migration.context.store.minor_version();
    let replaced = || Reason::NameTaken.because("someone else has replaced it");
    let class = record_of::<Class>(&old.json)?.ok_or_else(replaced)?;
    let (in_tree, csi) = match (&migration.csi, saved) {
        (Some(csi), _) if class.is_in_tree_rbd() => {
            check_class_cluster(migration, &class).await?;
            let replacement = replacement(migration, csi, &class, &old.json, verdict).await?;
            let objection = class.parameter("fsType").and_then(file_system_objection);
            verdict.obstacles.extend(objection.map(|objection| Reason::CannotMount.because(objection)));
            (as_manifest(&old.json), replacement)
        }
        (None, Some(saved)) if saved.csi["provisioner"] == class.provisioner => {
            migration.check_destination()?;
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
        obstacles.push(Reason::VolumesRemain.because(format!("{remaining} of its volumes have not moved")));
    }
    let claims = migration.context.store.claims.all();
    if let Some(claim) =
        claims.iter().find(|claim| claim.class == class.name && is_being_provisioned(claim, minor_version))
    {
        obstacles.push(Reason::Provisioning.because(format!("claim {} is being provisioned", claim.name)));
    }
    for name in old.json["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str)
    {
        obstacles.push(Reason::ForeignFinalizer.because(format!("it has the finalizer {name}")));
    }
    if let Some(manager) = manager_of(&old.json) {
        verdict.manifest = Some(record.manifest(to).clone());
        obstacles.extend(
            (!migration.options.permissions.allow_managed)
                .then(|| Reason::Managed.because(format!("{manager} manages it"))),
        );
    }
    if let Err(error) =
        migration.context.writer.rehearse_create::<StorageClass>(&class.name, record.manifest(to)).await
    {
        obstacles.push(Reason::CreateRefused.because(error));
    }
    Ok(record)
}

pub async fn replacement(
    migration: &Migration<'_>,
    csi: &CsiClass,
    class: &Class,
    object: &Value,
    verdict: &mut Verdict,
) -> Result<Value, ApiError> {
    let nodes = migration.patiently(|| migration.driver_objects.nodes_with_driver(&csi.driver)).await?;
    let has_topology = !nodes.is_empty() && nodes.values().all(|has_topology| *has_topology);
    let (replacement, notes) = as_csi_class(csi, class, object, has_topology);
    verdict.notes.extend(notes.into_iter().map(String::from));
    Ok(replacement)
}

/// The class that makes with ceph-csi what `old` made in-tree, and notes on where it has to differ.
fn as_csi_class(
    csi: &CsiClass,
    old: &Class,
    old_object: &Value,
    has_topology: bool,
) -> (Value, Vec<&'static str>) {
    let mut parameters = csi.passed_on();
    let mut notes = Vec::from_iter(csi.expand_note);
    if csi.encrypts {
        notes.push(
            "it does not encrypt, unlike --csi-class, since ceph-csi could not then clone the moved volumes",
        );
    }
    parameters.insert("pool".into(), old.parameter("pool").unwrap_or("rbd").into());
    parameters.insert("csi.storage.k8s.io/fstype".into(), old.fs_type().into());
    parameters.extend(old.parameter("dataPool").map(|pool| ("dataPool".into(), pool.into())));

    let mut manifest = as_manifest(old_object);
    if let Some(annotations) = manifest["metadata"].get_mut("annotations") {
        remove(annotations, &[LAST_APPLIED]);
    }
    manifest["provisioner"] = csi.driver.as_str().into();
    manifest["parameters"] = serde_json::json!(parameters);
    if manifest[BINDING_MODE] == "WaitForFirstConsumer" && !has_topology {
        manifest[BINDING_MODE] = "Immediate".into();
        notes.push(
            "it binds at once, since with WaitForFirstConsumer the driver would have to report a topology",
        );
    }
    (manifest, notes)
}

/// Otherwise new claims would silently go to another cluster.
async fn check_class_cluster(migration: &Migration<'_>, class: &Class) -> Result<(), Obstacle> {
    let Some(csi) = &migration.csi else { return Ok(()) };
    let monitors = class.parameter("monitors").unwrap_or_default().parse().map_err(VolumeError::Ceph)?;
    let pool: Pool = class.parameter("pool").unwrap_or("rbd").parse().map_err(VolumeError::Ceph)?;
    let old = migration.context.locator.route(monitors, Login::of_class(class)).await?;
    // A Secret that is named after each claim cannot be tried, and the class's own key serves as well.
    let secret = csi.secrets("", None).ok().map(|secrets| secrets.provisioner).filter(|name| name.is_valid());
    let route = match secret {
        Some(secret) => csi_route(migration.context, csi.cluster(), false, &secret).await?,
        None => {
            let monitors = migration.context.locator.monitors_of_csi(csi.cluster()).await?;
            migration.context.locator.route(monitors, Login::of_class(class)).await?
        }
    };
    check_same_cluster(migration.context, &csi.cluster_id, &route, &pool, Ok(old)).await.map(drop)
}

/// From 1.31 on nothing provisions in-tree, and a claim that waits is freed by the new class.
fn is_being_provisioned(claim: &Claim, minor_version: u32) -> bool {
    claim.unprovisioned.as_ref().is_some_and(|state| {
        state.has_our_finalizer || state.provisioner.is_some() && minor_version < WITHOUT_IN_TREE
    })
}
