//! Turns what was read into findings. No I/O.

use super::inventory::Inventory;
use super::{Kind, Report, is_missing};
use crate::kubernetes::expander::plan::{Facts, Plan, Refusal, class_refusal};
use crate::kubernetes::problem::Problem;
use crate::kubernetes::records::{Source, Volume};
use crate::model::size::human;
use crate::model::{Pool, Size};

/// Followed by a UUID: Kubernetes' and the old provisioner's, the latter's with -use-pv-name, and ceph-csi's.
const PROVISIONED_PREFIXES: [&str; 3] = ["kubernetes-dynamic-pvc-", "pvc-", "csi-vol-"];

/// What Ceph said of a volume.
pub struct Evidence<'a> {
    pub size: Result<u64, Problem>,
    pub sharers: Vec<&'a Volume>,
    pub max_size: Size,
}

pub fn volume(inventory: &Inventory, volume: &Volume, evidence: &Evidence, report: &mut Report) {
    let (object, image, class) =
        (format!("pv/{}", volume.name), volume.image_key(), inventory.classes.get(&volume.class));
    match &evidence.size {
        Err(problem) if is_missing(problem) => report.add(Kind::ImageMissing, &object, problem.to_string()),
        Err(problem) => {
            report.note(object.clone(), problem);
            if matches!(problem, Problem::Secret(_)) {
                report.unchecked(
                    object.clone(),
                    format!("image {image} cannot be read until its Secret is mended"),
                );
            }
        }
        // Kubernetes rounds an image up to a MiB too.
        Ok(size)
            if *size == volume.capacity
                || Size::at_least(volume.capacity).is_ok_and(|rounded| rounded.bytes() == *size) => {}
        Ok(size) => report.add(
            Kind::SizeMismatch,
            &object,
            format!("the PV says {}, but image {image} has {}", human(volume.capacity), human(*size)),
        ),
    }
    for other in &evidence.sharers {
        report.add(Kind::SharedImage, &object, format!("volume {} points at image {image} too", other.name));
    }
    if volume.read_write_many && !volume.is_block {
        report.add(Kind::SharedFileSystem, &object, "ReadWriteMany on a file system volume".into());
    }
    if let Some(refusal) = class_refusal(volume, class) {
        let detail = match refusal {
            Refusal::NoClass => {
                "it has storageClassName \"\", so the API server refuses to enlarge its claim".into()
            }
            other => other.to_string(),
        };
        report.add(Kind::ExpansionForbidden, &object, detail);
    }
    if volume.is_in_tree()
        && volume.reclaims_by_deleting
        && ["Released", "Failed"].contains(&volume.phase.as_str())
    {
        report.add(
            Kind::PendingDeletion,
            &object,
            format!("{} with policy Delete; image {image} would be deleted", volume.phase),
        );
    }

    let Some(claim) =
        inventory.claims.get(&volume.name).filter(|claim| claim.request > claim.progress.capacity)
    else {
        return;
    };
    let facts = Facts {
        claim,
        volume,
        class,
        minor_version: inventory.minor_version,
        max_size: evidence.max_size,
        witnessed: None,
    };
    let why =
        match (facts.plan(), evidence.sharers.iter().find(|other| other.phase == "Bound"), &evidence.size) {
            (Plan::Nothing | Plan::Tidy | Plan::AwaitManager(_) | Plan::Finish, ..) => return,
            (Plan::AwaitNode | Plan::Verify(_), ..) => {
                "the volume is grown, and a node has yet to mount it and grow the file system".into()
            }
            (Plan::Unmountable, ..) => "this Kubernetes has no in-tree RBD".into(),
            (Plan::Refuse(refusal), ..) => refusal.to_string(),
            (Plan::Grow(_), Some(other), _) => Refusal::SharedImage(other.name.clone()).to_string(),
            (Plan::Grow(_), None, Err(problem)) => problem.to_string(),
            (Plan::Grow(_), None, Ok(_)) => {
                "nothing has grown it yet, and `serve --watch-claims` would".into()
            }
        };
    let detail =
        format!("it asks for {} and has {}: {why}", human(claim.request), human(claim.progress.capacity));
    report.add(Kind::ExpansionStuck, &format!("pvc/{}", claim.name), detail);
}

/// What stands in the way of 1.31 includes volumes that we otherwise leave alone.
pub fn other_volumes(inventory: &Inventory, report: &mut Report) {
    for volume in
        inventory.volumes.iter().filter(|volume| volume.is_in_tree() || volume.source == Source::Migrated)
    {
        report.add(
            Kind::BlocksUpgrade,
            &format!("pv/{}", volume.name),
            format!("spec.rbd, image {}", volume.image_key()),
        );
    }
    for (image, pod) in &inventory.inline {
        report.add(Kind::BlocksUpgrade, pod, format!("an inline rbd volume, image {image}"));
    }
}

pub fn orphans<'a>(
    inventory: &Inventory,
    pool: &Pool,
    names: impl Iterator<Item = &'a str>,
    report: &mut Report,
) {
    let is_provisioned = |name: &&str| {
        PROVISIONED_PREFIXES
            .iter()
            .filter_map(|prefix| name.strip_prefix(prefix))
            .any(|id| uuid::Uuid::parse_str(id).is_ok())
    };
    for name in
        names.filter(is_provisioned).filter(|name| !inventory.refers_to(&format!("{}/{name}", pool.name)))
    {
        report.add(
            Kind::OrphanImage,
            &format!("image/{pool}/{name}"),
            "no PV of this cluster refers to it".into(),
        );
    }
}
