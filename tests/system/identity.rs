//! A call acts on the pool that has the name now, and a retry on the image that the call first saw.

use crate::harness::*;

/// Gives each of the pools `kube` and `data` the other's name.
fn swap_pools(ceph: &Ceph) {
    for (from, to) in [("kube", "spare"), ("data", "kube"), ("spare", "data")] {
        ceph.run(format!("ceph osd pool rename {from} {to}"));
    }
}

#[test]
fn every_call_acts_on_the_pool_that_has_the_name_now() {
    let ceph = Ceph::private("");
    for image in ["grown", "shrunk", "deleted", "read"] {
        ceph.run(format!("rbd create kube/{image} --size 8"));
        ceph.run(format!("rbd create data/{image} --size 16"));
    }
    ceph.run("rbd create data/only-here --size 1");
    ceph.run("rbd create data/trashed --size 1");
    ceph.run("rbd trash mv data/trashed");
    let calls = [
        ("resize kube/grown -s 32Mi", "from 16 MiB"),
        ("resize kube/shrunk -s 4Mi --allow-shrink", "from 16 MiB"),
        ("delete kube/deleted", "Removed"),
        ("info kube/read", "16 MiB"),
        ("info kube/only-here", "1 MiB"),
        ("list kube", "only-here"),
        ("list kube --trash", "trashed"),
        ("restore kube/trashed", "Restored"),
        ("create kube/new -s 1Mi --data-pool data", "Created"),
    ];
    // A process for each, since the first call on a connection would bring the news for the others.
    let sidecars = calls.map(|_| Sidecar::start(&ceph, ""));
    sidecars.iter().for_each(|sidecar| drop(sidecar.cli("info kube/read").ok()));
    swap_pools(&ceph);
    for (sidecar, (call, said)) in sidecars.iter().zip(calls) {
        assert_has(sidecar.cli(call).ok(), said);
    }
    assert_eq!(ceph.run("rbd ls kube"), "grown\nnew\nonly-here\nread\nshrunk\ntrashed\n");
    assert_eq!(ceph.info("kube/new")["data_pool"], "data");
    assert_eq!(["grown", "shrunk", "deleted"].map(|image| ceph.size(&format!("data/{image}"))), [8 * MIB; 3]);
    // A create may hear of the new names too late for its first attempt, which then leaves an empty image.
    assert_eq!(ceph.run("rbd ls data").replace("new\n", ""), "deleted\ngrown\nread\nshrunk\n");
}

#[test]
fn a_renamed_data_pool_is_judged_by_its_new_name() {
    let ceph = Ceph::private("");
    ceph.run("rbd create kube/a --size 8 --data-pool data");
    let flags = "--allow-pool kube --allow-pool data";
    let sidecars = [(); 2].map(|()| Sidecar::launch(&format!("--ceph-conf {} {flags}", ceph.conf)));
    sidecars.iter().for_each(|sidecar| drop(sidecar.cli("info kube/a").ok()));
    ceph.run("ceph osd pool rename data private");
    sidecars[0].cli("delete kube/a").fails(6, "POOL_NOT_ALLOWED");
    sidecars[1].cli("create kube/b -s 1Mi --data-pool data").fails(5, "POOL_NOT_FOUND");
}

#[test]
fn without_a_monitor_an_open_connection_reads_and_grows_but_does_not_destroy() {
    let ceph = Ceph::private("");
    let sidecar = Sidecar::start(&ceph, "--ceph-timeout 2s");
    let image = ceph.image("layering");
    sidecar.cli(format!("info {image}")).ok();
    ceph.lab.run("kill mon-0");
    for call in ["info @", "resize @ -s 2Gi", "create @-new -s 1Mi", "list kube"] {
        sidecar.cli(call.replace('@', &image)).ok();
    }
    sidecar.cli(format!("delete {image}")).fails(7, "monitor");
    // The delete's time-out must not cost the others their connection.
    sidecar.cli(format!("resize {image} -s 3Gi")).ok();
    ceph.lab.run("start mon-0");
    assert_eq!(ceph.size(&image), 3 * GIB);
}

#[test]
fn a_retry_spares_an_image_that_has_taken_the_name() {
    let ceph = Ceph::shared();
    for command in ["delete @", "delete @ --trash-period 1h", "resize @ -s 1Mi --allow-shrink"] {
        let mut sidecar = Sidecar::start(ceph, "RBD_SIDECAR_TEST_FAULT=before-confirm");
        let pool = ceph.namespace();
        let image = format!("{pool}/a");
        ceph.run(format!("rbd create {image} --size 8 --image-feature layering"));
        let call = sidecar.background(command.replace('@', &image));
        sidecar.await_hold();
        // Losing the lease ends the first attempt.
        ceph.run(format!("rados -p kube -N {} rm rbd_sidecar_lease.a", pool.replace("kube/", "")));
        ceph.run(format!("rbd rename {image} {pool}/old"));
        ceph.run(format!("rbd create {image} --size 8"));
        sidecar.release_hold();
        call.join().unwrap().fails(5, "IMAGE_ID_MISMATCH");
        assert_eq!([ceph.size(&image), ceph.size(&format!("{pool}/old"))], [8 * MIB; 2]);
    }
}

#[test]
fn a_retry_spares_a_pool_that_has_taken_the_name() {
    let ceph = Ceph::private("");
    let mut sidecar =
        Sidecar::launch(&format!("--ceph-conf {} RBD_SIDECAR_TEST_FAULT=before-confirm", ceph.conf));
    ["kube", "data"].iter().for_each(|pool| drop(ceph.run(format!("rbd create {pool}/a --size 8"))));
    let delete = sidecar.background("delete kube/a");
    sidecar.await_hold();
    ceph.run("rados -p kube rm rbd_sidecar_lease.a");
    swap_pools(&ceph);
    sidecar.release_hold();
    delete.join().unwrap().fails(5, "IMAGE_ID_MISMATCH");
    assert!(ceph.exists("kube/a") && ceph.exists("data/a"));
}

#[test]
fn an_empty_value_on_the_command_line_is_an_error() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "");
    let image = ceph.image("layering");
    for command in [
        "restore @ --id",
        "delete @ --expected-id",
        "resize @ -s 2Gi --expected-id",
        "create @-new -s 1Gi --data-pool",
        "create @-new -s 1Gi --features",
    ] {
        sidecar.cli(command.replace('@', &image) + " ''").fails(2, command.rsplit(' ').next().unwrap());
    }
    assert!(ceph.size(&image) == GIB && !ceph.exists(&format!("{image}-new")));
}
