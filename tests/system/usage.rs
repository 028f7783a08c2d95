//! Allocated and free space, with `rbd du` and `ceph df` as the witnesses.

use crate::harness::*;

#[test]
fn the_usage_of_images_and_of_their_pool_is_that_of_rbd_du() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "--read-only");
    let pool = ceph.namespace();
    for (name, layout, has_fast_diff) in [
        ("plain", "--image-feature layering", false),
        ("mapped", &format!("--image-feature {WITH_OBJECT_MAP} --data-pool data"), true),
        // It has more objects than are read in one step.
        ("striped", "--image-feature layering --object-size 8K --stripe-unit 4K --stripe-count 3", false),
    ] {
        let image = format!("{pool}/{name}");
        let usage = || sidecar.cli(format!("usage {image} -o json")).json();
        ceph.run(format!("rbd create {image} --size 30 {layout}"));
        ceph.run(format!("rbd bench {image} --io-type write --io-size 4K --io-total 16K --io-pattern rand"));
        let written = ceph.allocated(&image);
        assert!(written > 0);
        let expected = json!({
            "size_bytes": 30 * MIB, "allocated_bytes": written, "allocated_without_snapshots_bytes": written,
            "fast_diff": has_fast_diff,
        });
        assert_eq!(usage(), expected);

        for (snapshot, size) in [("s", 40), ("t", 50)] {
            ceph.run(format!("rbd snap create {image}@{snapshot}"));
            ceph.run(format!("rbd resize --no-progress {image} --size {size}"));
            ceph.fill(&image);
        }
        let usage = usage();
        assert_eq!(usage["allocated_bytes"], ceph.allocated(&image), "{name}");
        assert!(usage["allocated_bytes"].as_i64() > usage["allocated_without_snapshots_bytes"].as_i64());
    }
    ceph.run(format!("rbd clone --rbd-default-clone-format 2 {pool}/plain@t {pool}/clone"));
    assert_has(sidecar.cli(format!("usage {pool}/clone")).ok(), "Allocated:       0 B  [----------]   0%");

    let witness = ceph
        .attempt(format!("rbd du --pool kube --namespace {} --format json", pool.replace("kube/", "")))
        .json();
    let expected = json!({
        "image_count": 4, "provisioned_bytes": witness["total_provisioned_size"], "used_bytes": witness["total_used_size"],
        "available_bytes": null,
    });
    assert_eq!(sidecar.cli(format!("usage {pool} -o json")).json(), expected);
    ceph.run(format!("rbd create {pool} --size 1"));
    assert_has(sidecar.cli(format!("usage {pool}")).ok(), "Image:");
    assert_has(sidecar.cli(format!("usage {pool}/")).ok(), "Available:    unknown");
    for (subject, code, reason) in [
        ("kube/absent", 3, "IMAGE_NOT_FOUND"),
        ("kube/absent/", 5, "NAMESPACE_NOT_FOUND"),
        ("absent", 5, "POOL_NOT_FOUND"),
    ] {
        sidecar.cli(format!("usage {subject}")).fails(code, reason);
    }
}

fn used_by_rbd_du(ceph: &Ceph, pool: &str) -> Value {
    let command = format!("rbd du --pool kube --namespace {} --format json", pool.replace("kube/", ""));
    ceph.attempt(command).json()["total_used_size"].clone()
}

#[test]
fn a_listing_gives_the_figures_of_rbd_du_on_bluestore() {
    let ceph = Ceph::private("LAB_STORE=bluestore");
    let pool = ceph.namespace();
    let run =
        |commands: &str| commands.split("; ").for_each(|command| drop(ceph.run(command.replace('#', &pool))));
    let create = "rbd create --image-feature layering --object-size 64K --size 70";
    let write = "rbd bench --io-type write --io-size 4K --io-total 400K --io-pattern rand";
    let sidecars =
        ["1h", "0s"].map(|time| Sidecar::start(&ceph, &format!("RBD_SIDECAR_TEST_WAITS=listing={time}")));
    // Objects of another namespace must not count.
    run(&format!("{create} kube/outside; {write} kube/outside"));
    for commands in [
        format!("{create} #/plain; {write} #/plain"),
        "rbd create #/short-end --image-feature layering --size 5; rbd bench --io-type write --io-size 1M --io-total 5M #/short-end".into(),
        format!("{create} #/apart --data-pool data; {write} #/apart"),
        format!("{create} #/striped --stripe-unit 4K --stripe-count 3; {write} #/striped"),
        format!("rbd snap create #/plain@a; {write} #/plain; rbd snap create #/striped@a; {write} #/striped"),
        // The objects past the new end are gone, but for the snapshot.
        "rbd resize --no-progress --allow-shrink --size 10 #/plain; rbd snap create #/plain@b".into(),
        "rbd resize --no-progress --size 90 #/plain".into(),
        format!("rbd clone --rbd-default-clone-format 2 #/plain@a #/clone; {write} #/clone"),
        "rbd snap rm #/plain@a; rbd snap rm #/plain@b".into(),
    ] {
        run(&commands);
        let expected = used_by_rbd_du(&ceph, &pool);
        for sidecar in &sidecars {
            assert_eq!(sidecar.cli(format!("usage {pool}/ -o json")).json()["used_bytes"], expected, "{commands}");
        }
    }
}

/// A listing of the pool would miss the objects that only the tier has.
#[test]
fn a_pool_with_a_cache_tier_has_the_figures_of_rbd_du() {
    let ceph = Ceph::private("");
    for command in [
        "auth caps client.kube mon profile~rbd osd profile~rbd",
        "osd pool create cache 1",
        "osd tier add kube cache",
        "osd tier cache-mode cache writeback",
        "osd tier set-overlay kube cache",
        "osd pool set cache hit_set_type bloom",
    ] {
        ceph.run(format!("ceph {command}"));
    }
    for name in ["a", "b"] {
        ceph.run(format!("rbd create kube/{name} --image-feature layering --size 4G"));
        ceph.fill(&format!("kube/{name}"));
    }
    let sidecar = Sidecar::start(&ceph, "RBD_SIDECAR_TEST_WAITS=listing=1h");
    assert_eq!(sidecar.cli("usage kube -o json").json()["used_bytes"], 8 * MIB);
}

/// Asking for each of their objects would take hours.
#[test]
fn huge_images_are_measured_from_a_listing() {
    let scene = Scene::with(Kube::without_expander(), Ceph::shared(), |_| {});
    let ceph = scene.ceph;
    let volumes = [(); 2].map(|()| scene.volume());
    let images = volumes.each_ref().map(|name| scene.image_of(name));
    images.iter().for_each(|image| drop(ceph.fill(image)));
    ceph.run(format!("rbd snap create {}@s", images[1]));
    ceph.fill(&images[1]);
    let mut expected = images.each_ref().map(|image| ceph.allocated(image));
    for image in &images {
        ceph.run(format!("rbd resize --no-progress --size 60T {image}"));
    }
    let listed = scene.command("volumes --usage -o json").json();
    let mut found = [0, 1].map(|index| listed["volumes"][index]["allocated_bytes"].as_i64().unwrap());
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
fn a_grow_past_the_free_space_succeeds_with_a_warning() {
    let ceph = Ceph::private("");
    ceph.lab.run("manager-up");
    let scene = Scene::with(Kube::without_expander(), &ceph, |_| {});
    let sidecar = scene.watcher(&format!("--ceph-conf {} --ceph-user kube", ceph.conf));
    let [modest, bold] = [(); 2].map(|()| scene.block_volume());
    let available = || sidecar.cli("usage kube -o json").json()["available_bytes"].as_i64();
    wait_until("the figure of `ceph df`", || {
        let witness = ceph.attempt("ceph df --format json").json()["pools"][0]["stats"]["max_avail"].as_i64();
        witness > Some(3 * GIB) && available() == witness
    });

    ceph.run("ceph osd pool set-quota kube max_objects 1");
    wait_until("the quota of objects to count", || available() == Some(0));
    ceph.run("ceph osd pool set-quota kube max_objects 0");
    wait_until("the pool to have room", || !ceph.run("ceph osd pool ls detail").contains("full"));

    ceph.run(format!("ceph osd pool set-quota kube max_bytes {}", 3 * GIB));
    wait_until("the quota to count", || {
        available().is_some_and(|bytes| (2 * GIB..=3 * GIB).contains(&bytes))
    });

    scene.request(&modest, "2Gi");
    scene.await_grown(&modest, "2Gi", 2 * GIB);
    assert_has(
        scene.command(&format!("grow pvc/{bold} --size 10Ti --wait")).ok(),
        "PoolOvercommitted on claim",
    );
    scene.await_grown(&bold, "10Ti", 10 << 40);
    scene.await_event(&bold, "PoolOvercommitted", "is now 10 TiB, but pool kube has only 3 GiB free");
    let reasons = scene.events_from("rbd-sidecar", &modest).concat();
    assert!(
        reasons.contains("VolumeResizeSuccessful") && !reasons.contains("PoolOvercommitted"),
        "{reasons}"
    );
}
