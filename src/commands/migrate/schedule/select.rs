//! Which volumes a run is about, and which of them have to move together.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Namespace;
use uuid::Uuid;

use crate::commands::migrate::candidate::Candidate;
use crate::commands::migrate::error::MigrateError;
use crate::commands::migrate::migration::Migration;
use crate::commands::migrate::obstacle::ObstacleReason as Reason;
use crate::commands::migrate::options::Scope;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, Selection, Whole};
use crate::kubernetes::objects::{Claim, Driver, NamedObject, Source, WorkloadOf};
use crate::kubernetes::records::{DeletedClaim, SavedClass, SavedMove};

/// By the name of the volume.
pub async fn candidates(migration: &Migration<'_>) -> Result<BTreeMap<String, Candidate>, ApiError> {
    let store = &migration.context.store;
    let mut all = unmoved(migration).await?;
    for record in migration.context.records().list::<SavedMove>().await? {
        let now = store.volumes.get(&record.volume);
        // A finished record outlives its volume, whose name may since have gone to another.
        if record.is_finished
            && now.as_ref().is_none_or(|now| *now.image != *record.csi.image_name || now.has_rbd_source())
        {
            continue;
        }

        let candidate = Candidate {
            volume: record.volume.clone(),
            claim: now.as_ref().map_or_else(|| record.replaced.claim(), |now| now.claim.clone()),
            class: record.replaced.class().into(),
            image: format!("{}/{}", record.image.pool, record.csi.image_name),
            driver: record.is_finished.then_some(Driver::Csi),
            saved: Some(record.clone()),
            obstacle: None,
        };
        all.insert(record.volume.clone(), candidate);
    }
    Ok(all)
}

/// Those that are in-tree, and those that a user would look for among them.
async fn unmoved(migration: &Migration<'_>) -> Result<BTreeMap<String, Candidate>, ApiError> {
    let Context { store, state_namespace, .. } = migration.context;
    let to = migration.options.to;
    let undeletes = migration.context.records().list_unfinished::<DeletedClaim>().await?;
    let mut all = Vec::new();
    for volume in store.volumes.all() {
        let is_flex = *volume.source == Source::Flex;
        let obstacle = if to == Driver::InTree {
            None
        } else if is_flex {
            Some(
                Reason::FlexVolume.because("it is a FlexVolume, which does not say how to reach its cluster"),
            )
        } else {
            let is_undeleting = undeletes.iter().any(|saved| *saved.lifetime.volume_name == *volume.name);
            is_undeleting.then(|| {
                Reason::ImageUnfinished
                    .because("`rbd-sidecar undelete` has not finished bringing it back; run that again")
            })
        };
        if volume.has_rbd_source() || is_flex && to == Driver::Csi {
            all.push(Candidate {
                volume: volume.name.to_string(),
                claim: volume.claim.clone(),
                class: volume.class.to_string(),
                image: volume.image_path(),
                driver: Some(Driver::InTree),
                saved: None,
                obstacle,
            });
        }
    }
    for claim in store.claims.all() {
        // Only its PV knew the driver of a volume that was made by hand.
        let is_by_hand =
            store.class(&claim.class).is_none_or(|class| class.provisioner == "kubernetes.io/no-provisioner");
        let may_be_rbd = store.lacks_volume_of(&claim) || is_by_hand && !claim.is_deleting;
        if claim.is_lost && may_be_rbd && store.volumes.get(&claim.volume).is_none() {
            all.push(Candidate {
                volume: claim.volume.to_string(),
                claim: Some(claim.name.clone()),
                class: claim.class.to_string(),
                driver: Some(to.other()),
                obstacle: Some(Reason::ClaimLost.because(format!(
                    "its PV is gone, and namespace {state_namespace} has no record of a move"
                ))),
                ..Candidate::default()
            });
        }
    }
    Ok(all.into_iter().map(|candidate| (candidate.volume.clone(), candidate)).collect())
}

/// The names of the candidates that are in scope.
pub async fn select(
    migration: &Migration<'_>,
    candidates: &BTreeMap<String, Candidate>,
) -> Result<HashSet<String>, MigrateError> {
    let Scope { targets, namespace, labels, class } = &migration.options.scope;
    let is_in_namespace = |candidate: &Candidate| {
        namespace.as_ref().is_none_or(|namespace| {
            candidate.claim.as_ref().is_some_and(|claim| claim.namespace() == namespace)
        })
    };
    let mut selected = HashSet::new();
    if targets.is_empty() {
        selected.extend(
            candidates
                .values()
                .filter(|candidate| is_in_namespace(candidate))
                .map(|candidate| candidate.volume.clone()),
        );
    }
    for target in targets {
        let mut volumes = volumes_of(migration, target, namespace.as_deref().unwrap_or("default")).await?;
        volumes.retain(|volume| candidates.contains_key(volume));
        if volumes.is_empty() {
            return Err(MigrateError::NothingToMove(target.clone()));
        }
        selected.extend(volumes);
    }
    if labels.is_some() {
        let selection = Selection { namespace: namespace.clone(), labels: labels.clone(), fields: None };
        let claims = migration.context.reader.collect::<Claim>(&selection).await?;
        let labelled: HashSet<_> = claims.iter().map(|claim| &*claim.volume).collect();
        selected.retain(|volume| labelled.contains(volume.as_str()));
    }
    selected.retain(|volume| {
        class.as_ref().is_none_or(|class| candidates.get(volume).is_some_and(|found| found.class == *class))
    });
    if selected.is_empty() {
        check_names(migration).await?;
    }
    Ok(selected)
}

/// A mistyped name must not look like a selection with nothing left to move.
async fn check_names(migration: &Migration<'_>) -> Result<(), MigrateError> {
    let Scope { namespace, class, .. } = &migration.options.scope;
    if let Some(name) = namespace
        && migration.context.reader.get::<Whole<Namespace>>(name).await?.is_none()
    {
        return Err(MigrateError::NoSuch("namespace", name.clone()));
    }
    match class {
        // In the middle of its replacement a class has only its record.
        Some(name)
            if migration.context.store.class(name).is_none()
                && migration.context.records().open::<SavedClass>(name).await?.get().is_none() =>
        {
            Err(MigrateError::NoSuch("StorageClass", name.clone()))
        }
        _ => Ok(()),
    }
}

async fn volumes_of(
    migration: &Migration<'_>,
    target: &NamedObject,
    namespace: &str,
) -> Result<Vec<String>, MigrateError> {
    let claims = &migration.context.store.claims;
    let missing = || MigrateError::NotFound(target.clone(), namespace.into());
    Ok(match target {
        NamedObject::Volume(name) => vec![name.clone()],
        NamedObject::Claim(name) => {
            vec![claims.get(&NamespacedName::new(namespace, name).0).ok_or_else(missing)?.volume.to_string()]
        }
        NamedObject::StatefulSet(name) => {
            let key = NamespacedName::new(namespace, name);
            let set =
                migration.context.reader.get::<WorkloadOf<StatefulSet>>(&key.0).await?.ok_or_else(missing)?;
            let mut found = claims.all();
            found.retain(|claim| {
                claim.name.namespace() == namespace && set.0.has_claim(name, claim.name.name())
            });
            found.iter().map(|claim| claim.volume.to_string()).collect()
        }
    })
}

/// Joins the items that share a pod, directly or through others. Groups keep the order of their first items.
pub fn group_by_pods<T>(items: impl IntoIterator<Item = (T, Vec<Uuid>)>) -> Vec<Vec<T>> {
    let mut groups = Vec::<(Vec<T>, Vec<Uuid>)>::new();
    let mut group_of = BTreeMap::<Uuid, usize>::new();
    for (item, mut pods) in items {
        let mut joined: Vec<usize> = pods.iter().filter_map(|pod| group_of.get(pod).copied()).collect();
        joined.sort_unstable();
        let mut members = Vec::new();
        for &index in &joined {
            let (their_members, their_pods) = std::mem::take(&mut groups[index]);
            members.extend(their_members);
            pods.extend(their_pods);
        }
        members.push(item);
        let index = joined.first().copied().unwrap_or_else(|| {
            groups.push(Default::default());
            groups.len() - 1
        });
        group_of.extend(pods.iter().map(|&pod| (pod, index)));
        groups[index] = (members, pods);
    }
    groups.into_iter().map(|(members, _)| members).filter(|members| !members.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_that_share_a_pod_move_together() {
        let items =
            [("a", vec![1]), ("b", vec![]), ("c", vec![2]), ("d", vec![3]), ("e", vec![2, 1]), ("f", vec![])];
        let groups =
            group_by_pods(items.map(|(name, pods)| (name, pods.into_iter().map(Uuid::from_u128).collect())));
        assert_eq!(groups, [vec!["a", "c", "e"], vec!["b"], vec!["d"], vec!["f"]]);
    }
}
