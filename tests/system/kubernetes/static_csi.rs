//! Static ceph-csi volumes. The node step and ceph-csi's resizer are not run; their writes are replayed.

use crate::harness::*;

/// A scene with ceph-csi's ConfigMap and Secret, whose images are in a RADOS namespace.
pub struct Csi<'a>(pub Scene<'a>);

impl<'a> Csi<'a> {
    pub fn new(kube: &'a Kube) -> Self {
        Self::with(kube, Ceph::shared())
    }

    pub fn with(kube: &'a Kube, ceph: &'a Ceph) -> Self {
        let scene = Scene::with(kube, ceph, |class| {
            (class["provisioner"], class["parameters"]) = ("rbd.csi.ceph.com".into(), json!({}))
        });
        scene.ceph.run(format!("rbd namespace create kube/{}", scene.id));
        scene.secret("csi", json!({"userID": "kube", "userKey": scene.ceph.key}));
        let clusters = json!([
            {"clusterID": "plain", "monitors": [scene.ceph.monitor]},
            {"clusterID": "lab", "monitors": [scene.ceph.monitor], "rbd": {"radosNamespace": scene.id}},
        ]);
        kube.create(
            &scene.path("configmaps"),
            json!({"metadata": {"name": "csi"}, "data": {"config.json": clusters.to_string()}}),
        );
        Self(scene)
    }

    pub fn flag(&self) -> String {
        format!("--csi-config-map {}/csi", self.0.id)
    }

    /// Binds a volume to the image of that name.
    pub fn bind(&self, name: &str, edit: impl FnOnce(&mut Value, &mut Value)) {
        let (mut volume, mut claim) = self.0.objects(name);
        volume["spec"]["rbd"].take();
        volume["spec"]["csi"] = json!({
            "driver": "rbd.csi.ceph.com", "volumeHandle": name, "nodeStageSecretRef": {"name": "csi", "namespace": self.0.id},
            "volumeAttributes": {"clusterID": "lab", "pool": "kube", "staticVolume": "true", "imageFeatures": "layering"},
        });
        edit(&mut volume, &mut claim);
        self.0.bind(volume, claim);
    }

    pub fn volume(&self, edit: impl FnOnce(&mut Value, &mut Value)) -> String {
        let name = unique();
        self.0.ceph.run(format!("rbd create kube/{}/{name} --size 1G --image-feature layering", self.0.id));
        self.bind(&name, edit);
        name
    }

    /// A volume with a handle of ceph-csi's own, which names the pool `kube` by its id.
    pub fn managed_volume(&self, pool_in_attributes: &str) -> String {
        let ceph = self.0.ceph;
        let uuid = uuid::Uuid::new_v4();
        let name = format!("csi-vol-{uuid}");
        let pool_id = ceph.attempt("ceph osd pool get kube size -f json").json()["pool_id"].as_u64().unwrap();
        ceph.run(format!("rbd create kube/{name} --size 1G --image-feature layering"));
        ceph.add_to_journal(&format!("kube/{name}"), &name);
        self.bind(&name, |volume, _| {
            volume["spec"]["csi"]["volumeHandle"] = format!("0001-0005-plain-{pool_id:016x}-{uuid}").into();
            volume["spec"]["csi"]["volumeAttributes"] =
                json!({"clusterID": "plain", "pool": pool_in_attributes, "imageName": name});
        });
        name
    }

    /// `allocatedResourceStatuses` and `allocatedResources`.
    pub fn recovery_fields(&self, name: &str) -> Value {
        let status = &self.0.claim(name)["status"];
        json!([status["allocatedResourceStatuses"]["storage"], status["allocatedResources"]["storage"]])
    }
}

/// Also run on 1.34, which `has_recovery`.
pub fn grows_static_volumes_and_outlasts_the_csi_resizer(kube: &Kube, has_recovery: bool) {
    let csi = Csi::new(kube);
    let scene = &csi.0;
    let rook = csi.volume(|volume, _| volume["spec"]["csi"]["driver"] = "rook-ceph.rbd.csi.ceph.com".into());
    let block = csi.volume(|volume, claim| {
        (volume["spec"]["volumeMode"], claim["spec"]["volumeMode"]) = ("Block".into(), "Block".into())
    });
    let condition = |kind| json!({"type": kind, "status": "True"});
    let resizer_writes = |name: &str, conditions: Value, status: &str| {
        scene.patch_status(name, json!({"conditions": conditions, "allocatedResources": {"storage": "2Gi"}, "allocatedResourceStatuses": {"storage": status}}));
    };
    // The resizer is first, and fails.
    for name in [&rook, &block] {
        scene.request(name, "2Gi");
        resizer_writes(name, json!([condition("Resizing")]), "ControllerResizeInProgress");
    }
    let unconfigured = scene.watcher("");
    scene.await_event(&rook, "VolumeResizeFailed", "--csi-config-map");
    drop(unconfigured);

    let _watcher = scene.watcher(&csi.flag());
    for (name, status) in [(&rook, json!("NodeResizePending")), (&block, Value::Null)] {
        // These are the states in which the resizer does nothing.
        let expected = if has_recovery { json!([status, "2Gi"]) } else { json!([null, null]) };
        scene.await_grown(name, "2Gi", 2 * GIB);
        assert_eq!(csi.recovery_fields(name), expected);
        // Its error is written unguarded, so it may land after our last write.
        resizer_writes(
            name,
            json!([condition("Resizing"), condition("ControllerResizeError")]),
            "ControllerResizeInfeasible",
        );
        scene.await_grown(name, "2Gi", 2 * GIB);
        assert_eq!(csi.recovery_fields(name), expected);
    }
}

#[test]
fn static_volumes_are_grown() {
    grows_static_volumes_and_outlasts_the_csi_resizer(Kube::shared(), false);
}

/// The procedure in docs/expansion.md.
#[test]
fn a_volume_with_no_class_is_re_created_under_one() {
    let csi = Csi::new(Kube::shared());
    let scene = &csi.0;
    let _watcher = scene.watcher(&csi.flag());
    let name = csi.volume(|volume, claim| {
        (volume["spec"]["storageClassName"], claim["spec"]["storageClassName"]) = ("".into(), "".into())
    });
    let data = scene.ceph.fill(&scene.image_of(&name));
    let edit = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
    assert_has(
        scene.kube.request("PATCH", &scene.claim_path(&name), &edit).unwrap_err().to_string(),
        "only dynamically provisioned pvc",
    );

    scene.unbind(&name);
    csi.bind(&name, |_, _| {});
    scene.request(&name, "2Gi");
    scene.await_grown(&name, "2Gi", 2 * GIB);
    scene.ceph.assert_holds(&scene.image_of(&name), &data);
}

#[test]
fn an_in_tree_twin_counts_only_in_the_same_rados_namespace() {
    let csi = Csi::new(Kube::shared());
    let scene = &csi.0;
    scene.class(|_| {});
    let _watcher = scene.watcher(&csi.flag());
    let name = scene.volume();
    let twin = unique();
    csi.bind(&unique(), |volume, _| volume["spec"]["csi"]["volumeHandle"] = name.clone().into());
    scene.request(&name, "2Gi");
    scene.await_grown(&name, "2Gi", 2 * GIB);

    csi.bind(&twin, |volume, _| {
        volume["spec"]["csi"]["volumeHandle"] = name.clone().into();
        volume["spec"]["csi"]["volumeAttributes"]["clusterID"] = "plain".into();
    });
    scene.request(&name, "3Gi");
    scene.await_event(&name, "VolumeResizeRefused", &twin);
}
