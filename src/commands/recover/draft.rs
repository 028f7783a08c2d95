//! The PV for an image. A node formats a volume on which it finds no file system, so nothing is called one on a guess.

use super::RecoverOptions;
use crate::images::Dossier;
use crate::kubernetes::api::NamespacedName;
use crate::kubernetes::locate::addresses_for_nodes;
use crate::kubernetes::objects::{
    ClaimRef, Class, CsiClass, CsiImage, MountFields, PROVISIONED_BY, RbdSource, VolumeManifest,
    VolumeMetadata, VolumeSpec, WITHOUT_IN_TREE,
};
use crate::kubernetes::survey::Stray;
use crate::model::size::quantity;

/// Among the classes of the image's pool. Nothing records which one it had, so the one that fits best is taken.
pub fn choose_class<'a>(
    classes: &[&'a Class],
    dossier: &Dossier,
    options: &RecoverOptions,
    minor_version: u32,
) -> Result<&'a Class, String> {
    if dossier.is_encrypted
        && (options.images.is_empty() || options.class.is_none() || options.is_block.is_none())
    {
        return Err("it is encrypted, so nothing shows what it holds; name the image, its --class and its --volume-mode".into());
    }
    let fits = |class: &&&Class| match class.cluster_id() {
        Some(_) => class.encrypts() == dossier.is_encrypted,
        None => dossier.journal.is_none() && !dossier.is_encrypted && minor_version < WITHOUT_IN_TREE,
    };
    let distance = |class: &&&Class| {
        let has_other_data_pool = class.parameter("dataPool") != dossier.info.layout.data_pool.as_deref();
        (
            class.cluster_id().is_some(),
            has_other_data_pool,
            dossier.file_system.is_some_and(|name| name != class.fs_type()),
            class.name.clone(),
        )
    };
    let wanted = match dossier {
        Dossier { is_encrypted: true, .. } => "a class of ceph-csi's that encrypts",
        _ => "a class of ceph-csi's that does not encrypt",
    };
    classes
        .iter()
        .filter(fits)
        .min_by_key(distance)
        .copied()
        .ok_or_else(|| format!("it needs {wanted}, for its pool"))
}

/// `None` for a block volume.
pub fn fs_type<'a>(
    dossier: &Dossier,
    class: &'a Class,
    is_block: Option<bool>,
) -> Result<Option<&'a str>, String> {
    match (is_block, dossier.file_system) {
        (Some(true), _) => Ok(None),
        _ if dossier.is_encrypted => Ok(Some(class.fs_type())),
        (Some(false), None) => {
            Err("no file system was found on it, so a node would format it; it can only be a block volume"
                .into())
        }
        (_, found) => Ok(found),
    }
}

/// With Retain, and reserved for the claim.
pub async fn manifest(
    Stray { location, dossier, .. }: &Stray,
    (name, claim): (&str, &NamespacedName),
    class: &Class,
    fs_type: Option<&str>,
    access_modes: Vec<String>,
) -> Result<VolumeManifest, Box<dyn std::error::Error>> {
    let mut metadata = VolumeMetadata { name: name.into(), ..VolumeMetadata::default() };
    let mut spec = VolumeSpec {
        access_modes,
        capacity: [("storage".into(), quantity(dossier.info.layout.size))].into(),
        claim_ref: Some(ClaimRef::new(claim, None)),
        storage_class_name: Some(class.name.clone()),
        volume_mode: Some(if fs_type.is_some() { "Filesystem" } else { "Block" }.into()),
        // The options of another file system would fail the mount.
        mount_options: if fs_type == Some(class.fs_type()) {
            class.mount_options.clone()
        } else {
            Vec::new()
        },
        ..VolumeSpec::default()
    };
    if class.cluster_id().is_some() {
        let csi = CsiClass::new(class)?;
        let image = CsiImage {
            name: location.image.name.as_str(),
            uuid: dossier.journal.as_ref().map(|journal| &*journal.uuid),
            pool: location.image.pool.name.as_str(),
            pool_id: dossier.info.details.pool_id.ok_or("its pool's id is unknown")?,
            layout: &dossier.info.layout,
        };
        let mount = MountFields { fs_type: fs_type.map(Into::into), ..MountFields::default() };
        let (mut source, annotations) = csi.source(&csi.secrets(name, Some(claim))?, &image, mount);
        source.volume_attributes.extend(csi.encryption_parameters().filter(|_| dossier.is_encrypted));
        (spec.csi, metadata.annotations) = (Some(source), annotations);
    } else {
        let monitors = location
            .route
            .target
            .credentials
            .as_ref()
            .map(|used| &used.monitors)
            .ok_or("its class names no Secret")?;
        spec.rbd = Some(RbdSource {
            monitors: addresses_for_nodes(monitors).await,
            ..RbdSource::of_class(class, &location.image, fs_type)?
        });
        metadata.annotations.insert(PROVISIONED_BY.into(), class.provisioner.clone());
    }
    Ok(VolumeManifest::new(metadata, spec))
}
