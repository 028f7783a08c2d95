//! What an image is to which nothing refers. An orphan may be deleted, so doubt counts against that. No I/O.

use jiff::Timestamp;

use crate::images::JournalUser;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::objects::Store;
use crate::model::{Details, ImageRef, UnfinishedWork};

/// How much earlier than a claim its image can seem to have been made.
const CLOCK_SKEW_SECONDS: i64 = 60;

/// It reads as a remark on the image.
#[derive(Debug, Clone, PartialEq, strum::Display)]
pub enum Verdict {
    /// The journal has it for a PV that knows it by an older name.
    #[strum(to_string = "{0}")]
    Renamed(String),
    #[strum(to_string = "{0}")]
    Moving(String),
    #[strum(to_string = "no PV of this cluster refers to it, but {0} has it open")]
    Open(String),
    #[strum(to_string = "it may be that of claim {0}, which has lost its PV")]
    OfLostClaim(NamespacedName),
    #[strum(to_string = "it may be for claim {0}, which is Pending")]
    OfPendingClaim(NamespacedName),
    /// Something that may refer to it could not be read.
    #[strum(to_string = "{0}")]
    Unchecked(String),
    #[strum(to_string = "no PV of this cluster refers to it")]
    Orphan,
}

pub struct Suspect<'a> {
    pub image: &'a ImageRef,
    pub details: &'a Details,
    pub journal: Option<&'a JournalUser>,
    pub doubt: Option<String>,
}

impl Suspect<'_> {
    pub fn judge(self, store: &Store) -> Verdict {
        let Self { image, details, journal, doubt } = self;
        if let Some(volume) = journal.and_then(|journal| store.volumes.get(&journal.volume)) {
            let (subject, named) = (volume.subject(), volume.image_path());
            return Verdict::Renamed(format!(
                "ceph-csi's journal has it for {subject}, whose PV names image {named}"
            ));
        }
        if let Some(condition) =
            details.conditions.iter().find(|it| matches!(it.work, UnfinishedWork::Move { .. }))
        {
            return Verdict::Moving(condition.explain(image));
        }
        let watcher = details.watchers.first().map(|watcher| Verdict::Open(watcher.address.clone()));
        let claimed =
            || of_lost_claim(store, journal).or_else(|| of_pending_claim(store, journal, details.created));
        doubt.map(Verdict::Unchecked).or(watcher).or_else(claimed).unwrap_or(Verdict::Orphan)
    }
}

/// Its PV was all that knew the name of a lost claim's image.
fn of_lost_claim(store: &Store, journal: Option<&JournalUser>) -> Option<Verdict> {
    let claims = journal.map_or_else(|| store.claims.all(), |journal| store.claims.indexed(&journal.volume));
    let lost = claims.iter().filter(|claim| store.lacks_volume_of(claim));
    lost.map(|claim| claim.name.clone()).min().map(Verdict::OfLostClaim)
}

/// The journal names the claim that an image is for. The other provisioners' names say nothing of it.
fn of_pending_claim(
    store: &Store,
    journal: Option<&JournalUser>,
    created: Option<Timestamp>,
) -> Option<Verdict> {
    let is_older = |since: Option<Timestamp>| {
        since
            .zip(created)
            .is_some_and(|(since, created)| created.as_second() < since.as_second() - CLOCK_SKEW_SECONDS)
    };
    let pending = store.claims.indexed("").into_iter().filter(|claim| {
        let since = claim.unprovisioned.as_ref().and_then(|state| state.created);
        journal.is_none() && store.awaited_class(claim).is_some() && !is_older(since)
    });
    pending.map(|claim| claim.name.clone()).min().map(Verdict::OfPendingClaim)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::{Update, fake};

    #[test]
    fn an_image_is_an_orphan_only_if_nothing_may_refer_to_it() {
        let store = Store::default();
        let check = |made: &str, doubt: Option<&str>| {
            let details = &Details { created: made.parse().ok(), ..Details::default() };
            Suspect { image: &"rbd/a".parse().unwrap(), details, journal: None, doubt: doubt.map(Into::into) }
                .judge(&store)
        };
        let early = "2020-01-01T00:00:00Z";
        let late = "2022-01-01T00:00:00Z";
        assert_eq!(check(late, None), Verdict::Orphan);
        assert_eq!(check(late, Some("why")), Verdict::Unchecked("why".into()));

        let claim = json!({"metadata": {"creationTimestamp": "2021-01-01T00:00:00Z"}, "spec": {"storageClassName": "c"}});
        store.classes.apply(Update::Changed(fake::object(
            "c",
            1,
            json!({"provisioner": "rbd.csi.ceph.com"}),
        )));
        store.claims.apply(Update::Changed(fake::object("n/a", 1, claim)));
        assert_eq!(check(early, None), Verdict::Orphan);
        assert_eq!(check(late, None), Verdict::OfPendingClaim(NamespacedName::new("n", "a")));

        let lost =
            json!({"spec": {"storageClassName": "c", "volumeName": "gone"}, "status": {"phase": "Lost"}});
        store.claims.apply(Update::Changed(fake::object("n/b", 1, lost)));
        assert_eq!(check(early, None), Verdict::OfLostClaim(NamespacedName::new("n", "b")));
    }
}
