//! The shim acts on the cluster, pool and image that the real `rbd` would, or on none.

use super::{Desk, found};
use crate::harness::*;

#[test]
fn it_never_falls_back_on_the_cluster_of_the_sidecar() {
    let own = Ceph::shared();
    let other = Ceph::private("");
    let sidecar = Sidecar::start(own, "");
    let image = own.image("layering");
    other.run(format!("rbd create {image} -s 1"));
    let expected = Some(other.info(&image)["id"].clone());
    let keyring = other.run("ceph auth get client.admin");
    let full = "[global]\nmon host = @V1@\nkeyring = @DIR@/admin.keyring\n";
    let sections = "[global]\nkeyring = @DIR@/admin.keyring\n[mon.a]\nmon addr = @V1@\n";
    let overriding = format!("{}mon host override = @V1@\n", full.replace("@V1@", &own.monitor));
    let by_cluster_name = full.replace("admin.keyring", "$cluster.keyring");
    let own_monitor = format!("CEPH_CONF=a/ceph.conf -m {}", own.monitor);

    let mut misread = Vec::new();
    for (file, text, line) in [
        ("a/ceph.conf", sections, "CEPH_CONF=a/ceph.conf"),
        ("a/ceph.conf", &overriding, "CEPH_CONF=a/ceph.conf"),
        ("a/ceph.conf", &overriding, &own_monitor),
        ("a/ceph.conf", full, "CEPH_CONF=absent,a;a/ceph.conf,/dev/null"),
        ("a/ceph.conf", full, "CEPH_CONF=/dev/null CEPH_ARGS=-c~a/ceph.conf"),
        ("a/ceph.conf", full, "CEPH_CONF=$home/a/$cluster.conf"),
        ("ceph.conf", full, ""),
        ("a/backup.conf", &by_cluster_name, "CEPH_CONF=a/backup.conf"),
        (".ceph/ceph.conf", full, ""),
        (".ceph/backup.conf", full, "--cluster backup"),
        ("backup.conf", full, "CEPH_ARGS=--cluster=backup"),
        ("ceph.conf", "[global]\nmon host = @V1@\nkeyring = absent\n", "CEPH_KEYRING=admin.keyring"),
    ] {
        let desk = Desk::new(&other);
        desk.write("admin.keyring", &keyring);
        desk.write("ceph.keyring", &keyring);
        desk.write(file, text);
        let line = format!("{line} info {image} --format json");
        assert_eq!(found(&desk.rbd(&line)), expected, "rbd {line} with {file}");
        let run = desk.shim(&sidecar, &line);
        if found(&run) != expected {
            misread.push(format!("{line} with {file}: {run:?}"));
        }
    }
    assert!(misread.is_empty(), "{misread:#?}");

    let desk = Desk::new(&other);
    desk.write("admin.keyring", &keyring);
    desk.write("a/ceph.conf", sections);
    desk.shim(&sidecar, &format!("CEPH_CONF=a/ceph.conf rm {image}")).ok();
    assert!(own.exists(&image) && !other.exists(&image));
}

#[test]
fn part_of_another_cluster_is_refused() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(ceph, "");
    let image = ceph.image("layering");
    for (file, text, line, cause) in [
        ("ceph.conf", "[global]\nfsid = @FSID@\n", "", "ceph.conf, line 2"),
        ("ceph.conf", "[global]\nmon dns srv name = other\n", "", "ceph.conf, line 2"),
        ("ceph.conf", "[client]\nrbd move to trash on remove = true\n", "", "--trash-period"),
        ("ceph.conf", "[global]\nmon-host = @V1@\n", "", "ceph.conf, line 2"),
        ("ceph.conf", "[client]\nkey = @KEY@\n", "", "ceph.conf, line 2"),
        ("ceph.conf", "[global]\nmonmap = map\n", "-m @V1@ --key @KEY@", "line 2: monmap"),
        ("ceph.conf", "[global]\n\nkey = \"@KEY@\n", "", "ceph.conf, line 3: a quote"),
        // A folder in a file's place is unreadable even to root.
        (".ceph/ceph.conf/folder", "", "", "the unreadable"),
        ("backup.conf", "", "-c backup.conf", "--conf"),
        ("unused", "", "CEPH_CONF=", "the empty CEPH_CONF"),
        ("unused", "", "CEPH_CONF=absent", "absent: no such file"),
        ("unused", "", "CEPH_KEYRING=keyring", "CEPH_KEYRING"),
        ("unused", "", "--cluster backup", "--cluster"),
        ("unused", "", "CEPH_ARGS=--id~kube", "the user's name"),
        ("unused", "", "--id kube:@KEY@ -m @V1@", "contains a key"),
        ("unused", "", "--keyring @KEY@ -m @V1@", "no keyring"),
    ] {
        let desk = Desk::new(ceph);
        desk.write(file, text);
        let message = desk.shim(&sidecar, &format!("{line} rm {image}")).fails(22, cause);
        assert!(!message.contains(&ceph.key[16..36]), "{message}");
    }
    let desk = Desk::new(ceph);
    desk.write("ceph.conf", "[client]\nrbd default pool = kube\n");
    desk.shim(&sidecar, &format!("rm {}", image.replace("kube/", ""))).ok();
    assert!(!ceph.exists(&image));
}

#[test]
fn it_acts_in_the_pool_and_namespace_that_rbd_would_or_refuses() {
    let ceph = Ceph::private("");
    let sidecar = Sidecar::launch("");
    ceph.run("ceph osd pool create rbd 4");
    ceph.run("rbd namespace create kube/team");
    for pool in ["rbd", "kube", "kube/team", "data"] {
        ceph.run(format!("rbd create {pool}/a -s 1"));
        ceph.run(format!("rbd create {pool}/{} -s 1", unique()));
    }
    let desk = Desk::new(&ceph);
    let base = std::fs::read_to_string(&ceph.conf).unwrap();
    let mut misread = Vec::new();
    for (settings, line, is_refused) in [
        ("", "info kube/a --namespace team", false),
        ("", "info --image kube/team/a -p data --namespace other", false),
        ("", "info kube/a --image ''", false),
        ("", "ls kube -p data", false),
        ("", "ls kube/ --namespace team", false),
        ("", "ls kube/team --namespace other", false),
        ("", "CEPH_ARGS=--pool~data info a", false),
        ("[client]\nrbd default pool = data", "info a -p ''", false),
        ("[client]\nrbd default pool = data", "ls ''", false),
        ("[client]\nrbd default pool = da\\\nta", "info a", false),
        ("[client]\nrbd-default-pool = data", "info a", false),
        ("[ client ]\nrbd default pool = data", "info a", false),
        ("[client.admin]\nrbd default pool = data\n[client]\nrbd default pool = kube", "info a", false),
        ("[global]\nrbd default pool = data\n[client]\nrbd default pool =", "info a", false),
        ("", "info kube/a --image data/a", true),
        ("", "info a -p kube/team", true),
        ("", "info a -p=kube", true),
        ("", "CEPH_ARGS=--pool~data info a -p kube", true),
    ] {
        desk.write("ceph.conf", &format!("{base}{settings}\n"));
        let line = format!("CEPH_CONF=ceph.conf {line} --format json");
        let real = found(&desk.rbd(&line));
        let ours = desk.shim(&sidecar, &line);
        let is_right =
            if is_refused { [1, 22].contains(&ours.code) } else { real.is_some() && found(&ours) == real };
        if !is_right {
            misread.push(format!("{line} with {settings:?}: {ours:?}"));
        }
    }
    assert!(misread.is_empty(), "{misread:#?}");

    ceph.run("ceph config set client rbd_default_pool data");
    assert_eq!(found(&desk.rbd("info a --format json")), Some(ceph.info("data/a")["id"].clone()));
    desk.write("ceph.conf", &base);
    assert_eq!(found(&desk.shim(&sidecar, "info a --format json")), Some(ceph.info("data/a")["id"].clone()));
    desk.shim(&sidecar, "rm a").ok();
    assert_eq!((ceph.exists("rbd/a"), ceph.exists("data/a")), (true, false));
}
