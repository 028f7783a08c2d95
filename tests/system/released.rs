//! What the last release has stored is finished by this program, and the two can run side by side.

use crate::harness::*;
use crate::kubernetes::grow::{Database, shared as grow_control_plane};
use crate::kubernetes::migrate::Site;
use crate::kubernetes::provisioner::{FLAG, inherited};
use crate::safety_snapshots::changed_image;

#[test]
fn its_trash_entries_are_ours_and_ours_are_its() {
    let ceph = Ceph::shared();
    let pool = Ceph::shared().namespace();
    let [old, new] = [released(), String::new()].map(|program| Sidecar::start(ceph, &program));
    for (deleter, other) in [(&old, &new), (&new, &old)] {
        let [(kept, data), (expiring, _)] = [(); 2].map(|()| ceph.import(&pool, 1, "layering"));
        // Only the released command line works with both servers.
        let call = |server: &Sidecar, command: String| server.cli(format!("{} {command}", released()));
        call(deleter, format!("delete {kept} --trash-period 1h")).ok();
        call(deleter, format!("delete {expiring} --trash-period 3s")).ok();
        wait_until("the purge", || {
            call(other, format!("purge {pool}")).code == 0 && ceph.trash(&pool).len() == 1
        });
        call(other, format!("restore {kept}")).ok();
        ceph.assert_holds(&kept, &data);
    }
}

#[test]
fn its_unfinished_rollbacks_and_flattens_are_shown_and_finished() {
    let ceph = Ceph::shared();
    let pool = Ceph::shared().namespace();
    let new = Sidecar::start(ceph, "");
    let mut outsider = Outsider::start(ceph, &pool);
    let image = format!("{pool}/a");
    let clone = format!("{pool}/b");
    let [data, _] = changed_image(ceph, &image, WITH_OBJECT_MAP);
    let rollback = format!("snapshot rollback {image}@s");
    let flatten = format!("clone {image}@s {clone} --flatten");
    let old = Sidecar::start(ceph, &released());
    // It would take no safety snapshot, and call any image whole.
    for command in [rollback.clone(), format!("info {image}")] {
        let refused = old.cli(format!("{command} -o json"));
        assert_has(&refused.stdout, "SIDECAR_TOO_OLD");
        refused.fails(1, "is too old for this command line");
    }

    for (step, command, target, work) in [
        ("rolling-back", rollback, &image, "a rollback to \"s\""),
        ("flattening", flatten, &clone, "a flatten"),
    ] {
        let mut old = Sidecar::start(ceph, &format!("{} RBD_SIDECAR_TEST_FAULT={step}", released()));
        let call = old.background(format!("{} {command}", released()));
        old.await_hold();
        old.kill();
        call.join().unwrap();
        outsider.forget(&old);
        assert_has(new.cli(format!("info {target}")).ok(), format!("{work} began at an unknown time"));
        // The released command, too, goes on working with this server.
        wait_until("the repeat", || new.cli(format!("{} {command}", released())).code == 0);
        assert_eq!(new.cli(format!("info {target} -o json")).json()["image"]["conditions"], json!([]));
        assert!(ceph.export(target) == data);
    }
}

#[test]
fn its_unfinished_move_protects_the_image_and_is_finished() {
    let site = Site::shared();
    let image = site.provision("data");
    let data = site.ceph.fill(&image);
    site.kill_after("remove-finalizers", &format!("{} --apply", released()));
    wait_until("the PV to go", || site.pv_of("data").is_null());
    let server = site
        .watcher(&format!("--ceph-conf {} --ceph-user kube --state-namespace {}", site.ceph.conf, site.id));
    server.await_ready();
    server.cli(format!("delete {image}")).fails(5, "is being moved");
    site.migrate("--apply").is(0, &["data moved"]);
    site.assert_moved("data", &image);

    // The release knows nothing of the mark, and leaves it when it finishes a move of ours.
    site.migrate("--undo --apply").is(0, &["data moved"]);
    site.kill_after("remove-finalizers", "--apply");
    site.migrate(&format!("{} --apply", released())).is(0, &["data moved"]);
    assert_has(server.cli(format!("info {image}")).ok(), "a move of volume");
    site.migrate("--apply").is(0, &["data moved"]);
    assert_eq!(server.cli(format!("info {image} -o json")).json()["image"]["conditions"], json!([]));
    site.assert_moved("data", &image);
    site.ceph.assert_holds(&image, &data);
}

#[test]
fn what_it_has_drafted_for_a_pasted_class_is_mended_on_the_way() {
    let site = Site::shared();
    site.csi_class(|parameters| {
        parameters.insert("fsType".into(), "ext4".into());
        parameters.insert("csi.storage.k8s.io/controller-publish-secret-name".into(), "csi".into());
        parameters
            .insert("csi.storage.k8s.io/controller-publish-secret-namespace".into(), site.id.clone().into());
    });
    site.provision_by_hand("data");
    for (step, flag, verdicts) in [
        ("remove-finalizers", "", &["data moved"][..]),
        ("class-deleted", "--replace-classes", &["data moved", "class moved"]),
    ] {
        site.kill_after(step, &format!("{} --apply {flag}", released()));
        site.migrate(&format!("--apply {flag}")).is(0, verdicts);
    }
    assert_eq!(site.pv_of("data")["spec"]["csi"]["controllerPublishSecretRef"], Value::Null);
    assert_eq!(site.kube.get(&site.class_path())["parameters"]["fsType"], Value::Null);
}

#[test]
fn its_unfinished_growth_is_finished() {
    let db = Database::new(grow_control_plane(), |_| {});
    db.await_admission();
    let grow = "grow statefulset/db --size +1.2Gi";
    db.kill_at("delete", &format!("{} {grow}", released()), || {});
    wait_until("the set to go", || db.set().is_null());
    db.command(grow).ok();
    assert_eq!(db.sizes(), ["2362232013"; 4].join(" ").replacen("2362232013", "2362232012800m", 1));
}

#[test]
fn a_claim_that_it_has_recorded_comes_back() {
    let scene = Scene::new(Kube::shared());
    let name = inherited(&scene, |_| {});
    let data = scene.ceph.fill(&format!("kube/{name}"));
    let old =
        scene.sidecar(&format!("{} {FLAG} --trash-period 1h --state-namespace {}", released(), scene.id));
    old.await_log("controllers started");
    scene.kube.delete(&scene.claim_path(&name));
    wait_until("the PV to go", || scene.pv(&name).is_null());
    scene.kill_at("create-claim", &format!("{} undelete pvc/{name}", released()), || {});
    scene.command(&format!("undelete pvc/{name}")).ok();
    scene.ceph.assert_holds(&scene.image_of(&scene.await_bound(&name)), &data);
}
