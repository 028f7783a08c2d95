//! The snapshot that a rollback takes first, and the limits on snapshots.

use rbd_sidecar::v1;

use crate::harness::*;

/// An image whose snapshot `s` has other data than the image. Returns both.
pub fn changed_image(ceph: &Ceph, image: &str, features: &str) -> [Vec<u8>; 2] {
    ceph.run(format!("rbd create {image} --size 8 --image-feature {features}"));
    ceph.fill(image);
    ceph.run(format!("rbd snap create {image}@s"));
    let old = ceph.export(image);
    ceph.scribble(image, 8);
    [old, ceph.export(image)]
}

/// Returns the name of the safety snapshot.
fn roll_back(sidecar: &Sidecar, image: &str) -> String {
    let reply = sidecar.cli(format!("snapshot rollback {image}@s -o json")).json();
    reply["safety_snapshot"]["name"].as_str().unwrap_or_else(|| panic!("{reply}")).into()
}

#[test]
fn a_rollback_can_be_undone_with_the_command_that_it_prints() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    for features in ["layering", WITH_OBJECT_MAP] {
        let image = format!("kube/{}", unique());
        let [old, new] = changed_image(ceph, &image, features);
        let said = sidecar.cli(format!("snapshot rollback {image}@s")).ok();
        assert!(ceph.export(&image) == old);
        let printed = |label: &str| {
            let line = said.lines().find(|line| line.contains(label)).unwrap_or_else(|| panic!("{said}"));
            line.split_once("rbd-sidecar ").unwrap().1.to_owned()
        };
        sidecar.cli(printed("To go back")).ok();
        assert!(ceph.export(&image) == new);

        let listed = sidecar.cli(format!("snapshot list {image} -o json")).json()["snapshots"].clone();
        let time =
            |field: &str| listed[1][field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
        assert_eq!([0, 1, 2].map(|index| &listed[index]["safety"]), [false, true, true]);
        assert!((time("expire_time") - time("create_time")).abs_diff(7 * 86400) < 60, "{listed}");
        sidecar.cli(printed("To remove it")).ok();
        sidecar.cli(format!("snapshot rollback {image}@s --no-safety-snapshot")).ok();
        assert_eq!(ceph.snapshots(&image).len(), 2);
    }
}

#[test]
fn a_safety_snapshot_blocks_no_delete_even_if_its_rollback_was_killed() {
    let ceph = Ceph::shared();
    let pool = Ceph::shared().namespace();
    let sidecar = Sidecar::start(ceph, "");
    let mut outsider = Outsider::start(ceph, &pool);
    let [removed, trashed, killed] = ["removed", "trashed", "killed"].map(|name| format!("{pool}/{name}"));
    let [_, overwritten] = changed_image(ceph, &trashed, WITH_OBJECT_MAP);
    [&removed, &killed].iter().for_each(|image| drop(changed_image(ceph, image, "layering")));
    roll_back(&sidecar, &removed);
    let safety = roll_back(&sidecar, &trashed);
    let mut doomed = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=safety-snapshot-taken");
    let call = doomed.background(format!("snapshot rollback {killed}@s"));
    doomed.await_hold();
    doomed.kill();
    call.join().unwrap();
    outsider.forget(&doomed);

    sidecar.cli(format!("delete {removed}")).fails(5, "IMAGE_HAS_SNAPSHOTS");
    assert_eq!(ceph.snapshots(&removed).len(), 2);
    [&removed, &trashed, &killed]
        .iter()
        .for_each(|image| drop(sidecar.cli(format!("snapshot delete {image}@s")).ok()));
    sidecar.cli(format!("delete {removed}")).ok();
    wait_until("the dead sidecar's watch to go", || sidecar.cli(format!("delete {killed}")).code == 0);

    sidecar.cli(format!("delete {trashed} --trash-period 1h")).ok();
    sidecar.cli(format!("restore {trashed}")).ok();
    assert!(ceph.export(&format!("{trashed}@{safety}")) == overwritten);
    sidecar.cli(format!("delete {trashed} --trash-period 1s")).ok();
    wait_until("the purge and the end of the index", || {
        sidecar.cli(format!("purge {pool}")).ok();
        let index = format!("rados -p kube -N {} listomapkeys rbd_sidecar_safety_snapshots", &pool[5..]);
        ceph.trash(&pool).is_empty() && ceph.run(index).is_empty()
    });
    wait_until("the OSD to trim the snapshots", || ceph.objects(&pool) == ["rbd_sidecar_safety_snapshots"]);
}

/// Makes the snapshot's seven days end in 1970.
pub fn age(ceph: &Ceph, image: &str, snapshot: &str) {
    let header = ceph.header(image);
    let attribute = format!("rbd-sidecar.safety.{snapshot}");
    let mut mark = ceph.attempt(header.replace('#', "getxattr") + " " + &attribute).json();
    if !mark["expires"].is_null() {
        mark["expires"] = 1.into();
    }
    ceph.run(format!("{} {attribute} {mark}", header.replace('#', "setxattr")));
}

#[test]
fn a_server_removes_a_safety_snapshot_only_when_it_has_served() {
    let ceph = Ceph::private("");
    let pool = ceph.namespace();
    let sidecar = Sidecar::start(&ceph, "");
    let names = [
        "expired",
        "young",
        "unfinished",
        "luks",
        "marked-encrypted",
        "namesake",
        "cloned",
        "trashed-by-hand",
    ];
    let [expired, young, unfinished, luks, marked, namesake, cloned, by_hand] =
        names.map(|name| format!("{pool}/{name}"));
    let [csi_deleted, csi_kept] = [(); 2].map(|()| format!("kube/csi-vol-{}", uuid::Uuid::new_v4()));
    let prepare = |image: &String, edit: &dyn Fn()| {
        changed_image(&ceph, image, "layering");
        edit();
        roll_back(&sidecar, image)
    };
    let write_luks_header = || {
        let id = ceph.info(&luks)["id"].as_str().unwrap().to_owned();
        let file = scratch().keep().join("header");
        std::fs::write(&file, b"LUKS\xba\xbe").unwrap();
        ceph.run(format!("rados -p kube -N {} put rbd_data.{id}.{:016} {}", &pool[5..], 0, file.display()));
    };
    let mark_encrypted =
        || drop(ceph.run(format!("rbd image-meta set {marked} rbd.csi.ceph.com/encrypted encrypted")));
    prepare(&young, &|| {});
    age(&ceph, &luks, &prepare(&luks, &write_luks_header));
    age(&ceph, &marked, &prepare(&marked, &mark_encrypted));
    age(&ceph, &unfinished, &prepare(&unfinished, &|| {}));
    ceph.run(
        ceph.header(&unfinished).replace('#', "setxattr")
            + r#" rbd-sidecar.rollback {"snapshot_id":1,"size":1}"#,
    );
    let name = prepare(&namesake, &|| {});
    age(&ceph, &namesake, &name);
    ceph.run(format!("rbd snap rm --no-progress {namesake}@{name}"));
    ceph.run(format!("rbd snap create {namesake}@{name}"));
    let name = prepare(&cloned, &|| {});
    age(&ceph, &cloned, &name);
    ceph.run(format!("rbd clone {cloned}@{name} {cloned}-copy --rbd-default-clone-format 2"));
    prepare(&by_hand, &|| {});
    for image in [&csi_deleted, &csi_kept] {
        changed_image(&ceph, image, "layering");
        let entry = ceph.add_to_journal(image, "pv");
        sidecar.cli(format!("snapshot rollback {image}@s --allow-bound")).ok();
        // With a manager to queue the removal with, ceph-csi drops the entry at once.
        ceph.run(format!("rados -p kube rm {entry}"));
    }
    let trash = |image: &String| {
        let id = ceph.info(image)["id"].as_str().unwrap().to_owned();
        ceph.run(format!("rbd trash mv {image}"));
        format!("rbd snap ls --format json --image-id {id} --pool kube")
    };
    [&by_hand, &csi_deleted]
        .iter()
        .for_each(|image| drop(ceph.run(format!("rbd snap rm --no-progress {image}@s"))));
    let listings =
        [format!("{} --namespace {}", trash(&by_hand), &pool[5..]), trash(&csi_deleted), trash(&csi_kept)];
    let counts_in_trash =
        || listings.each_ref().map(|listing| ceph.attempt(listing).json().as_array().unwrap().len());

    // This server has deleted nothing, and is given no pool.
    let _server = Sidecar::start(&ceph, "--purge-interval 1s");
    wait_until("ceph-csi's delete to be free", || counts_in_trash()[1] == 0);
    // The second can only be found by a scan that has begun after a whole one.
    for _ in 0..2 {
        let image = format!("{expired}-{}", unique());
        changed_image(&ceph, &image, "layering");
        age(&ceph, &image, &roll_back(&sidecar, &image));
        wait_until("the expiry", || ceph.snapshots(&image) == ["s"]);
    }
    for image in [young, unfinished, luks, marked, namesake, cloned] {
        assert_eq!(ceph.snapshots(&image).len(), 2, "{image}");
    }
    assert_eq!(counts_in_trash(), [1, 0, 2]);
}

#[test]
fn a_name_from_long_ago_is_refused_by_the_command_but_not_by_the_api() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let create = format!("snapshot create {}@nightly", ceph.image("layering"));
    sidecar.cli(&create).ok();
    assert_has(sidecar.cli(format!("{} {create}", wrong_clock("+5m"))).ok(), "No new snapshot");
    let later = format!("{} {create}", wrong_clock("+11m"));
    sidecar.cli(&later).fails(4, "--exist-ok");
    assert_eq!(sidecar.cli(format!("{later} --exist-ok -o json")).json()["created"], false);
}

#[test]
fn snapshots_stop_in_time_and_many_of_them_take_little_memory() {
    let ceph = Ceph::private("");
    let image = format!("kube/{}", unique());
    let sidecar = Sidecar::start(&ceph, "");
    changed_image(&ceph, &image, "layering");
    // A deleted snapshot with a clone stays, hidden.
    ceph.run(format!("rbd snap create {image}@hidden"));
    ceph.run(format!("rbd clone {image}@hidden {image}-copy --rbd-default-clone-format 2"));
    ceph.run(format!("rbd snap rm --no-progress {image}@hidden"));
    let mut outsider = Outsider::start(&ceph, "kube/");
    let mut add = |count: usize| drop(outsider.run(format!("add-snapshots {} {count}", &image[5..])));
    add(437);
    sidecar.cli(format!("snapshot create {image}@the-440th")).ok();
    sidecar.cli(format!("snapshot create {image}@one-more")).fails(5, "TOO_MANY_SNAPSHOTS");
    add(9);
    roll_back(&sidecar, &image);
    sidecar.cli(format!("snapshot rollback {image}@s")).fails(5, "--no-safety-snapshot");
    sidecar.cli(format!("snapshot rollback {image}@s --no-safety-snapshot")).ok();
    assert_eq!(ceph.snapshots(&image).len(), 450);

    let reader = Sidecar::start(&ceph, "");
    let calls = (0..64).map(|index| {
        let name = if index % 2 == 0 { image.clone() } else { format!("{image}-copy") };
        let mut client = reader.client();
        let request = v1::GetImageRequest { image: reference(&name), ..Default::default() };
        async move { client.get_image(request).await.unwrap() }
    });
    block_on(futures::future::join_all(Vec::from_iter(calls)));
    reader.assert_peak_data_below(64, "64 reads of an image with 450 snapshots, and of its clone");
}
