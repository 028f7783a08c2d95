//! Makes one driver's PV of the other's. No I/O.

use super::csi_class::{CsiClass, CsiSecrets, LAST_APPLIED};
use super::driver_objects::ATTACHER;
use crate::kubernetes::objects::{
    CsiSource, DriverSource, MountFields, PRE_RESIZE_CAPACITY, PROVISIONED_BY, ReclaimPolicy, Volume,
    VolumeManifest,
};
use crate::kubernetes::records::{Form, SavedMove};
use crate::model::Layout;
use crate::model::size::quantity;

/// On a PV for as long as its Retain is ours, and so to be taken back. A stored format.
pub const RETAINED_FOR_MOVE: &str = "rbd-sidecar/retained-for-move";
const DELETION_SECRET_NAME: &str = "volume.kubernetes.io/provisioner-deletion-secret-name";
const DELETION_SECRET_NAMESPACE: &str = "volume.kubernetes.io/provisioner-deletion-secret-namespace";
/// The annotations that are true of only one of the two PVs. All others are copied.
const OF_THE_DRIVER: [&str; 9] = [
    PROVISIONED_BY,
    DELETION_SECRET_NAME,
    DELETION_SECRET_NAMESPACE,
    LAST_APPLIED,
    "clusterID",
    "kubernetes.io/createdby",
    "pv.kubernetes.io/migrated-to",
    "rbd.csi.ceph.com/volume-handle",
    "rbdProvisionerIdentity",
];
/// Kubernetes' own. They only keep a PV while it is bound, or until its image is deleted.
const OWN_FINALIZERS: [&str; 3] = [
    "kubernetes.io/pv-protection",
    "kubernetes.io/pv-controller",
    "external-provisioner.volume.kubernetes.io/finalizer",
];

/// The PV that is being replaced, or its successor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

/// `None` for a PV of neither driver.
pub fn form_of(volume: &VolumeManifest, image_name: &str) -> Option<Form> {
    let mut annotations = volume.metadata.annotations.clone();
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
        let mut volume = volume.to_create();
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

/// Whether a move removes this finalizer from a PV.
pub fn is_own_finalizer(name: &str) -> bool {
    OWN_FINALIZERS.contains(&name) || name.starts_with(ATTACHER)
}

/// What ceph-csi needs to know of the image.
pub struct CsiImage<'a> {
    pub name: &'a str,
    /// `None` for a static volume.
    pub uuid: Option<&'a str>,
    pub pool_id: i64,
    pub layout: &'a Layout,
}

/// `old` is the form that the volume has now. The result has Retain.
pub fn csi_form(volume: &Volume, old: &Form, csi: &CsiClass, secrets: &CsiSecrets, image: &CsiImage) -> Form {
    let MountFields { fs_type, read_only, .. } = old.source.mount().clone();
    // ceph-csi formats a volume on which it finds no file system of this type, so the default is written out.
    let fs_type =
        (!volume.is_block).then(|| fs_type.filter(|name| !name.is_empty()).unwrap_or("ext4".into()));
    let mut source = CsiSource {
        driver: csi.driver.clone(),
        volume_handle: image.name.into(),
        volume_attributes: csi.mount_parameters(),
        node_stage_secret_ref: Some((&secrets.node_stage).into()),
        mount: MountFields { fs_type, read_only, ..MountFields::default() },
        ..CsiSource::default()
    };
    let features = image.layout.features.chosen().names().join(",");
    let mut attributes =
        vec![("clusterID", &*csi.cluster_id), ("pool", &*volume.pool), ("imageFeatures", &*features)];
    let mut annotations = Vec::new();
    if let Some(uuid) = image.uuid {
        source.volume_handle =
            format!("0001-{:04x}-{}-{:016x}-{uuid}", csi.cluster_id.len(), csi.cluster_id, image.pool_id);
        // ceph-csi's controller cannot find a static volume. With these it would try to, and then never detach it.
        source.controller_expand_secret_ref = Some((&secrets.expand).into());
        source.controller_publish_secret_ref = secrets.publish.as_ref().map(Into::into);
        attributes.extend([("journalPool", &*volume.pool), ("imageName", image.name)]);
        attributes.extend(image.layout.data_pool.as_deref().map(|pool| ("dataPool", pool)));
        annotations.extend([
            (PROVISIONED_BY, &*csi.driver),
            (DELETION_SECRET_NAME, secrets.provisioner.name()),
            (DELETION_SECRET_NAMESPACE, secrets.provisioner.namespace()),
        ]);
    } else {
        attributes.push(("staticVolume", "true"));
    }
    let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
    source.volume_attributes.extend(attributes.into_iter().map(owned));

    // Kubelet tells a CSI driver only the first mode.
    let mut access_modes = old.access_modes.clone();
    access_modes.sort_by_key(|mode| (mode != "ReadWriteOnce", mode == "ReadOnlyMany"));
    Form {
        source: DriverSource::Csi(source),
        annotations: annotations.into_iter().map(owned).collect(),
        access_modes,
        reclaim_policy: ReclaimPolicy::Retain,
        image_name: image.name.into(),
    }
}
