//! Images that a provisioner made and that no PV refers to. The remedy is to delete them, so doubt counts against it.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::checks::kind_of;
use super::records::UnfinishedRecords;
use super::report::{AuditReport, Kind};
use super::{CALLER, Pools};
use crate::images::{ImageIdentity, Inspect, JournalUser, List, Page, ReadJournal};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, Selection};
use crate::kubernetes::locate::{Location, VolumeError};
use crate::kubernetes::objects::{AllWorkloads, Store};
use crate::kubernetes::summary::VolumeSummary;
use crate::kubernetes::users::{Evidence, Users};
use crate::model::{Details, ImageInfo, ImageRef};

/// Followed by a UUID: Kubernetes' and the old provisioner's, the latter's with -use-pv-name, and ceph-csi's.
const PROVISIONED_PREFIXES: [&str; 3] = ["kubernetes-dynamic-pvc-", "pvc-", "csi-vol-"];
/// How much earlier than a claim its image can seem to have been made.
const CLOCK_SKEW_SECONDS: i64 = 60;

pub async fn check_all(
    context: &Context,
    pools: Pools,
    workloads: &AllWorkloads,
    unfinished: Result<UnfinishedRecords, ApiError>,
    report: &mut AuditReport,
) {
    if pools.is_empty() {
        report.unchecked_for(
            Kind::OrphanImage,
            "pools".into(),
            "no pool was searched, since no PV or class leads to one",
        );
    }
    let mut doubt = unfinished
        .as_ref()
        .err()
        .map(ToString::to_string)
        .or(workloads.missed.first().map(|(_, why)| why.clone()));
    let UnfinishedRecords { moves, undeleted_images } = unfinished.unwrap_or_default();
    // A workload with no pods still names its inline volumes.
    let inline = workloads.found.iter().flat_map(|named| named.workload.inline_images());
    let named_elsewhere = HashSet::<String>::from_iter(inline.chain(undeleted_images));
    let users_of = async |Location { image, route }: &Location| {
        let pool = context.locator.identify(route, &image.pool).await.ok();
        let evidence = Evidence::stored(&context.store, image.name.as_str()).with_moves(&moves);
        evidence.users(context, ImageIdentity::new(image, pool.as_ref()), None).await
    };

    let mut suspects = Vec::new();
    for location in list_provisioned(context, pools, report).await {
        if !named_elsewhere.contains(&location.image.to_string())
            && users_of(&location).await.volumes.is_empty()
        {
            suspects.push(location);
        }
    }
    // The store is older than the listings, and volumes may have been provisioned in between.
    if !suspects.is_empty()
        && let Err(error) = read_again(context).await
    {
        doubt = Some(error.to_string());
    }
    for location in suspects {
        let object = format!("image/{}", location.image);
        let (info, journal) = match inspect(context, &location).await {
            Ok(found) => found,
            Err(error) if error.is_missing_image() => continue,
            Err(error) => {
                report.unchecked_for(Kind::OrphanImage, object, error);
                continue;
            }
        };
        let suspect = Suspect {
            image: &location.image,
            details: &info.details,
            journal: journal.as_ref(),
            users: &users_of(&location).await,
        };
        let about = VolumeSummary {
            image: Some(location.image.to_string()),
            size_bytes: Some(info.layout.size),
            ..VolumeSummary::default()
        };
        match (suspect.judge(&context.store, report), &doubt) {
            (OrphanVerdict::InUse, _) => {}
            (OrphanVerdict::Found(kind, detail), _) => report.add_about(kind, &object, detail, about),
            (OrphanVerdict::Doubtful(why), _) => report.unchecked_for(Kind::OrphanImage, object, why),
            (OrphanVerdict::Orphan(_), Some(why)) => report.unchecked_for(Kind::OrphanImage, object, why),
            (OrphanVerdict::Orphan(detail), None) => {
                report.add_about(Kind::OrphanImage, &object, detail, about)
            }
        }
    }
}

async fn inspect(
    context: &Context,
    Location { image, route }: &Location,
) -> Result<(ImageInfo, Option<JournalUser>), VolumeError> {
    let info = context.locator.ask(route, CALLER, Inspect(image.clone())).await?;
    let journal =
        context.locator.ask(route, CALLER, ReadJournal { image: image.clone(), id: info.id.clone() }).await?;
    Ok((info, journal))
}

async fn list_provisioned(
    Context { locator, .. }: &Context,
    pools: Pools,
    report: &mut AuditReport,
) -> Vec<Location> {
    let mut listed = HashSet::new();
    let mut failed = BTreeMap::new();
    let mut found = Vec::new();
    for ((_, pool), route) in pools {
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
async fn read_again(Context { reader, store, .. }: &Context) -> Result<(), ApiError> {
    let all = Selection::default();
    reader.list(&all, |update| store.classes.apply(update)).await?;
    reader.list(&all, |update| store.claims.apply(update)).await?;
    reader.list(&all, |update| store.volumes.apply(update)).await.map(drop)
}

#[derive(Debug, PartialEq)]
enum OrphanVerdict {
    InUse,
    /// It has a use, and that is a finding of its own.
    Found(Kind, String),
    Doubtful(String),
    Orphan(String),
}

struct Suspect<'a> {
    image: &'a ImageRef,
    details: &'a Details,
    journal: Option<&'a JournalUser>,
    users: &'a Users,
}

impl Suspect<'_> {
    /// `report` has the findings about the volumes.
    fn judge(&self, store: &Store, report: &AuditReport) -> OrphanVerdict {
        let Self { image, details, journal, users } = self;
        if !users.volumes.is_empty() {
            return OrphanVerdict::InUse;
        }
        if let Some(volume) = journal.and_then(|journal| store.volumes.get(&journal.volume)) {
            let detail = format!(
                "ceph-csi's journal has it for {}, whose PV names image {}",
                volume.subject(),
                volume.image_path()
            );
            return OrphanVerdict::Found(Kind::ImageRenamed, detail);
        }
        if let Some(condition) =
            details.conditions.iter().find(|condition| kind_of(&condition.work) == Kind::UnfinishedMove)
        {
            return OrphanVerdict::Found(Kind::UnfinishedMove, condition.explain(image));
        }
        if let Some(doubt) = self.doubt(store, report) {
            return OrphanVerdict::Doubtful(doubt);
        }
        let note = journal.map(|journal| format!("; {journal}")).unwrap_or_default();
        judge_by_pending_claims(store, image, details.created)
            .unwrap_or(OrphanVerdict::Orphan(format!("no PV of this cluster refers to it{note}")))
    }

    fn doubt(&self, store: &Store, report: &AuditReport) -> Option<String> {
        if let Some(unknown) = self.users.unknown.first() {
            return Some(format!("{unknown}, and may refer to it"));
        }
        if let Some(watcher) = self.details.watchers.first() {
            return Some(format!("no PV of this cluster refers to it, but {} has it open", watcher.address));
        }
        let lacks_image = |name: &str| {
            report.findings.iter().any(|finding| {
                finding.kind == Kind::ImageMissing && finding.about.volume.as_deref() == Some(name)
            })
        };
        // Its pool may have been renamed.
        for volume in store.volumes.indexed(self.image.name.as_str()) {
            if lacks_image(&volume.name) {
                return Some(format!("{} misses an image of this name in another pool", volume.subject()));
            }
            let is_unchecked =
                report.unchecked.iter().any(|it| it.object.strip_prefix("pv/") == Some(&volume.name));
            if is_unchecked || !volume.is_ours() && volume.pool_id().is_none() {
                return Some(format!(
                    "{} has an image of this name, which was not found in another pool",
                    volume.subject()
                ));
            }
        }
        // Its PV was all that knew the name of a lost claim's image.
        let claims = store.claims.all();
        let lost = claims
            .iter()
            .filter(|claim| store.lacks_volume_of(claim))
            .map(|claim| (&claim.name, &claim.volume));
        let (claim, _) = lost
            .filter(|(_, volume)| self.journal.is_none_or(|journal| *journal.volume == ***volume))
            .min()?;
        Some(format!("it may be that of claim {claim}, which has lost its PV"))
    }
}

fn judge_by_pending_claims(
    store: &Store,
    image: &ImageRef,
    created: Option<Timestamp>,
) -> Option<OrphanVerdict> {
    let mut pending = store.claims.all();
    pending.retain(|claim| store.awaited_class(claim).is_some());
    if pending.iter().any(|claim| image.name.as_str().ends_with(&claim.uid.to_string())) {
        return Some(OrphanVerdict::InUse);
    }
    // The other provisioners' names say nothing of the claim.
    let is_older = |since: Option<Timestamp>| {
        since
            .zip(created)
            .is_some_and(|(since, created)| created.as_second() < since.as_second() - CLOCK_SKEW_SECONDS)
    };
    let claim = pending
        .iter()
        .find(|claim| !is_older(claim.unprovisioned.as_ref().and_then(|state| state.created)))?;
    Some(OrphanVerdict::Doubtful(format!("it may be for claim {}, which is Pending", claim.name)))
}

fn is_provisioned(name: &str) -> bool {
    let mut ids = PROVISIONED_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix));
    ids.any(|id| uuid::Uuid::parse_str(id).is_ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::{Update, fake};
    use crate::kubernetes::users::Unknown;

    #[test]
    fn an_image_is_an_orphan_only_if_nothing_may_refer_to_it() {
        let store = Store::default();
        let name = format!("pvc-{}", uuid::Uuid::max());
        assert!(is_provisioned(&name) && !is_provisioned("pvc-by-hand"));
        let check = |made: &str| {
            let unknown = store.volumes.unreadable().into_iter().map(Unknown::Unreadable).collect();
            let suspect = Suspect {
                image: &format!("rbd/{name}").parse().unwrap(),
                details: &Details { created: made.parse().ok(), ..Details::default() },
                journal: None,
                users: &Users { unknown, ..Users::default() },
            };
            format!("{:?}", suspect.judge(&store, &AuditReport::default()))
        };
        let early = "2020-01-01T00:00:00Z";
        let late = "2022-01-01T00:00:00Z";
        assert!(check(late).starts_with("Orphan"));

        let claim = json!({"metadata": {"creationTimestamp": "2021-01-01T00:00:00Z"}, "spec": {"storageClassName": "c"}});
        store.classes.apply(Update::Changed(fake::object(
            "c",
            1,
            json!({"provisioner": "rbd.csi.ceph.com"}),
        )));
        store.claims.apply(Update::Changed(fake::object("n/a", 1, claim)));
        assert!(check(early).starts_with("Orphan"));
        assert_eq!(check(late), r#"Doubtful("it may be for claim n/a, which is Pending")"#);

        let lost =
            json!({"spec": {"storageClassName": "c", "volumeName": "gone"}, "status": {"phase": "Lost"}});
        store.claims.apply(Update::Changed(fake::object("n/b", 1, lost)));
        assert_eq!(check(early), r#"Doubtful("it may be that of claim n/b, which has lost its PV")"#);

        store.volumes.apply(Update::Changed(fake::object("odd", 1, json!({"spec": {"rbd": 4}}))));
        assert!(check(early).starts_with(r#"Doubtful("PersistentVolume odd cannot be read"#));
    }
}
