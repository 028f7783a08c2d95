//! Makes one driver's PV of the other's. No I/O.

use serde_json::{Map, Value, json};

use super::csi_class::{CsiClass, CsiSecrets};
use super::plan::Side;
use crate::kubernetes::api::{as_manifest, remove};
use crate::kubernetes::volumes::{Driver, Form, PRE_RESIZE_CAPACITY, PROVISIONED_BY, SavedMove, Volume};
use crate::model::Layout;
use crate::model::size::quantity;

pub const RETAIN: &str = "Retain";
pub const POLICY: &str = "persistentVolumeReclaimPolicy";
/// On a PV for as long as its Retain is ours, and so to be taken back. A stored format.
pub const RETAINED_FOR_MOVE: &str = "rbd-sidecar/retained-for-move";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const DELETION_SECRET_NAME: &str = "volume.kubernetes.io/provisioner-deletion-secret-name";
const DELETION_SECRET_NAMESPACE: &str = "volume.kubernetes.io/provisioner-deletion-secret-namespace";
const MIGRATED_HANDLE: &str = "rbd.csi.ceph.com/volume-handle";

/// The annotations that are true of only one of the two PVs. All others are copied.
const OF_THE_DRIVER: [&str; 9] = [
    PROVISIONED_BY,
    DELETION_SECRET_NAME,
    DELETION_SECRET_NAMESPACE,
    MIGRATED_HANDLE,
    LAST_APPLIED,
    "clusterID",
    "kubernetes.io/createdby",
    "pv.kubernetes.io/migrated-to",
    "rbdProvisionerIdentity",
];

pub fn source_field(driver: Driver) -> &'static str {
    if driver == Driver::Csi { "csi" } else { "rbd" }
}

pub fn form_of(object: &Value, driver: Driver, image_name: &str) -> Form {
    let spec = &object["spec"];
    Form {
        source: spec[source_field(driver)].clone(),
        annotations: remove(&mut object["metadata"]["annotations"].clone(), &OF_THE_DRIVER),
        access_modes: texts(&spec["accessModes"]),
        reclaim_policy: spec[POLICY].as_str().unwrap_or(RETAIN).into(),
        image_name: image_name.into(),
    }
}

pub fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}

pub fn side_of(record: &SavedMove, side: Side) -> (Driver, &Form) {
    match (side, &record.static_form) {
        (Side::New, _) => (record.to, record.form(record.to)),
        (Side::Old, None) => (record.to.other(), record.form(record.to.other())),
        (Side::Old, Some(form)) => (Driver::Csi, form),
    }
}

/// The PV as it is created. It gets its policy once its claim is Bound to it.
pub fn retained_manifest(record: &SavedMove, side: Side) -> Value {
    let mut volume = manifest(record, side);
    if volume["spec"][POLICY] != RETAIN {
        volume["spec"][POLICY] = RETAIN.into();
        volume["metadata"]["annotations"][RETAINED_FOR_MOVE] = "true".into();
    }
    volume
}

/// This side's PV, with its final policy.
pub fn manifest(record: &SavedMove, side: Side) -> Value {
    let (mut manifest, (driver, form)) = (as_manifest(&record.replaced), side_of(record, side));
    let annotations = &mut manifest["metadata"]["annotations"];
    remove(annotations, &OF_THE_DRIVER);
    remove(annotations, &[RETAINED_FOR_MOVE]);
    for (name, value) in &form.annotations {
        annotations[name] = value.clone();
    }
    // The binder gives the claim this capacity in place of the PV's, so that kubelet still grows the file system.
    if let Some(capacity) = record.pending_from {
        annotations[PRE_RESIZE_CAPACITY] = quantity(capacity).into();
    }
    if annotations.as_object().is_none_or(Map::is_empty) {
        remove(&mut manifest["metadata"], &["annotations"]);
    }
    let spec = &mut manifest["spec"];
    remove(spec, &[source_field(driver.other())]);
    spec[source_field(driver)] = form.source.clone();
    spec["accessModes"] = form.access_modes.clone().into();
    spec[POLICY] = form.reclaim_policy.clone().into();
    manifest
}

/// Whether the two would give the same copy. The policy is left out, since we change it ourselves.
pub fn is_same_content(a: &Value, b: &Value) -> bool {
    let content = |object| {
        let mut manifest = as_manifest(object);
        remove(&mut manifest["spec"], &[POLICY]);
        manifest["metadata"]["annotations"][RETAINED_FOR_MOVE] = Value::Null;
        manifest
    };
    content(a) == content(b)
}

/// Whether the record's two forms and its pending resize still fit the PV.
pub fn has_same_spec(a: &Value, b: &Value) -> bool {
    let parts = ["/accessModes", "/capacity", "/claimRef/uid"];
    parts.iter().all(|part| a["spec"].pointer(part) == b["spec"].pointer(part))
}

pub fn is_retained_for_move(object: &Value) -> bool {
    object["spec"][POLICY] == RETAIN && !object["metadata"]["annotations"][RETAINED_FOR_MOVE].is_null()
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
pub fn csi_form(
    (volume, old): (&Volume, &Form),
    (csi, secrets): (&CsiClass, &CsiSecrets),
    image: &CsiImage,
) -> Form {
    let mut source = json!({"driver": csi.driver, "volumeAttributes": csi.mount_parameters()});
    let attributes = &mut source["volumeAttributes"];
    attributes["clusterID"] = csi.cluster_id.as_str().into();
    attributes["pool"] = (*volume.pool).into();
    attributes["imageFeatures"] = image.layout.features.chosen().names().join(",").into();
    let mut annotations = Map::new();
    if let Some(uuid) = image.uuid {
        attributes["journalPool"] = (*volume.pool).into();
        attributes["imageName"] = image.name.into();
        if let Some(data_pool) = &image.layout.data_pool {
            attributes["dataPool"] = data_pool.as_str().into();
        }
        let handle =
            format!("0001-{:04x}-{}-{:016x}-{uuid}", csi.cluster_id.len(), csi.cluster_id, image.pool_id);
        source["volumeHandle"] = handle.into();
        annotations.insert(PROVISIONED_BY.into(), csi.driver.as_str().into());
        annotations.insert(DELETION_SECRET_NAME.into(), secrets.provisioner.name().into());
        annotations.insert(DELETION_SECRET_NAMESPACE.into(), secrets.provisioner.namespace().into());
    } else {
        attributes["staticVolume"] = "true".into();
        source["volumeHandle"] = image.name.into();
    }
    // ceph-csi's controller cannot find a static volume. With a Secret it would try to, and then never detach it.
    for (field, secret) in secrets
        .references
        .iter()
        .filter(|(field, _)| image.uuid.is_some() || !field.starts_with("controller"))
    {
        source[field] = json!({"name": secret.name(), "namespace": secret.namespace()});
    }
    // ceph-csi formats a volume on which it finds no file system of this type, so the default is written out.
    if !volume.is_block {
        source["fsType"] =
            old.source["fsType"].as_str().filter(|name| !name.is_empty()).unwrap_or("ext4").into();
    }
    if old.source["readOnly"] == true {
        source["readOnly"] = true.into();
    }
    // Kubelet tells a CSI driver only the first mode.
    let mut access_modes = old.access_modes.clone();
    access_modes.sort_by_key(|mode| (mode != "ReadWriteOnce", mode == "ReadOnlyMany"));
    Form { source, annotations, access_modes, reclaim_policy: RETAIN.into(), image_name: image.name.into() }
}

/// Whether the PV leads to the image in the same way as this form.
pub fn is_same_source(object: &Value, form: &Form, driver: Driver) -> bool {
    let fields =
        if driver == Driver::Csi { &["driver", "volumeHandle"][..] } else { &["monitors", "pool", "image"] };
    fields.iter().all(|field| object["spec"][source_field(driver)][field] == form.source[field])
}
