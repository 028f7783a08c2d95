//! What to provision and what to delete, decided from the objects alone.

use k8s_openapi::api::core::v1::{
    PersistentVolume, PersistentVolumeClaimSpec, PersistentVolumeSpec, RBDPersistentVolumeSource,
    SecretReference,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::images::Create;
use crate::kubernetes::credentials::Login;
use crate::kubernetes::events::Subject;
use crate::kubernetes::records::{Claim, Class, PROVISIONED_BY, Volume};
use crate::model::{Error, Features, ImageRef, Monitors, ObjectSize, Pool, Result, Size, size};

const PARAMETERS: [&str; 12] = [
    "monitors",
    "adminId",
    "adminSecretName",
    "adminSecretNamespace",
    "userId",
    "userSecretName",
    "userSecretNamespace",
    "pool",
    "dataPool",
    "imageFormat",
    "imageFeatures",
    "fsType",
];

/// The annotation says that no existing volume fits; but users can write it, so the class must agree.
pub fn should_provision(provisioner: &str, claim: &Claim, class: &Class) -> bool {
    claim.awaits_provisioner.as_deref() == Some(provisioner)
        && class.provisioner == provisioner
        && !claim.is_deleting
        && (claim.has_selected_node || !class.waits_for_consumer)
}

pub fn should_delete(provisioner: &str, volume: &Volume) -> bool {
    volume.provisioned_by == provisioner
        && volume.is_in_tree()
        && volume.phase == "Released"
        && volume.reclaims_by_deleting
}

pub fn volume_name(claim: &Claim) -> String {
    format!("pvc-{}", claim.uid)
}

/// Where a class puts a claim's image.
pub struct Placement {
    pub monitors: Monitors,
    pub login: Login,
    pub image: ImageRef,
}

impl Placement {
    pub fn new(claim: &Claim, class: &Class) -> Result<Self> {
        let pool = Pool {
            name: class.parameter("pool").unwrap_or("rbd").parse().map_err(in_parameter("pool"))?,
            namespace: None,
        };
        Ok(Self {
            monitors: class
                .parameter("monitors")
                .unwrap_or_default()
                .parse()
                .map_err(in_parameter("monitors"))?,
            login: Login::of_class(class)
                .ok_or_else(|| in_parameter("adminSecretName")(Error::invalid("it is required")))?,
            // Named after the claim, so that every attempt makes the same image.
            image: ImageRef { pool, name: format!("kubernetes-dynamic-pvc-{}", claim.uid).parse()? },
        })
    }

    /// What the claim's annotation records. A stored format.
    pub fn describe(&self) -> String {
        format!("{} at {}", self.image, self.monitors)
    }

    /// Whether this is the place that an annotation recorded, give or take a monitor.
    pub fn is(&self, recorded: &str) -> bool {
        recorded.rsplit_once(" at ").is_some_and(|(image, monitors)| {
            image == self.image.to_string()
                && monitors.parse().is_ok_and(|monitors| self.monitors.overlaps(&monitors))
        })
    }
}

/// The image to create, or why there can be none.
pub fn image(
    claim: &Claim,
    spec: &PersistentVolumeClaimSpec,
    class: &Class,
    image: ImageRef,
) -> Result<Create> {
    let refuse = |problem: String| Err(Error::invalid(problem));
    if let Some(name) =
        class.parameters.keys().find(|name| !PARAMETERS.iter().any(|known| known.eq_ignore_ascii_case(name)))
    {
        return refuse(format!(
            "invalid option {name:?} in the StorageClass; the known ones are {}",
            PARAMETERS.join(", ")
        ));
    }
    if spec.selector.is_some() {
        return refuse("a claim with a selector cannot be provisioned; remove it".into());
    }
    if spec.data_source.is_some() || spec.data_source_ref.is_some() {
        return refuse("a claim with a data source cannot be provisioned; remove it, or use ceph-csi".into());
    }
    if let Some(mode) = spec
        .access_modes
        .iter()
        .flatten()
        .find(|mode| !["ReadWriteOnce", "ReadOnlyMany"].contains(&mode.as_str()))
    {
        return refuse(format!("access mode {mode} is not supported; use ReadWriteOnce or ReadOnlyMany"));
    }
    if class.parameter("imageFormat").is_some_and(|format| format != "2") {
        return refuse("parameter imageFormat: Ceph creates only format 2 images; set it to \"2\"".into());
    }
    Ok(Create {
        image,
        size: Size::at_least(claim.request)?,
        features: Features::from_names(class.parameter("imageFeatures"))
            .map_err(in_parameter("imageFeatures"))?,
        object_size: ObjectSize::DEFAULT,
        replace_incomplete: true,
        data_pool: class
            .parameter("dataPool")
            .map(str::parse)
            .transpose()
            .map_err(in_parameter("dataPool"))?,
    })
}

/// The PV, as the old provisioner wrote it.
pub fn volume(
    claim: &Claim,
    spec: &PersistentVolumeClaimSpec,
    class: &Class,
    image: &ImageRef,
    bytes: u64,
    monitors: Vec<String>,
) -> PersistentVolume {
    let parameter = |name| class.parameter(name).map(String::from);
    let annotations =
        [PROVISIONED_BY, "rbdProvisionerIdentity"].map(|name| (name.into(), class.provisioner.clone()));
    let rbd = RBDPersistentVolumeSource {
        monitors,
        pool: Some(image.pool.name.to_string()),
        image: image.name.to_string(),
        user: parameter("userId").or(parameter("adminId")),
        secret_ref: parameter("userSecretName")
            .map(|name| SecretReference { name: Some(name), namespace: parameter("userSecretNamespace") }),
        fs_type: parameter("fsType").filter(|_| spec.volume_mode.as_deref() != Some("Block")),
        ..Default::default()
    };
    PersistentVolume {
        metadata: ObjectMeta {
            name: Some(volume_name(claim)),
            annotations: Some(annotations.into()),
            ..Default::default()
        },
        spec: Some(PersistentVolumeSpec {
            capacity: Some([("storage".into(), Quantity(size::quantity(bytes)))].into()),
            access_modes: spec.access_modes.clone(),
            volume_mode: spec.volume_mode.clone(),
            claim_ref: Some(Subject::Claim(claim).reference()),
            storage_class_name: Some(class.name.clone()),
            persistent_volume_reclaim_policy: class.reclaim_policy.clone(),
            mount_options: class.mount_options.clone(),
            rbd: Some(rbd),
            ..Default::default()
        }),
        status: None,
    }
}

fn in_parameter(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("parameter {name}"))
}
