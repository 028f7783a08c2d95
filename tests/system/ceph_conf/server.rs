//! What the server makes of its own files.

use super::Desk;
use crate::harness::*;

const MONITORS: &str = "[global]\nmon host = @V1@\n";

#[test]
fn a_bad_file_is_named_and_mending_it_is_enough() {
    let desk = Desk::new(Ceph::shared());
    let image = desk.ceph.image("layering");
    desk.write("ceph.conf", "");
    desk.write("cut.keyring", &format!("[client.kube]\n\tkey = {}\n", &desk.ceph.key[..36]));
    desk.write("other.keyring", "[client.admin]\nkey = @KEY@\n");
    desk.write("odd.keyring", "\u{feff}[client.kube]\r\nkey\u{a0}=\u{a0}@KEY@");
    let server = desk.server("--ceph-conf @DIR@/ceph.conf --log-level trace");
    for (settings, cause) in [
        ("key = \"@KEY@", "ceph.conf, line 3: a quote is not closed"),
        ("key = @KEY@x", "ceph.conf, line 3: key: the key is malformed"),
        ("keyring = @DIR@/absent", "line 3: keyring: no keyring for client.kube at"),
        ("keyring = @KEY@", "no keyring"),
        ("keyring = @DIR@/cut.keyring", "cut.keyring: line 2: the key is malformed"),
        ("keyring = @DIR@/other.keyring", "has no key for client.kube"),
        ("", "no keyring for client.kube at /etc/ceph/ceph.client.kube.keyring"),
    ] {
        desk.write("ceph.conf", &format!("{MONITORS}{settings}"));
        let failure = server.info(&image, None).unwrap_err();
        assert_eq!(failure.reason, "CLUSTER_NOT_CONFIGURED", "{failure:?}");
        assert_has(&failure.message, cause);
        assert!(!(failure.message + &server.log()).contains(&desk.ceph.key[16..32]), "{settings}");
    }
    desk.write("ceph.conf", &format!("\u{feff}{MONITORS}keyring\u{a0}= @DIR@/odd.keyring"));
    server.info(&image, None).unwrap();
}

#[test]
fn other_options_reach_librados() {
    let desk = Desk::new(Ceph::shared());
    // Whatever the file is called, `$cluster` may be meant as `ceph`.
    let login = format!("{MONITORS}keyring = @DIR@/$cluster.$name.keyring\nlog file = @DIR@/log\n");
    let settings = "unheard of = 1\nms tcp nodelay = perhaps\nrbd default data pool = none\n[client]\nrbd default data pool = data\n";
    desk.write("other.conf", &format!("{login}{settings}[mon]\nrbd default data pool = none\n"));
    let image = format!("kube/{}", unique());
    desk.server("--ceph-conf @DIR@/other.conf").cli(format!("create {image} -s 1Mi")).ok();
    assert_eq!(desk.ceph.info(&image)["data_pool"], "data");
    assert!(!desk.folder.path().join("log").exists());
}

#[test]
fn a_cluster_without_cephx_needs_no_key() {
    let ceph = Ceph::private("LAB_CEPHX=off");
    let desk = Desk::new(&ceph);
    desk.write("ceph.conf", MONITORS);
    desk.server("--ceph-conf @DIR@/ceph.conf").info(&ceph.image("layering"), None).unwrap();
}
