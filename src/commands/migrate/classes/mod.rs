//! Re-creates a StorageClass under its own name for the other driver, so that templates need no change.

mod draft;
mod swap;

use std::collections::HashSet;

use k8s_openapi::api::storage::v1::StorageClass;
use uuid::Uuid;

use self::draft::{draft_class, replacement};
use self::swap::ClassSwap;
use super::candidate::Candidate;
use super::migration::Migration;
use super::obstacle::{Obstacle, ObstacleReason as Reason};
use super::report::{ClassEntry, State, Verdict};
use crate::kubernetes::api::{ApiError, Whole, record_of};
use crate::kubernetes::objects::{Class, Driver};
use crate::kubernetes::records::SavedClass;

/// `touched` has the classes of the selected volumes, and `behind` the volumes that have not moved.
pub async fn replace_classes(
    migration: &Migration<'_>,
    touched: &HashSet<&str>,
    behind: &[&Candidate],
    entries: &mut Vec<ClassEntry>,
) -> Result<(), ApiError> {
    let options = &migration.options;
    let scope = &migration.options.scope;
    let saved = migration.patiently(|| migration.context.records().list::<SavedClass>()).await?;
    let mut names: Vec<String> = saved.iter().map(|saved| saved.class.clone()).collect();
    if options.to == Driver::Csi {
        let classes = migration.context.store.classes.all();
        names.extend(classes.iter().filter(|class| class.is_in_tree_rbd()).map(|class| class.name.clone()));
    }
    let is_everything = scope.targets.is_empty() && scope.namespace.is_none() && scope.labels.is_none();
    names.retain(|name| {
        scope.class.as_ref().map_or(is_everything || touched.contains(name.as_str()), |class| class == name)
    });
    names.sort();
    names.dedup();

    for class in names {
        let remaining = behind.iter().filter(|volume| volume.class == class).count();
        // A move back restores a class unasked, so it is no failure if it is not yet the time.
        if remaining > 0 && !options.replace_classes {
            continue;
        }
        let saved = saved.iter().find(|saved| saved.class == class);
        // The entry is in the report even if the run is stopped in the middle.
        let ClassEntry { class, verdict } =
            entries.push_mut(ClassEntry { class, verdict: Verdict::default() });
        if saved.is_some_and(|saved| !saved.is_finished) {
            verdict.state = State::Unfinished;
        }
        if let Err(obstacle) = replace_class(migration, class, saved, remaining, verdict).await {
            verdict.obstacles.push(obstacle);
        }
    }
    Ok(())
}

async fn replace_class(
    migration: &Migration<'_>,
    name: &str,
    saved: Option<&SavedClass>,
    remaining: usize,
    verdict: &mut Verdict,
) -> Result<(), Obstacle> {
    let to = migration.options.to;
    let current = migration.patiently(|| migration.context.reader.get::<Whole<StorageClass>>(name)).await?;
    let is_replaced = |saved: &SavedClass| {
        current.as_ref().is_some_and(|now| now.json["provisioner"] == saved.manifest(to)["provisioner"])
    };
    let (record, old) = match (saved, &current) {
        (Some(saved), _) if is_replaced(saved) => (SavedClass { to, ..saved.clone() }, None),
        (Some(saved), None) if !saved.is_finished => {
            migration.check_destination()?;
            // An earlier release may have drafted one that cannot provision.
            let mut in_tree = saved.in_tree.clone();
            in_tree["metadata"]["uid"] = Uuid::nil().to_string().into();
            let csi = match migration.csi.as_ref().zip(record_of::<Class>(&in_tree)?) {
                Some((csi, class)) => replacement(migration, csi, &class, &in_tree, verdict).await?,
                None => saved.csi.clone(),
            };
            (SavedClass { to, csi, ..saved.clone() }, None)
        }
        (_, Some(old)) => (draft_class(migration, old, saved, remaining, verdict).await?, Some(old)),
        (_, None) => return Err(Reason::Failed.because("it has been deleted")),
    };
    let is_done = old.is_none() && record.is_finished && to == Driver::Csi;
    verdict.state = match old {
        _ if !verdict.obstacles.is_empty() => State::Left,
        Some(_) => State::Ready,
        None if is_done => State::Moved,
        None => State::Unfinished,
    };
    if !migration.options.apply || matches!(verdict.state, State::Left | State::Moved) {
        return Ok(());
    }

    ClassSwap::new(migration.context, record, old.cloned(), verdict).run(&migration.patience).await
}
