//! The PV of a clone, which is its source's with another image. No I/O.

use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::objects::{
    ClaimRef, CsiHandle, DELETION_SECRET, PROVISIONED_BY, ReclaimPolicy, VolumeManifest, VolumeMetadata,
};
use crate::model::size::quantity;

/// With the policy Delete, so that the clone goes with its claim. It has its source's image until `point_at`.
pub fn copy_of(source: &VolumeManifest, provisioner: &str, name: &str, size: u64) -> VolumeManifest {
    let mut annotations = source.metadata.annotations.clone();
    annotations.retain(|name, _| DELETION_SECRET.contains(&&**name) || name == "rbdProvisionerIdentity");
    annotations.insert(PROVISIONED_BY.into(), provisioner.into());
    let mut spec = source.spec.clone();
    spec.capacity = [("storage".into(), quantity(size))].into();
    spec.reclaim_policy = ReclaimPolicy::Delete;
    spec.storage_class_name = Some(source.class().into());
    // Linux refuses a second XFS with the same UUID. ceph-csi adds this option by itself.
    if spec.rbd.as_ref().is_some_and(|rbd| rbd.mount.fs_type.as_deref() == Some("xfs")) {
        spec.mount_options.push("nouuid".into());
    }
    VolumeManifest::new(VolumeMetadata { name: name.into(), annotations, ..VolumeMetadata::default() }, spec)
}

/// Gives it the image that is named after its claim's UID, which nobody can choose. Returns that image's name.
pub fn point_at(volume: &mut VolumeManifest, claim: &NamespacedName, uid: uuid::Uuid) -> String {
    volume.spec.claim_ref = Some(ClaimRef::new(claim, Some(uid)));
    let Some(csi) = &mut volume.spec.csi else {
        let image = format!("kubernetes-dynamic-pvc-{uid}");
        volume.spec.rbd.iter_mut().for_each(|rbd| rbd.image.clone_from(&image));
        return image;
    };
    let image = format!("csi-vol-{uid}");
    csi.volume_handle = CsiHandle::parse(&csi.volume_handle)
        .map(|old| CsiHandle { uuid: uid.to_string(), ..old }.to_string())
        .unwrap_or_default();
    csi.volume_attributes.insert("imageName".into(), image.clone());
    image
}
