use serde_json::{Value, json};

use super::*;
use crate::kubernetes::api::{Content, Object, fake};
use crate::kubernetes::locate::Login;

#[test]
fn each_kind_of_volume_gives_its_image_and_its_source() {
    let csi = |driver: &str, attributes: Value| {
        let handle = "0001-0001-c-0000000000000001-11111111-2222-3333-4444-555555555555";
        let mut attributes = attributes;
        attributes["clusterID"] = "c".into();
        attributes["pool"] = "p".into();
        json!({"csi": {"driver": driver, "volumeHandle": handle, "volumeAttributes": attributes}})
    };
    for (spec, expected) in [
        (json!({"rbd": {"monitors": ["m"], "image": "i"}}), "rbd/i InTree"),
        (json!({"rbd": {"monitors": [""], "pool": "p", "image": "i"}}), "p/i Migrated"),
        (
            csi("rbd.csi.ceph.com", json!({"staticVolume": "True", "imageName": "i"})),
            "555555555555 StaticCsi",
        ),
        (csi("rook.rbd.csi.ceph.com", json!({"imageName": "i"})), "p/i ManagedCsi"),
        (csi("rbd.csi.ceph.com", json!({})), "p/csi-vol-11111111-2222-3333-4444-555555555555 ManagedCsi"),
        (
            csi("rbd.csi.ceph.com", json!({"staticVolume": "1", "migration": "true", "imageName": "i"})),
            "p/i ManagedCsi",
        ),
        (csi("renamed.example.com", json!({"staticVolume": "true"})), "555555555555 ManagedCsi"),
        (csi("cephfs.csi.ceph.com", json!({})), "of no interest"),
        (json!({"nfs": {}, "capacity": []}), "of no interest"),
        (json!({"rbd": {"monitors": "m"}}), "PersistentVolume v cannot be read"),
    ] {
        let found = match fake::object::<Volume>("v", 1, json!({"spec": spec})).content {
            Content::Read(volume) => format!("{} {:?}", volume.image_path(), volume.source),
            Content::OfNoInterest => "of no interest".into(),
            Content::Unreadable(unreadable) => unreadable.to_string(),
        };
        assert!(found.contains(expected), "{spec} gave {found}");
    }
}

#[test]
fn only_the_handle_of_ceph_csis_own_volume_gives_a_pool_id() {
    let own = "0001-0009-rook-ceph-000000000000001a-11111111-2222-3333-4444-555555555555";
    for (handle, is_static, expected) in [
        (own, "false", Some(26)),
        (own, "true", None),
        ("0001-x", "false", None),
        ("mig_mons-b7f6_image-11111111-2222-3333-4444-555555555555_6b756265", "false", None),
    ] {
        let attributes = json!({"clusterID": "c", "pool": "p", "imageName": "i", "staticVolume": is_static});
        let csi =
            json!({"driver": "renamed.example.com", "volumeHandle": handle, "volumeAttributes": attributes});
        assert_eq!(
            fake::stored::<Volume>("v", json!({"spec": {"csi": csi}})).pool_id(),
            expected,
            "{handle}"
        );
    }
}

#[test]
fn a_secret_with_no_namespace_is_in_the_claims() {
    let spec = json!({
        "claimRef": {"namespace": "team", "name": "data", "uid": "not a UUID"},
        "rbd": {"monitors": ["m"], "image": "i", "secretRef": {"name": "key"}},
    });
    let annotations = json!({PRE_RESIZE_CAPACITY: "1Gi", PROVISIONED_BY: "ceph.com/rbd"});
    let volume = fake::stored::<Volume>("v", json!({"metadata": {"annotations": annotations}, "spec": spec}));
    let login = Login::of_volume(&volume).unwrap();
    assert_eq!((&*login.secret.0, login.user.as_deref()), ("team/key", Some("admin")));
    assert!(volume.has_pre_resize_capacity && volume.provisioned_by == "ceph.com/rbd");
    assert_eq!((volume.holder(), volume.subject().to_string()), (None, "volume v of claim team/data".into()));
}

#[test]
fn a_claim_is_read_whatever_its_owner_has_put_in_it() {
    let long = "é".repeat(100_000);
    let claim = json!({
        "metadata": {
            "managedFields": [{"fieldsV1": "DEEP"}],
            "finalizers": [PROVISIONING_FINALIZER],
            "annotations": {"volume.beta.kubernetes.io/storage-class": long, FINALIZER_OWNER: long, PLACEMENT: long},
        },
        "spec": {"volumeName": long, "accessModes": vec!["ReadWriteOnce"; 9999], "resources": {"requests": {"storage": "2Gi"}}},
        "status": {"conditions": [{"type": "Resizing", "lastTransitionTime": "9999-12-31T23:59:59Z"}, {"type": "Other"}]},
    });
    let deep = format!("{}{{}}{}", "{\"f:a\":".repeat(5000), "}".repeat(5000));
    let text = fake::with_identity("team/data", 1, claim).to_string().replace("\"DEEP\"", &deep);
    let Content::Read(claim) = serde_json::from_str::<Object<Claim>>(&text).unwrap().content else {
        panic!()
    };

    assert_eq!((claim.request, &claim.resize.conditions[..]), (2 << 30, &[ResizeCondition::Resizing][..]));
    let unprovisioned = claim.unprovisioned.as_ref().unwrap();
    assert!(unprovisioned.finalizer_owner.is_some() && unprovisioned.placement.is_some());
    assert!(format!("{claim:?}").len() < 8000, "the record keeps too much");
}
