//! Which claims a command line means, and which image is each one's.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;

use super::UndeleteError;
use super::find::{Candidates, Prospect, Restorable, candidates};
use super::labels::Labels;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName};
use crate::kubernetes::objects::{NamedObject, Workload, WorkloadOf, split_ordinal};
use crate::kubernetes::records::{Lifetime, UndeleteStage};

pub struct Wanted {
    /// `None` for all.
    pub namespace: Option<String>,
    /// Empty for every claim.
    pub targets: Vec<NamedObject>,
    pub labels: Labels,
}

impl Wanted {
    pub(super) async fn find(&self, context: &Context) -> Result<Candidates, ApiError> {
        let mut sets = Vec::new();
        for target in &self.targets {
            if let (NamedObject::StatefulSet(name), Some(namespace)) = (target, &self.namespace) {
                sets.push((
                    name,
                    context
                        .reader
                        .get::<WorkloadOf<StatefulSet>>(&NamespacedName::new(namespace, name).0)
                        .await?,
                ));
            }
        }
        let is_wanted = |claim: &NamespacedName| {
            let is_named = self.targets.is_empty()
                || self.targets.contains(&NamedObject::Claim(claim.name().into()))
                || sets
                    .iter()
                    .any(|(name, set)| is_of_set(claim.name(), name, set.as_ref().map(|set| &set.0)));
            is_named && self.namespace.as_ref().is_none_or(|namespace| namespace == claim.namespace())
        };
        let mut found = candidates(context, is_wanted).await?;
        found.all.retain(|candidate| self.labels.match_those_of(candidate.record.claim.as_ref()));
        Ok(found)
    }

    /// Those that are named one by one, and of the others those that can come back or have.
    pub(super) fn names(&self, found: &Candidates) -> Vec<NamespacedName> {
        let named = self.targets.iter().filter_map(|target| match target {
            NamedObject::Claim(name) => Some(NamespacedName::new(self.namespace.as_ref()?, name)),
            _ => None,
        });
        let hopeful = found.all.iter().filter(|one| {
            one.prospect() < Prospect::Back || one.prospect() == Prospect::Back && !self.targets.is_empty()
        });
        let mut names =
            Vec::from_iter(BTreeSet::from_iter(named.chain(hopeful.map(|one| one.claim.clone()))));
        names.sort_by(|a, b| split_ordinal(&a.0).cmp(&split_ordinal(&b.0)));
        names
    }
}

/// Once the StatefulSet has gone, only the form of the name is left to go by.
fn is_of_set(claim: &str, name: &str, set: Option<&Workload>) -> bool {
    let (stem, ordinal) = split_ordinal(claim);
    set.map_or(ordinal.is_some() && stem.ends_with(&format!("-{name}")), |set| {
        set.template_of(name, claim).is_some()
    })
}

pub async fn choose(
    context: &Context,
    found: &Candidates,
    claim: &NamespacedName,
    id: Option<&str>,
) -> Result<Restorable, UndeleteError> {
    let mut candidates = Vec::from_iter(
        found.all.iter().filter(|one| one.claim == *claim && id.is_none_or(|id| id == one.id())),
    );
    let no_record = || UndeleteError::no_record(context, claim);
    let best = candidates.iter().map(|one| one.prospect()).min().ok_or_else(no_record)?;
    candidates.retain(|candidate| candidate.prospect() == best);
    candidates.sort_by_key(|candidate| candidate.record.lifetime.recorded);
    if candidates.len() > 1 && best < Prospect::Back || best == Prospect::Replaced && id.is_none() {
        return Err(UndeleteError::Ambiguous(
            claim.clone(),
            candidates.iter().map(|one| one.id().into()).collect(),
        ));
    }
    let latest = candidates.pop().ok_or_else(no_record)?;

    // Whoever names only the claim means its latest data.
    let chosen = &latest.record.lifetime;
    let is_later = |other: &Lifetime| {
        let was_replaced =
            context.store.volumes.get(&other.volume_name).is_some_and(|volume| volume.is_replaced);
        let is_other_data = other.volume_name != chosen.volume_name || best == Prospect::Back;
        other.claim_name == chosen.claim_name
            && other.recorded > chosen.recorded
            && other.stage != UndeleteStage::Restored
            && !was_replaced
            && is_other_data
    };
    let is_superseded = id.is_none() && found.lifetimes.iter().any(is_later);
    match best {
        Prospect::Restorable if is_superseded => {
            Err(UndeleteError::NotTheLatest(claim.clone(), latest.id().into()))
        }
        Prospect::Back if is_superseded => Err(UndeleteError::Purged(claim.clone())),
        Prospect::Begun | Prospect::Restorable | Prospect::Back | Prospect::Replaced => Ok(latest.clone()),
        Prospect::PurgedAfterBegun => {
            latest.drop_record(context).await?;
            Err(UndeleteError::Purged(claim.clone()))
        }
        Prospect::Purged => Err(UndeleteError::Purged(claim.clone())),
    }
}
