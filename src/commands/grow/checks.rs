//! Says before the first write whether every claim can grow. No I/O.

use std::collections::BTreeMap;

use serde_json::Value;

use super::amount::Amount;
use crate::commands::by_cause::Affected;
use crate::kubernetes::objects::{Claim, Class};
use crate::kubernetes::records::ClaimGrowth;
use crate::model::Size;
use crate::model::size::{human, parse_quantity};

/// What is known of a claim's class.
pub enum ClassLookup {
    Found(Box<Class>),
    Missing,
    /// We may not read it, and leave it to the API server's dry run.
    Unknown,
}

/// A claim can have more than it asks for, as when it was bound to a larger PV.
pub fn growth_of(claim: &Claim, amount: Amount) -> ClaimGrowth {
    let from = claim.request.max(claim.resize.capacity);
    let wanted = amount.applied_to(from);
    let is_unchanged = (claim.request..=claim.resize.capacity).contains(&wanted);
    ClaimGrowth {
        claim: claim.name.to_string(),
        uid: claim.uid,
        from,
        to: if is_unchanged { from } else { wanted },
        is_unchanged,
    }
}

pub fn claim_refusal(claim: &Claim, class: &ClassLookup, to: u64, max_size: Size) -> Option<String> {
    let why = match class {
        _ if to == claim.request => return None,
        _ if to < claim.request => {
            format!("it asks for {} already, and cannot shrink to {}", human(claim.request), human(to))
        }
        _ if to > max_size.bytes() => {
            format!("{} is above the limit of {max_size}; correct it, or raise --max-image-size", human(to))
        }
        _ if !claim.is_bound => "it is not Bound; let it bind, or delete it".into(),
        _ if claim.class.is_empty() => {
            "it has no StorageClass; give its volume one (docs/expansion.md)".into()
        }
        ClassLookup::Missing => format!("its StorageClass {} does not exist; create it", claim.class),
        ClassLookup::Found(class) if !class.allow_volume_expansion => {
            format!("its StorageClass {} forbids expansion; set allowVolumeExpansion: true on it", class.name)
        }
        ClassLookup::Found(_) | ClassLookup::Unknown => return None,
    };
    Some(why)
}

/// A new replica is to get no less than the smallest claim, even if the template had fallen behind.
pub fn template_size(amount: Amount, present: u64, claims: impl Iterator<Item = u64>) -> u64 {
    match amount {
        Amount::To(size) => size,
        _ => claims.min().unwrap_or(0).max(amount.applied_to(present)),
    }
}

/// The quota's limit on StatefulSets, compared with their number. `None` if it has no such limit.
pub fn statefulset_room(quota: &Value) -> Option<std::cmp::Ordering> {
    let read = |part: &Value| parse_quantity(part["count/statefulsets.apps"].as_str()?);
    Some(read(&quota["spec"]["hard"])?.cmp(&read(&quota["status"]["used"])?))
}

/// The API server judges each claim alone, so a quota could stop a run half way. `more` is by class.
pub fn quota_refusals(quota: &Value, more: &BTreeMap<String, u64>) -> Vec<Affected> {
    let of_classes = more
        .iter()
        .map(|(class, &bytes)| (format!("{class}.storageclass.storage.k8s.io/requests.storage"), bytes));
    let total = more.values().fold(0, |sum: u64, &bytes| sum.saturating_add(bytes));
    let refusal = |(resource, bytes): (String, u64)| {
        let read = |part: &Value| parse_quantity(part[&resource].as_str()?);
        let left = read(&quota["spec"]["hard"])?.saturating_sub(read(&quota["status"]["used"]).unwrap_or(0));
        let name = quota["metadata"]["name"].as_str()?;
        let why = format!(
            "it has {} left of {resource}, and the claims need {} more; raise it",
            human(left),
            human(bytes)
        );
        (bytes > left).then(|| Affected::new(format!("ResourceQuota {name}"), why))
    };
    [("requests.storage".into(), total)].into_iter().chain(of_classes).filter_map(refusal).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quota_counts_the_sum_of_all_claims_and_of_each_class() {
        let more = BTreeMap::from([("a".into(), 3), ("b".into(), 4)]);
        for (resource, hard, refusals) in [
            ("requests.storage", "17", 0),
            ("requests.storage", "16", 1),
            ("b.storageclass.storage.k8s.io/requests.storage", "14", 0),
            ("b.storageclass.storage.k8s.io/requests.storage", "13", 1),
            ("c.storageclass.storage.k8s.io/requests.storage", "0", 0),
            ("pods", "0", 0),
        ] {
            let quota = json!({"metadata": {"name": "q"}, "spec": {"hard": {resource: hard}}, "status": {"used": {resource: "10"}}});
            assert_eq!(quota_refusals(&quota, &more).len(), refusals, "{resource} {hard}");
        }
    }

    #[test]
    fn a_template_catches_up_with_its_smallest_claim() {
        for (amount, claims, expected) in [
            (Amount::By(5), &[15, 15][..], 15),
            (Amount::By(5), &[25, 105], 25),
            (Amount::By(5), &[], 15),
            (Amount::To(30), &[30], 30),
        ] {
            assert_eq!(template_size(amount, 10, claims.iter().copied()), expected);
        }
    }
}
