//! The shim creates what `rbd` would, wherever the defaults are set.

use super::Desk;
use crate::harness::*;

const LOGIN: &str = "[global]\nmon host = @V1@\nkeyring = @DIR@/ceph.client.kube.keyring\n";

/// Returns the image's features, order and data pool.
#[track_caller]
fn create_with_both(desk: &Desk, sidecar: &Sidecar, conf: &str, options: &str) -> Value {
    desk.write("ceph.conf", &format!("{conf}\n"));
    let [theirs, ours] = [unique(), unique()].map(|name| format!("kube/{name}"));
    desk.rbd(&format!("-c ceph.conf {options} create {theirs} -s 8 --id kube")).ok();
    desk.shim(sidecar, &format!("-c ceph.conf create {ours} -s 8 --id kube {options}")).ok();
    let [theirs, ours] = [theirs, ours].map(|image| {
        let info = desk.ceph.info(&image);
        json!([info["features"], info["order"], info["data_pool"]])
    });
    assert_eq!(ours, theirs, "{options:?} with {conf}");
    ours
}

#[test]
fn in_ceph_conf_and_on_the_command_line() {
    let desk = Desk::new(Ceph::shared());
    let sidecar = Sidecar::launch("");
    let base = include_str!("cases/rbd-defaults.conf");
    assert_eq!(create_with_both(&desk, &sidecar, base, ""), json!([["layering", "data-pool"], 23, "data"]));
    for (setting, options) in [
        ("rbd default features = 3\nrbd default data pool =", ""),
        ("rbd default features = 61", ""),
        ("rbd default features = layering, striping,exclusive-lock", ""),
        ("", "--rbd-default-features 5 --rbd_default_order=20"),
        ("", "CEPH_ARGS=--rbd-default-data-pool=kube"),
    ] {
        create_with_both(&desk, &sidecar, &format!("{base}{setting}"), options);
    }
    create_with_both(&desk, &sidecar, LOGIN, "");

    desk.write("ceph.conf", &format!("{LOGIN}rbd default stripe count = 4\n"));
    desk.shim(&sidecar, "create kube/never -s 8 --id kube").fails(22, "line 4: rbd_default_stripe_count");
}

#[test]
fn at_the_monitors_and_in_the_pool() {
    let ceph = Ceph::private("");
    for setting in ["features 5", "order 21", "data_pool data"] {
        ceph.run(format!("ceph config set client rbd_default_{setting}"));
    }
    let desk = Desk::new(&ceph);
    let sidecar = Sidecar::launch("");
    let in_file = format!("{LOGIN}rbd default features = 1\nrbd default order = 23\nrbd default data pool =");
    let create = |conf| create_with_both(&desk, &sidecar, conf, "");
    assert_eq!(create(LOGIN), json!([["layering", "exclusive-lock", "data-pool"], 21, "data"]));
    assert_eq!(create(&in_file), json!([["layering"], 23, null]));

    for setting in ["features layering,deep-flatten", "order 20", "data_pool data"] {
        ceph.run(format!("rbd config pool set kube rbd_default_{setting}"));
    }
    assert_eq!(create(&in_file)[2], "data");
    let options = "--image-feature exclusive-lock --object-size 2M --data-pool kube";
    desk.shim(&sidecar, &format!("create kube/chosen -s 8 --id kube {options}")).ok();
    let chosen = ceph.info("kube/chosen");
    assert_eq!(
        json!([chosen["features"], chosen["order"], chosen["data_pool"]]),
        json!([["exclusive-lock"], 21, null])
    );
}
