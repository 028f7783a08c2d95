//! Makes one driver's PV of the other's. No I/O.

use crate::kubernetes::objects::{
    CsiClass, CsiImage, CsiSecrets, DELETION_SECRET, DriverSource, HOLD, MountFields, PRE_RESIZE_CAPACITY,
    PROVISIONED_BY, ReclaimPolicy, Volume, VolumeManifest,
};
use crate::kubernetes::records::{Form, SavedMove};

use crate::model::size::quantity;

/// On a PV for as long as its Retain is ours, and so to be taken back. A stored format.
pub const RETAINED_FOR_MOVE: &str = "rbd-sidecar/retained-for-move";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The annotations that are true of only one of the two PVs. All others are copied.
const OF_THE_DRIVER: [&str; 10] = [
    PROVISIONED_BY,
    HOLD,
    DELETION_SECRET[0],
    DELETION_SECRET[1],
    LAST_APPLIED,
    "clusterID",
    "kubernetes.io/createdby",
    "pv.kubernetes.io/migrated-to",
    "rbd.csi.ceph.com/volume-handle",
    "rbdProvisionerIdentity",
];

/// The PV that is being replaced, or its successor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

/// `None` for a PV of neither driver.
pub fn form_of(volume: &VolumeManifest, image_name: &str) -> Option<Form> {
    let mut annotations = volume.clone().without_hold().metadata.annotations;
    annotations.retain(|name, _| OF_THE_DRIVER.contains(&name.as_str()));
    Some(Form {
        source: volume.source()?,
        annotations,
        access_modes: volume.spec.access_modes.clone(),
        reclaim_policy: volume.spec.reclaim_policy,
        image_name: image_name.into(),
    })
}

pub fn side_of(record: &SavedMove, side: Side) -> &Form {
    match side {
        Side::New => record.form(record.to),
        Side::Old => record.static_form.as_ref().unwrap_or(record.form(record.to.other())),
    }
}

/// The PV as it is created. It gets its policy once its claim is Bound to it.
pub fn retained_manifest(record: &SavedMove, side: Side) -> VolumeManifest {
    let mut volume = final_manifest(record, side);
    if !volume.spec.reclaim_policy.retains() {
        volume.spec.reclaim_policy = ReclaimPolicy::Retain;
        volume.metadata.annotations.insert(RETAINED_FOR_MOVE.into(), "true".into());
    }
    volume
}

/// This side's PV, with its final policy.
pub fn final_manifest(record: &SavedMove, side: Side) -> VolumeManifest {
    let form = side_of(record, side).clone();
    let mut volume = record.replaced.to_create();
    let annotations = &mut volume.metadata.annotations;
    annotations.retain(|name, _| name != RETAINED_FOR_MOVE && !OF_THE_DRIVER.contains(&name.as_str()));
    annotations.extend(form.annotations);
    // The binder gives the claim this capacity in place of the PV's, so that kubelet still grows the file system.
    annotations.extend(record.pending_from.map(|capacity| (PRE_RESIZE_CAPACITY.into(), quantity(capacity))));
    volume.set_source(form.source);
    volume.spec.access_modes = form.access_modes;
    volume.spec.reclaim_policy = form.reclaim_policy;
    volume
}

/// Whether the two would give the same copy. The policy is left out, since we change it ourselves.
pub fn is_same_content(a: &VolumeManifest, b: &VolumeManifest) -> bool {
    let content = |volume: &VolumeManifest| {
        // A hold ends by itself once we have set Retain.
        let mut volume = volume.to_create().without_hold();
        volume.spec.reclaim_policy = ReclaimPolicy::Retain;
        volume.metadata.annotations.remove(RETAINED_FOR_MOVE);
        volume
    };
    content(a) == content(b)
}

/// Whether the record's two forms and its pending resize still fit the PV.
pub fn has_same_spec(a: &VolumeManifest, b: &VolumeManifest) -> bool {
    a.spec.access_modes == b.spec.access_modes
        && a.spec.capacity == b.spec.capacity
        && a.claim_uid() == b.claim_uid()
}

/// Whether the PV leads to the image in the same way as this form.
pub fn has_form(volume: &VolumeManifest, form: &Form) -> bool {
    volume.source().is_some_and(|source| source.has_same_target(&form.source))
}

pub fn is_retained_for_move(volume: &VolumeManifest) -> bool {
    volume.spec.reclaim_policy.retains() && volume.metadata.annotations.contains_key(RETAINED_FOR_MOVE)
}

/// `old` is the form that the volume has now. The result has Retain.
pub fn csi_form(volume: &Volume, old: &Form, csi: &CsiClass, secrets: &CsiSecrets, image: &CsiImage) -> Form {
    let MountFields { fs_type, read_only, .. } = old.source.mount().clone();
    // ceph-csi formats a volume on which it finds no file system of this type, so the default is written out.
    let fs_type =
        (!volume.is_block).then(|| fs_type.filter(|name| !name.is_empty()).unwrap_or("ext4".into()));
    let (source, annotations) =
        csi.source(secrets, image, MountFields { fs_type, read_only, ..MountFields::default() });

    // Kubelet tells a CSI driver only the first mode.
    let mut access_modes = old.access_modes.clone();
    access_modes.sort_by_key(|mode| (mode != "ReadWriteOnce", mode == "ReadOnlyMany"));
    Form {
        source: DriverSource::Csi(source),
        annotations,
        access_modes,
        reclaim_policy: ReclaimPolicy::Retain,
        image_name: image.name.into(),
    }
}
