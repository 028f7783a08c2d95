//! Which claims a command line means, and which image is each one's.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::StatefulSet;

use super::UndeleteError;
use super::find::{Candidates, Prospect, Restorable, candidates};
use super::labels::Labels;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, Selection};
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
        if self.targets.iter().any(|target| matches!(target, NamedObject::StatefulSet(_))) {
            let selection = Selection::within(self.namespace.as_deref());
            let found = context.reader.collect_if::<WorkloadOf<StatefulSet>>(&selection, |_| true).await?;
            sets.extend(found.iter().map(|set| (NamespacedName(set.identity.key.clone()), set.0.clone())));
        }
        let is_wanted = |claim: &NamespacedName| {
            let names_it = |target: &NamedObject| match target {
                NamedObject::Claim(name) => name == claim.name(),
                NamedObject::StatefulSet(name) => is_of_set(claim.name(), name, &sets),
                NamedObject::Volume(_) => false,
            };
            let is_named = self.targets.is_empty() || self.targets.iter().any(names_it);
            is_named && self.namespace.as_ref().is_none_or(|namespace| namespace == claim.namespace())
        };
        let mut found = candidates(context, is_wanted).await?;
        found.all.retain(|candidate| {
            let claim = candidate.record.claim.as_ref();
            self.labels.cannot_judge(claim) || self.labels.match_those_of(claim)
        });
        Ok(found)
    }

    /// All that the targets mean, so that none is missed silently. Without targets, those that can come back.
    pub(super) fn names(&self, found: &Candidates) -> Vec<NamespacedName> {
        let named = self.targets.iter().filter_map(|target| match target {
            NamedObject::Claim(name) => Some(NamespacedName::new(self.namespace.as_ref()?, name)),
            _ => None,
        });
        let hopeful =
            found.all.iter().filter(|one| one.prospect() < Prospect::Back || !self.targets.is_empty());
        let mut names =
            Vec::from_iter(BTreeSet::from_iter(named.chain(hopeful.map(|one| one.claim.clone()))));
        names.sort_by(|a, b| split_ordinal(&a.0).cmp(&split_ordinal(&b.0)));
        names
    }
}

/// Once the StatefulSet has gone, only the form of the name is left to go by.
fn is_of_set(claim: &str, name: &str, sets: &[(NamespacedName, Workload)]) -> bool {
    let has_it = |(name, set): &(NamespacedName, Workload)| set.template_of(name.name(), claim).is_some();
    let (stem, ordinal) = split_ordinal(claim);
    match sets.iter().find(|(found, _)| found.name() == name) {
        Some(set) => has_it(set),
        None => ordinal.is_some() && stem.ends_with(&format!("-{name}")) && !sets.iter().any(has_it),
    }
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
        Prospect::Begun | Prospect::Restorable if is_superseded => {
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
