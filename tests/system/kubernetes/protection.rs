//! `--protect-bound`.

use crate::harness::*;

fn protector(scene: &Scene, flags: &str) -> Sidecar {
    let sidecar =
        scene.watcher(&format!("--protect-bound --ceph-conf {} --ceph-user kube {flags}", scene.ceph.conf));
    sidecar.await_ready();
    sidecar
}

#[test]
fn the_image_of_a_bound_volume_is_deleted_or_shrunk_only_on_request() {
    // The volumes are of a class that the sidecar's controllers do not serve.
    let sidecar = protector(&Scene::new(Kube::shared()), "");
    let csi = super::static_csi::Csi::new(Kube::shared());
    let scene = &csi.0;
    for name in [scene.volume(), csi.volume(|_, _| {})] {
        let image = scene.image_of(&name);
        for command in ["delete @", "delete @ --trash-period 1h", "resize @ --size 1Mi --allow-shrink"] {
            let said = sidecar.cli(command.replace('@', &image)).fails(5, "IMAGE_BOUND");
            assert_has(said, format!("claim {}/{name}", scene.id));
        }
        scene.assert_untouched(&name);
        sidecar.cli(format!("snapshot create {image}@s")).ok();
        sidecar.cli(format!("resize {image} --size 2Gi --allow-shrink")).ok();
        sidecar.cli(format!("snapshot rollback {image}@s --restore-size")).fails(5, "IMAGE_BOUND");
        sidecar.cli(format!("snapshot rollback {image}@s")).ok();
        assert_eq!(scene.ceph.size(&image), 2 * GIB);
        sidecar.cli(format!("snapshot delete {image}@s")).ok();
        sidecar.cli(format!("resize {image} --size 1Mi --allow-shrink --allow-bound")).ok();
        assert_eq!(scene.ceph.size(&image), MIB);
        sidecar.cli(format!("delete {image} --allow-bound")).ok();
        assert!(!scene.ceph.exists(&image));
    }
}

#[test]
fn an_image_that_no_claim_holds_is_deleted() {
    let scene = Scene::new(Kube::shared());
    let sidecar = protector(&scene, "");
    let bound = scene.volume();
    let released = scene.volume();
    scene.kube.delete(&scene.claim_path(&released));
    wait_until("the release", || scene.pv(&released)["status"]["phase"] == "Released");
    let namesake = format!("{}/{bound}", scene.ceph.namespace());
    scene.ceph.run(format!("rbd create {namesake} --size 1"));

    for image in [scene.ceph.image("layering"), scene.image_of(&released), namesake] {
        sidecar.cli(format!("delete {image}")).ok();
        assert!(!scene.ceph.exists(&image));
    }
    scene.assert_untouched(&bound);
}

#[test]
fn nothing_is_destroyed_while_the_api_server_cannot_be_asked() {
    let scene = Scene::new(Kube::shared());
    let proxy = Proxy::to(Kube::shared());
    let sidecar = protector(&scene, &format!("--kubeconfig {}", proxy.config));
    let [kept, overridden] = [(); 2].map(|()| scene.ceph.image("layering"));
    proxy.cut();
    for command in ["delete @", "resize @ --size 1Mi --allow-shrink"] {
        sidecar.cli(command.replace('@', &kept)).fails(7, "KUBERNETES_UNAVAILABLE");
    }
    assert_eq!(scene.ceph.size(&kept), GIB);
    sidecar.cli(format!("resize {kept} --size 2Gi")).ok();
    sidecar.cli(format!("delete {overridden} --allow-bound")).ok();

    proxy.mend();
    sidecar.await_ready();
    sidecar.cli(format!("delete {kept}")).ok();
    assert!(!scene.ceph.exists(&kept) && !scene.ceph.exists(&overridden));
}
