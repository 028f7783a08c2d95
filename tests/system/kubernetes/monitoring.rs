//! What the metrics and events say of claims and volumes that are stuck.

use super::provisioner::{FLAG, inherited, order};
use crate::harness::*;

#[test]
fn what_is_stuck_is_counted_by_reason_and_named_until_it_is_gone() {
    let scene = Scene::new(Kube::shared());
    let sidecar = scene.watcher(&format!("{FLAG} --max-image-size 10Gi"));
    let large = scene.volume();
    let busy = inherited(&scene, |_| {});
    scene.request(&large, "20Gi");
    let (shared, _) = order(&scene, |claim| claim["spec"]["accessModes"] = json!(["ReadWriteMany"]));
    let writer = scene.ceph.open(&format!("kube/{busy}"));
    scene.kube.delete(&scene.claim_path(&busy));

    let cases = [
        ("claims_waiting_by_reason", &large, "expand", "too_large"),
        ("claims_unprovisioned", &shared, "provision", "unsupported"),
        ("volumes_undeleted", &busy, "delete", "image_in_use"),
    ];
    let count = |gauge, reason| sidecar.metric(&format!("{gauge}{{reason=\"{reason}\"}}"));
    for (gauge, claim, work, reason) in cases {
        wait_until(gauge, || count(gauge, reason) == 1.0);
        assert_eq!(
            sidecar.metric(&format!(
                "stuck_claim{{claim=\"{}/{claim}\",reason=\"{reason}\",work=\"{work}\"}}",
                scene.id
            )),
            1.0
        );
    }
    assert!(sidecar.metric("claims_waiting") == 1.0 && sidecar.metric("in_tree_volumes") >= 2.0);

    writer.close();
    [&large, &shared].iter().for_each(|claim| scene.kube.delete(&scene.claim_path(claim)));
    wait_until("the series to go", || !sidecar.http("/metrics").1.contains("stuck_claim"));
    assert_eq!(cases.map(|(gauge, _, _, reason)| count(gauge, reason)), [0.0; 3]);
}

#[test]
fn an_image_that_has_become_smaller_than_its_volume_gets_an_event() {
    let csi = super::static_csi::Csi::new(Kube::shared());
    let scene = &csi.0;
    let secret = json!({"name": scene.id, "namespace": scene.id});
    let [healthy, in_tree] =
        [(); 2].map(|()| scene.volume_with(|volume, _| volume["spec"]["rbd"]["secretRef"] = secret.clone()));
    let _sidecar = scene.watcher(&format!("--size-check-interval 1s {}", csi.flag()));
    for name in [in_tree, csi.volume(|_, _| {})] {
        scene.ceph.run(format!("rbd resize {} --size 512M --allow-shrink", scene.image_of(&name)));
        assert_has(scene.await_event(&name, "ImageTooSmall", "has 512 MiB"), "--size 1GiB");
    }
    assert_eq!(scene.events_from("rbd-sidecar", &healthy), [""; 0]);
}
