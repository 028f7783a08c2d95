use std::collections::BTreeSet;

use strum::{Display, EnumIter, EnumString, VariantNames};

use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::locate::VolumeError;
use crate::kubernetes::summary::VolumeSummary;

/// The gravest first. The names are a promise to users.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    ImageRenamed,
    ImageMissing,
    JournalMissing,
    JournalMismatch,
    SnapshotMissing,
    ClaimLost,
    ReservedElsewhere,
    UnfinishedRollback,
    UnfinishedMove,
    UnfinishedUndelete,
    UnfinishedGrow,
    UnfinishedFlatten,
    Unmountable,
    MappedElsewhere,
    SharedImage,
    SharedFileSystem,
    PendingDeletion,
    DeletionBlocked,
    HoldUnserved,
    SizeMismatch,
    BadSecret,
    ProvisioningStuck,
    ExpansionStuck,
    WaitingForMount,
    ExpansionForbidden,
    BadAutogrow,
    TemplateTooSmall,
    OrphanImage,
    BlocksUpgrade,
}

impl Kind {
    /// The others are only worth knowing, and leave the exit code alone.
    pub fn is_fault(self) -> bool {
        self != Self::WaitingForMount
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::ImageRenamed => {
                "Kubernetes is older than a `migrate --rename`. Unless another cluster made that move and uses the image, give it its old name with `rbd rename`. Delete neither it nor the PV."
            }
            Self::ImageMissing => {
                "Restore the image if it is in the trash. Otherwise look for it under another name or in a renamed pool; only if it is gone for good, delete the PV."
            }
            Self::JournalMissing => {
                "ceph-csi cannot mount it. If `migrate` moved it, run that again with --apply. Otherwise set the PV to Retain, and use the image as a static volume (docs/expansion.md)."
            }
            Self::JournalMismatch => {
                "ceph-csi would mount or delete another image than the PV names, or none. Set the PV to Retain, find out with `rbd info` which image has the data, and correct the journal's entry with `rados setomapval`."
            }
            Self::ReservedElsewhere => {
                "The claim has another volume, most likely a new and empty one. To give it the reserved one, stop its pods and run `rbd-sidecar undelete pvc/NAME --replace`. If the PV has the wrong mode, delete it and run `recover` with the right one first."
            }
            Self::HoldUnserved => {
                "Nothing will delete it. Run the sidecar with --hold-deletes, or end the holds with `rbd-sidecar hand-back`."
            }
            Self::BadAutogrow => {
                "Correct the annotation. Until then, the claims that it applies to do not grow by themselves."
            }
            Self::SnapshotMissing => {
                "No claim can be restored from it. If its image is in the trash, restore that; otherwise take a new VolumeSnapshot."
            }
            Self::MappedElsewhere => {
                "Unless that address is the pod's own node, stop the pod that has it there, or unmap it. Fence a node that is cut off before you force anything, since it may still write."
            }
            Self::ClaimLost => {
                "Finish any `migrate` or `undelete` of it. Otherwise its image may still be in Ceph, and `rbd-sidecar recover` gives it a PV again."
            }
            Self::UnfinishedRollback => {
                "Unless a rollback is running now, keep its pods stopped and do as it says (docs/snapshots.md)."
            }
            Self::UnfinishedUndelete => {
                "Unless `rbd-sidecar undelete` is running now, run it again with the same flags."
            }
            Self::UnfinishedGrow => {
                "Unless `rbd-sidecar grow` is running now, run it again on the same objects with those flags."
            }
            Self::UnfinishedFlatten => {
                "Unless a flatten is running now, repeat it. Until then, keep the parent's snapshot."
            }
            Self::DeletionBlocked => {
                "Remove the cause given, and the image is deleted. To keep it, first set the PV's persistentVolumeReclaimPolicy to Retain."
            }
            Self::UnfinishedMove => {
                "Unless `rbd-sidecar migrate` is running now, run it again with the same flags (docs/migrate.md)."
            }
            Self::Unmountable => {
                "Leave only the bare key in the Secret. A PV's user cannot be edited, so move such a PV with `rbd-sidecar migrate`."
            }
            Self::SharedImage => "Set both PVs to Retain, then delete the one that is wrong.",
            Self::SharedFileSystem => {
                "Two nodes that mount one file system corrupt it. Set the PV to ReadWriteOnce, and keep its pods on one node."
            }
            Self::PendingDeletion => {
                "The shim or the provisioner will delete this image. To keep it, set the PV's persistentVolumeReclaimPolicy to Retain."
            }
            Self::SizeMismatch => {
                "Raise the claim's request to at least the larger of the two, and the expander brings both to the real size. If the claim already shows that size, use `rbd-sidecar resize`."
            }
            Self::BadSecret => "Put the key that `ceph auth get-key` prints into the Secret.",
            Self::ProvisioningStuck => "Remove the cause given; the provisioner then tries again by itself.",
            Self::ExpansionStuck => "Remove the cause given; the expander then tries again by itself.",
            Self::WaitingForMount => {
                "Nothing is wrong: kubelet grows the file system while a pod has it mounted."
            }
            Self::TemplateTooSmall => {
                "A new replica would get the old size. Run `rbd-sidecar grow statefulset/NAME` with the size of the largest claim."
            }
            Self::ExpansionForbidden => {
                "Set allowVolumeExpansion: true on the class. A volume with no class has to be re-created under one (docs/expansion.md)."
            }
            Self::OrphanImage => {
                "Another Kubernetes cluster may own it. If none does, `rbd-sidecar cleanup` moves it to the trash, and `rbd-sidecar recover` gives it a PV."
            }
            Self::BlocksUpgrade => {
                "Kubernetes 1.31 and later cannot mount in-tree volumes. Move PVs and classes with `rbd-sidecar migrate`, and give a workload a claim in place of an inline volume (docs/migrate.md)."
            }
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub kind: Kind,
    pub object: String,
    pub detail: String,
    /// The volume, claim or image that it is about, if any.
    pub about: VolumeSummary,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Unchecked {
    pub object: String,
    pub why: String,
    /// Set if only this kind of finding may have been missed.
    concerns: Option<Kind>,
}

#[derive(Default)]
pub struct AuditReport {
    /// Those that were looked at.
    pub volumes: Vec<VolumeSummary>,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    /// Those that the expander and the provisioner would read.
    pub secrets: BTreeSet<NamespacedName>,
}

impl AuditReport {
    pub(super) fn add(&mut self, kind: Kind, object: &str, detail: String) {
        self.add_about(kind, object, detail, VolumeSummary::default());
    }

    pub(super) fn add_about(&mut self, kind: Kind, object: &str, detail: String, about: VolumeSummary) {
        self.findings.push(Finding { kind, object: object.into(), detail, about });
    }

    pub(super) fn unchecked(&mut self, object: String, why: String) {
        self.unchecked.push(Unchecked { object, why, concerns: None });
    }

    pub(super) fn unchecked_for(&mut self, kind: Kind, object: String, why: impl ToString) {
        self.unchecked.push(Unchecked { object, why: why.to_string(), concerns: Some(kind) });
    }

    pub fn ignore(&mut self, kinds: &[Kind]) {
        self.findings.retain(|finding| !kinds.contains(&finding.kind));
        self.unchecked.retain(|entry| entry.concerns.is_none_or(|kind| !kinds.contains(&kind)));
    }

    /// A bad Secret is a finding. Any other error only means that we could not look.
    pub(super) fn note(&mut self, object: String, error: &VolumeError) {
        if error.is_bad_secret() {
            self.add(Kind::BadSecret, &object, error.to_string());
        } else {
            self.unchecked(object, error.to_string());
        }
    }

    pub(super) fn absorb(&mut self, other: Self) {
        self.volumes.extend(other.volumes);
        self.findings.extend(other.findings);
        self.unchecked.extend(other.unchecked);
    }

    pub(super) fn sort(&mut self) {
        self.findings.sort();
        // A move shows both in its record and on its image.
        self.findings.dedup_by(|later, earlier| {
            let is_same = later.kind == Kind::UnfinishedMove
                && earlier.kind == later.kind
                && later.object == earlier.object;
            if is_same && later.about.conditions.is_some() {
                std::mem::swap(later, earlier);
            }
            is_same
        });
        self.unchecked.sort();
    }
}
