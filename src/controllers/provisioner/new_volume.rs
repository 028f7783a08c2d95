//! The image and the PV that a class makes of a claim. No I/O.

use crate::images::Create;
use crate::kubernetes::locate::Login;
use crate::kubernetes::objects::{
    AccessMode, Claim, ClaimRef, Class, PROVISIONED_BY, RbdSource, Unprovisioned, VolumeManifest,
    VolumeMetadata, VolumeSpec,
};
use crate::model::{Error, Features, ImageRef, Monitors, Pool, PoolName, Result, Size, size};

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

pub fn volume_name(claim: &Claim) -> String {
    format!("pvc-{}", claim.uid)
}

/// Where a class puts a claim's image.
#[derive(Debug)]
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

#[derive(Debug)]
pub struct NewVolume {
    pub placement: Placement,
    pub size: Size,
    features: Features,
    data_pool: Option<PoolName>,
    /// All but its capacity and its monitors.
    manifest: VolumeManifest,
}

impl NewVolume {
    pub fn plan(claim: &Claim, state: &Unprovisioned, class: &Class, max_size: Size) -> Result<Self> {
        let placement = Placement::new(claim, class)?;
        check_supported(state, class)?;
        let size = Size::at_least(claim.request)?;
        if size > max_size {
            let message = format!(
                "the size {size} is above the limit of {max_size}; correct it, or raise --max-image-size"
            );
            return Err(Error::invalid(message));
        }
        Ok(Self {
            size,
            features: Features::from_names(class.parameter("imageFeatures"))
                .map_err(in_parameter("imageFeatures"))?,
            data_pool: class
                .parameter("dataPool")
                .map(str::parse)
                .transpose()
                .map_err(in_parameter("dataPool"))?,
            manifest: manifest(claim, state, class, &placement.image)?,
            placement,
        })
    }

    pub fn job(&self) -> Create {
        Create {
            image: self.placement.image.clone(),
            size: self.size,
            features: Some(self.features),
            object_size: None,
            defaults: None,
            data_pool: self.data_pool.clone(),
            replace_incomplete: true,
            return_id: false,
        }
    }

    pub fn manifest(&self, bytes: u64, monitors: Vec<String>) -> VolumeManifest {
        let mut manifest = self.manifest.clone();
        manifest.spec.capacity.insert("storage".into(), size::quantity(bytes));
        manifest.spec.rbd.get_or_insert_default().monitors = monitors;
        manifest
    }
}

fn check_supported(claim: &Unprovisioned, class: &Class) -> Result<()> {
    let is_known = |name: &str| PARAMETERS.iter().any(|known| known.eq_ignore_ascii_case(name));
    let is_supported =
        |mode: AccessMode| matches!(mode, AccessMode::ReadWriteOnce | AccessMode::ReadOnlyMany);
    let message = if let Some(name) = class.parameters.keys().find(|name| !is_known(name)) {
        format!("invalid option {name:?} in the StorageClass; the known ones are {}", PARAMETERS.join(", "))
    } else if claim.has_selector {
        "a claim with a selector cannot be provisioned; remove it".into()
    } else if claim.has_data_source {
        "a claim with a data source cannot be provisioned; remove it, or use ceph-csi".into()
    } else if let Some(mode) = claim.access_modes.iter().find(|&&mode| !is_supported(mode)) {
        format!("access mode {mode} is not supported; use ReadWriteOnce or ReadOnlyMany")
    } else if class.parameter("imageFormat").is_some_and(|format| format != "2") {
        "parameter imageFormat: Ceph creates only format 2 images; set it to \"2\"".into()
    } else {
        return Ok(());
    };
    Err(Error::invalid(message))
}

/// The PV, as the old provisioner wrote it.
fn manifest(claim: &Claim, state: &Unprovisioned, class: &Class, image: &ImageRef) -> Result<VolumeManifest> {
    let rbd = RbdSource::of_class(class, image, class.parameter("fsType").filter(|_| !state.is_block))?;
    let annotations =
        [PROVISIONED_BY, "rbdProvisionerIdentity"].map(|name| (name.into(), class.provisioner.clone()));
    let metadata = VolumeMetadata {
        name: volume_name(claim),
        annotations: annotations.into(),
        ..VolumeMetadata::default()
    };
    let spec = VolumeSpec {
        access_modes: state.access_modes.iter().map(AccessMode::to_string).collect(),
        volume_mode: Some(if state.is_block { "Block" } else { "Filesystem" }.into()),
        claim_ref: Some(ClaimRef::new(&claim.name, Some(claim.uid))),
        storage_class_name: Some(class.name.clone()),
        reclaim_policy: class.reclaim_policy,
        mount_options: class.mount_options.clone(),
        rbd: Some(rbd),
        ..VolumeSpec::default()
    };
    Ok(VolumeManifest::new(metadata, spec))
}

fn in_parameter(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("parameter {name}"))
}
