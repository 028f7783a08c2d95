//! Images that a provisioner made and that no PV refers to. The remedy is to delete them, so doubt counts against it.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::{CALLER, Kind, Report};
use crate::images::{Inspect, List, Page};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, Selection};
use crate::kubernetes::volumes::{Location, Route, Store, VolumeSummary};
use crate::model::{ImageRef, Pool};

/// Followed by a UUID: Kubernetes' and the old provisioner's, the latter's with -use-pv-name, and ceph-csi's.
const PROVISIONED_PREFIXES: [&str; 3] = ["kubernetes-dynamic-pvc-", "pvc-", "csi-vol-"];
/// How much earlier than a claim its image can seem to have been made.
const CLOCK_SKEW_SECONDS: i64 = 60;

/// `in_use` has the `POOL/IMAGE` of images that something other than a PV refers to, and `doubt` says why there may be more.
pub async fn check_all(
    context: &Context,
    pools: impl Iterator<Item = (Route, Pool)>,
    (in_use, doubt): (&HashSet<String>, Option<String>),
    report: &mut Report,
) {
    let mut suspects = list_provisioned(context, pools, report).await;
    suspects.retain(|Location { image, .. }| {
        !in_use.contains(&format!("{}/{}", image.pool.name, image.name)) && !has_volume(&context.store, image)
    });
    if suspects.is_empty() {
        return;
    }
    // The store is older than the listings, and volumes may have been provisioned in between.
    let later = read_again(context).await;
    for Location { image, route } in suspects {
        let object = format!("image/{image}");
        let info = context.locator.ask(&route, CALLER, Inspect(image.clone())).await;
        let verdict = match &later {
            _ if info.as_ref().is_err_and(|error| error.is_missing_image()) => continue,
            Ok(later) => judge(later, &image, info.as_ref().ok().and_then(|info| info.details.created)),
            Err(error) => Verdict::Doubtful(error.to_string()),
        };
        match (verdict, doubt.clone()) {
            (Verdict::InUse, _) => {}
            (Verdict::Doubtful(why), _) | (Verdict::Orphan, Some(why)) => {
                report.unchecked_for(Kind::OrphanImage, object, why)
            }
            (Verdict::Orphan, None) => {
                let (image, size_bytes) = (Some(image.to_string()), info.ok().map(|info| info.layout.size));
                let about = VolumeSummary { image, size_bytes, ..VolumeSummary::default() };
                report.add_about(
                    Kind::OrphanImage,
                    &object,
                    "no PV of this cluster refers to it".into(),
                    about,
                );
            }
        }
    }
}

async fn list_provisioned(
    Context { locator, .. }: &Context,
    pools: impl Iterator<Item = (Route, Pool)>,
    report: &mut Report,
) -> Vec<Location> {
    let (mut listed, mut failed, mut found) = (HashSet::new(), BTreeMap::new(), Vec::new());
    for (route, pool) in pools {
        let place = (locator.fsid(&route, &pool).await.unwrap_or_default(), pool.clone());
        if listed.contains(&place) {
            continue;
        }
        let everything = List(Page { pool: pool.clone(), after: None, size: usize::MAX });
        match locator.ask(&route, CALLER, everything).await {
            Ok(listing) => {
                let names = listing
                    .items
                    .iter()
                    .filter(|(name, _)| is_provisioned(name))
                    .filter_map(|(name, _)| name.parse().ok());
                found.extend(names.map(|name| Location {
                    image: ImageRef { pool: pool.clone(), name },
                    route: route.clone(),
                }));
                failed.remove(&place);
                listed.insert(place);
            }
            Err(error) => drop(failed.insert(place, error)),
        }
    }
    for ((_, pool), error) in failed {
        report.unchecked(format!("pool/{pool}"), error.to_string());
    }
    found
}

/// Claims come before volumes, so that a claim which is no longer Pending has its PV in the list.
async fn read_again(Context { reader, .. }: &Context) -> Result<Store, ApiError> {
    let (store, all) = (Store::default(), Selection::default());
    reader.list(&all, |update| store.classes.apply(update)).await?;
    reader.list(&all, |update| store.claims.apply(update)).await?;
    reader.list(&all, |update| store.volumes.apply(update)).await?;
    Ok(store)
}

#[derive(Debug, PartialEq)]
enum Verdict {
    InUse,
    Doubtful(String),
    Orphan,
}

fn judge(store: &Store, image: &ImageRef, created: Option<Timestamp>) -> Verdict {
    if has_volume(store, image) {
        return Verdict::InUse;
    }
    if let Some(volume) = store.volumes.unreadable().first() {
        return Verdict::Doubtful(format!("volume {} may refer to it", volume.key));
    }
    let mut pending = store.claims.all();
    pending.retain(|claim| claim.awaited_class(store).is_some());
    if pending.iter().any(|claim| image.name.as_str().ends_with(&claim.uid.to_string())) {
        return Verdict::InUse;
    }
    // The other provisioners' names say nothing of the claim.
    let is_older = |since: Option<Timestamp>| {
        since
            .zip(created)
            .is_some_and(|(since, created)| created.as_second() < since.as_second() - CLOCK_SKEW_SECONDS)
    };
    match pending.iter().find(|claim| !is_older(claim.unprovisioned.as_ref().and_then(|state| state.created)))
    {
        Some(claim) => Verdict::Doubtful(format!("it may be for claim {}, which is Pending", claim.name)),
        None => Verdict::Orphan,
    }
}

fn is_provisioned(name: &str) -> bool {
    let mut ids = PROVISIONED_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix));
    ids.any(|id| uuid::Uuid::parse_str(id).is_ok())
}

fn has_volume(store: &Store, image: &ImageRef) -> bool {
    store.volumes.indexed(image.name.as_str()).iter().any(|volume| volume.pool == image.pool.name.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::{Update, fake};

    #[test]
    fn an_image_is_an_orphan_only_if_nothing_may_refer_to_it() {
        let (store, name) = (Store::default(), format!("pvc-{}", uuid::Uuid::max()));
        assert!(is_provisioned(&name) && !is_provisioned("pvc-by-hand"));
        let check = |made: &str| judge(&store, &format!("rbd/{name}").parse().unwrap(), made.parse().ok());
        let (early, late) = ("2020-01-01T00:00:00Z", "2022-01-01T00:00:00Z");
        assert_eq!(check(late), Verdict::Orphan);

        let claim = json!({"metadata": {"creationTimestamp": "2021-01-01T00:00:00Z"}, "spec": {"storageClassName": "c"}});
        store.classes.apply(Update::Changed(fake::object(
            "c",
            1,
            json!({"provisioner": "rbd.csi.ceph.com"}),
        )));
        store.claims.apply(Update::Changed(fake::object("n/a", 1, claim)));
        assert_eq!(check(early), Verdict::Orphan);
        assert_eq!(check(late), Verdict::Doubtful("it may be for claim n/a, which is Pending".into()));

        store.volumes.apply(Update::Changed(fake::object("odd", 1, json!({"spec": {"rbd": 4}}))));
        assert_eq!(check(early), Verdict::Doubtful("volume odd may refer to it".into()));
        store.volumes.apply(Update::Changed(fake::object("v", 1, json!({"spec": {"rbd": {"image": name}}}))));
        assert_eq!(check(late), Verdict::InUse);
    }
}
