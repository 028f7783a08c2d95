//! Turns what was read into findings. No I/O.

use super::report::{AuditReport, Kind};
use crate::images::Surveyed;
use crate::kubernetes::expansion::{ExpansionFacts, ExpansionPlan, ExpansionRefusal, class_refusal};
use crate::kubernetes::locate::VolumeError;
use crate::kubernetes::objects::{Store, Volume};
use crate::kubernetes::summary::{ExplainedCondition, how_to_restore};
use crate::kubernetes::users::Users;
use crate::model::size::human;
use crate::model::{Size, UnfinishedWork};

/// What Ceph and the events said of a volume.
pub struct Observations {
    /// `POOL/[NAMESPACE/]IMAGE`.
    pub image: String,
    pub size: Result<u64, VolumeError>,
    pub conditions: Vec<ExplainedCondition>,
    /// The image's other users.
    pub others: Users,
    /// For a missing image: the trash entry that has its name.
    pub trash_id: Option<String>,
    /// For a volume that waits for its deletion: why Ceph's side would refuse that.
    pub delete_refusal: Option<String>,
    /// For ceph-csi's own volume, how its journal fails to lead to the image and back.
    pub journal_fault: Option<(Kind, String)>,
    /// For a volume that waits for ceph-csi to delete it: why that has not happened, if it should have.
    pub csi_delay: Option<String>,
    pub max_size: Size,
    /// The last warning about its claim's expansion. The expander may lack rights that we have.
    pub warning: Option<String>,
}

pub fn volume(store: &Store, volume: &Volume, observed: &Observations, report: &mut AuditReport) {
    let object = format!("pv/{}", volume.name);
    let image = &observed.image;
    // ceph-csi takes the image away first, and the PV last.
    if !(volume.awaits_csi() && observed.size.as_ref().is_err_and(VolumeError::is_missing_image)) {
        check_image(volume, observed, &object, report);
    }
    if let Some(delay) = &observed.csi_delay {
        let detail = format!(
            "{} with policy Delete, and ceph-csi has not deleted image {image}: {delay}",
            volume.phase
        );
        report.add(Kind::DeletionBlocked, &object, detail);
    }
    if let Some((kind, fault)) = &observed.journal_fault {
        report.add(*kind, &object, format!("ceph-csi's journal {fault} for image {image}"));
    }
    for condition in &observed.conditions {
        report.add(
            kind_of(&condition.condition.work),
            &object,
            format!("image {image}: {}", condition.message),
        );
    }
    for other in &observed.others.volumes {
        if other.is_certain {
            report.add(Kind::SharedImage, &object, format!("{other}, {image}"));
        } else {
            report.unchecked(object.clone(), other.to_string());
        }
    }
    // The rest is about what we grow and delete.
    if !volume.is_ours() {
        return;
    }
    if volume.read_write_many && !volume.is_block {
        report.add(Kind::SharedFileSystem, &object, "ReadWriteMany on a file system volume".into());
    }
    if let Some(refusal) = class_refusal(volume, store.class(&volume.class).as_ref()) {
        let detail = match refusal {
            ExpansionRefusal::NoClass => {
                "it has storageClassName \"\", so the API server refuses to enlarge its claim".into()
            }
            other => other.to_string(),
        };
        report.add(Kind::ExpansionForbidden, &object, detail);
    }
    if volume.is_in_tree() && volume.awaits_deletion() {
        let sharer = observed.others.volumes.first().map(ToString::to_string);
        let (kind, fate) = match observed.delete_refusal.clone().or(sharer) {
            Some(cause) => (Kind::DeletionBlocked, format!("cannot be deleted: {cause}")),
            None => (Kind::PendingDeletion, "would be deleted".into()),
        };
        report.add(kind, &object, format!("{} with policy Delete; image {image} {fate}", volume.phase));
    }
    check_expansion(store, volume, observed, report);
}

pub fn journal_fault(volume: &Volume, image: &Surveyed) -> Option<(Kind, String)> {
    let fault = match image.journal.as_deref() {
        _ if volume.csi_uuid.is_none() || volume.awaits_deletion() => return None,
        None => return Some((Kind::JournalMissing, "has no entry".into())),
        Some(entry) if *entry.image_name != *volume.image => format!("has the name {}", entry.image_name),
        Some(entry) if entry.has_other_id(&image.id) => {
            format!("has another id than {}", image.id)
        }
        // A PV that a backup tool has restored may have a new name, and ceph-csi serves it all the same.
        Some(_) => return None,
    };
    Some((Kind::JournalMismatch, fault))
}

fn kind_of(work: &UnfinishedWork) -> Kind {
    match work {
        UnfinishedWork::Rollback { .. } => Kind::UnfinishedRollback,
        UnfinishedWork::Move { .. } => Kind::UnfinishedMove,
        UnfinishedWork::Flatten => Kind::UnfinishedFlatten,
    }
}

fn check_image(volume: &Volume, observed: &Observations, object: &str, report: &mut AuditReport) {
    let image = &observed.image;
    // Kubernetes rounds an image up to a MiB too, and ceph-csi adds room for the header of an encrypted one.
    let is_its_capacity = |size| {
        size == volume.capacity
            || size > volume.capacity && !volume.is_ours()
            || Size::at_least(volume.capacity).is_ok_and(|rounded| rounded.bytes() == size)
    };
    match &observed.size {
        Ok(size) if is_its_capacity(*size) => {}
        Ok(size) => {
            let detail =
                format!("the PV says {}, but image {image} has {}", human(volume.capacity), human(*size));
            report.add(Kind::SizeMismatch, object, detail);
        }
        Err(error) if error.is_missing_image() => {
            let detail =
                observed.trash_id.as_ref().map_or_else(|| error.to_string(), |id| how_to_restore(image, id));
            report.add(Kind::ImageMissing, object, detail);
        }
        Err(error) => {
            report.note(object.into(), error);
            if error.is_bad_secret() {
                report.unchecked(
                    object.into(),
                    format!("image {image} cannot be read until its Secret is mended"),
                );
            }
        }
    }
}

fn check_expansion(store: &Store, volume: &Volume, observed: &Observations, report: &mut AuditReport) {
    let Some(claim) = &store.claim_of(volume).filter(|claim| claim.request > claim.resize.capacity) else {
        return;
    };
    let class = store.class(&volume.class);
    let minor_version = store.minor_version();
    let facts = ExpansionFacts {
        claim,
        volume,
        class: class.as_ref(),
        minor_version,
        max_size: observed.max_size,
        verified: None,
    };
    let mut kind = Kind::ExpansionStuck;
    let why = match (facts.plan(), observed.others.growth_refusal(), &observed.size) {
        (
            ExpansionPlan::Nothing
            | ExpansionPlan::Tidy
            | ExpansionPlan::AwaitManager(_)
            | ExpansionPlan::Finish,
            ..,
        ) => return,
        (ExpansionPlan::AwaitNode | ExpansionPlan::Verify(_), ..) => {
            observed.warning.clone().unwrap_or_else(|| {
                kind = Kind::WaitingForMount;
                "the volume is grown, and a node has yet to grow the file system".into()
            })
        }
        (ExpansionPlan::Unmountable, ..) => "this Kubernetes has no in-tree RBD".into(),
        (ExpansionPlan::Refuse(refusal), ..) | (ExpansionPlan::Grow(_), Some(refusal), _) => {
            refusal.to_string()
        }
        (ExpansionPlan::Grow(_), None, Err(error)) => error.to_string(),
        (ExpansionPlan::Grow(_), None, Ok(_)) => observed.warning.clone().unwrap_or_else(|| {
            "nothing has reported a failure; see that `serve --watch-claims` runs and serves its class".into()
        }),
    };
    let detail =
        format!("it asks for {} and has {}: {why}", human(claim.request), human(claim.resize.capacity));
    report.add(kind, &format!("pvc/{}", claim.name), detail);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::kubernetes::api::{NamespacedName, Update, fake};
    use crate::kubernetes::users::VolumeUser;
    use crate::model::{Error, Reason};

    const GIB: u64 = 1 << 30;

    /// A healthy 1 GiB volume with its claim and class.
    struct World {
        volume: Value,
        claim: Value,
        class: Value,
        observed: Observations,
    }

    impl World {
        fn new() -> Self {
            let size = json!({"storage": "1Gi"});
            let uid = uuid::Uuid::nil().to_string();
            let spec = json!({
                "capacity": size, "storageClassName": "c", "claimRef": {"namespace": "n", "name": "a", "uid": uid},
                "persistentVolumeReclaimPolicy": "Delete", "rbd": {"monitors": ["m"], "image": "i"},
            });
            Self {
                volume: json!({"spec": spec, "status": {"phase": "Bound"}}),
                claim: json!({
                    "spec": {"volumeName": "v", "resources": {"requests": size}},
                    "status": {"phase": "Bound", "capacity": size},
                }),
                class: json!({"allowVolumeExpansion": true}),
                observed: Observations {
                    size: Ok(GIB),
                    image: "rbd/i".into(),
                    conditions: vec![],
                    others: Users::default(),
                    trash_id: None,
                    delete_refusal: None,
                    journal_fault: None,
                    csi_delay: None,
                    max_size: "1Ti".parse().unwrap(),
                    warning: None,
                },
            }
        }

        fn asks_for_more(&mut self) -> &mut Self {
            self.claim["spec"]["resources"]["requests"]["storage"] = "2Gi".into();
            self
        }

        fn shared(&mut self, is_certain: bool) {
            let volume = fake::stored::<Volume>("twin", self.volume.clone()).record.clone().into();
            self.observed.others.volumes.push(VolumeUser { volume, is_certain, is_moving: false });
        }

        fn fails(&mut self, reason: Reason) {
            self.observed.size = Err(Error::new(reason, "no").into());
        }

        fn store(&self) -> Store {
            let store = Store::default();
            store.volumes.apply(Update::Changed(fake::object("v", 1, self.volume.clone())));
            store.claims.apply(Update::Changed(fake::object("n/a", 1, self.claim.clone())));
            store.classes.apply(Update::Changed(fake::object("c", 1, self.class.clone())));
            store
        }
    }

    fn lines(report: &AuditReport) -> Vec<String> {
        let findings = report.findings.iter().map(|finding| format!("{} {}", finding.kind, finding.detail));
        findings.chain(report.unchecked.iter().map(|entry| format!("unchecked {}", entry.why))).collect()
    }

    #[test]
    fn each_trouble_gives_its_findings() {
        type Change = fn(&mut World);
        let cases: [(Change, &[&str]); 14] = [
            (|_| {}, &[]),
            (|w| w.volume["spec"]["capacity"]["storage"] = (GIB - 5).to_string().into(), &[]),
            (|w| w.observed.size = Ok(2 * GIB), &["size-mismatch"]),
            (|w| w.fails(Reason::PoolNotFound), &["image-missing"]),
            (|w| w.fails(Reason::CephTimeout), &["unchecked"]),
            (
                |w| w.observed.size = Err(VolumeError::SecretMissing(NamespacedName::default())),
                &["bad-secret", "unchecked"],
            ),
            (|w| w.shared(true), &["shared-image"]),
            (|w| w.volume["spec"]["accessModes"] = json!(["ReadWriteMany"]), &["shared-file-system"]),
            (|w| w.class = json!({}), &["expansion-forbidden"]),
            (|w| w.volume["status"]["phase"] = "Failed".into(), &["pending-deletion"]),
            (|w| _ = w.asks_for_more(), &["see that `serve --watch-claims` runs"]),
            (|w| w.asks_for_more().observed.warning = Some("is forbidden".into()), &["GiB: is forbidden"]),
            (
                |w| {
                    w.asks_for_more().claim["status"]["conditions"] =
                        json!([{"type": "FileSystemResizePending"}]);
                    w.volume["spec"]["capacity"]["storage"] = "2Gi".into();
                    w.observed.size = Ok(2 * GIB);
                },
                &["waiting-for-mount"],
            ),
            // The expander refuses this one, and the audit must not say otherwise.
            (|w| w.asks_for_more().shared(false), &["it is bound too", "unchecked"]),
        ];
        for (change, expected) in cases {
            let mut world = World::new();
            let mut report = AuditReport::default();
            change(&mut world);
            let store = world.store();
            volume(&store, &store.volumes.get("v").unwrap(), &world.observed, &mut report);
            let found = lines(&report);
            let matches = found.iter().zip(expected).all(|(line, part)| line.contains(part));
            assert!(matches && found.len() == expected.len(), "{found:?} is not {expected:?}");
        }
    }
}
