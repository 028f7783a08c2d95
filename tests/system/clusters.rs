//! Where the cluster and the key come from, and the life of a connection.

use rbd_sidecar::v1::Cluster;

use crate::harness::*;

const CONNECTED: &str = "ceph_connections{state=\"connected\"}";

#[track_caller]
fn assert_reaches(ceph: &Ceph, spellings: &[String]) {
    let sidecar = Sidecar::launch("");
    let image = ceph.image("layering");
    for monitors in spellings {
        let cluster =
            Cluster { monitors: vec![monitors.clone()], key: format!("{}\n", ceph.key), ..ceph.cluster() };
        assert_eq!(
            sidecar.info(&image, Some(cluster)).map(|image| image.size_bytes).ok(),
            Some(GIB),
            "{monitors}"
        );
    }
}

#[test]
fn monitors_work_in_every_spelling() {
    let v1 = Ceph::shared().lab.port;
    let v2 = Ceph::shared().lab.port + 1;
    let closed = closed_port();
    assert_reaches(
        Ceph::shared(),
        &[
            format!("127.0.0.1:{v1}"),
            format!("127.0.0.1:{v2}"),
            format!("localhost:{v1}"),
            format!("v2:localhost:{v2}"),
            format!("[v2:127.0.0.1:{v2}/0,v1:127.0.0.1:{v1}/0]"),
            format!("127.0.0.1:{closed}, 127.0.0.1:{v1} "),
        ],
    );
}

#[test]
fn monitors_work_without_a_port() {
    let address = format!("127.{}.{}.1", fastrand::u8(1..255), fastrand::u8(..));
    let ceph = Ceph::private(&format!("LAB_ADDR={address} LAB_PORT=6789"));
    assert_reaches(&ceph, &[address.clone(), format!("v1:{address}"), format!("{address}:3300")]);
}

#[test]
fn monitors_work_over_ipv6() {
    let ceph = Ceph::private("LAB_ADDR=::1");
    let v1 = ceph.lab.port;
    let v2 = ceph.lab.port + 1;
    assert_reaches(&ceph, &[format!("[::1]:{v1}"), format!("[v2:[::1]:{v2},v1:[::1]:{v1}]")]);
}

#[test]
fn a_request_takes_nothing_from_the_server() {
    let ceph = Ceph::shared();
    let keyring = ceph.conf.replace("ceph.conf", "keyring");
    let surroundings =
        format!("CEPH_CONF={} CEPH_KEYRING={keyring} CEPH_ARGS=--rbd-default-data-pool=data", ceph.conf);
    let sidecar = Sidecar::start(ceph, &surroundings);
    let image = ceph.image("layering");
    sidecar.info(&image, None).unwrap();
    sidecar.info(&image, Some(ceph.cluster())).unwrap();
    for (user, key, reason) in [
        ("kube", WRONG_KEY, "CEPH_AUTH_FAILED"),
        ("admin", &ceph.key, "CEPH_AUTH_FAILED"),
        ("kube", "", "INVALID_ARGUMENT"),
    ] {
        let cluster = Cluster { user: user.into(), key: key.into(), ..ceph.cluster() };
        assert_eq!(sidecar.info(&image, Some(cluster)).unwrap_err().reason, reason);
    }
    assert_eq!(sidecar.metric("retries_total{reason=\"CLUSTER_UNREACHABLE\"}"), 0.0);
    sidecar
        .cli(format!(
            "create {image}-new -s 1Gi --monitors {} --ceph-user kube --key-file {keyring}",
            ceph.monitor
        ))
        .ok();
    assert_eq!(ceph.info(&format!("{image}-new"))["data_pool"], Value::Null);
}

#[test]
fn the_servers_own_cluster_comes_from_flags_or_ceph_conf() {
    let ceph = Ceph::shared();
    let folder = scratch();
    let image = ceph.image("layering");
    let bare = folder.path().join("key").display().to_string();
    std::fs::write(&bare, format!("{}\n", ceph.key)).unwrap();
    let keyring = ceph.conf.replace("ceph.conf", "keyring");
    for flags in [
        format!("CEPH_CONF={}", ceph.conf),
        format!("--ceph-conf {} --ceph-user client.kube", ceph.conf),
        format!("--monitors {} --ceph-user kube --key-file {bare}", ceph.monitor),
        format!(
            "RBD_SIDECAR_MONITORS={} RBD_SIDECAR_CEPH_USER=kube RBD_SIDECAR_KEY_FILE={keyring}",
            ceph.monitor
        ),
    ] {
        assert_eq!(Sidecar::launch(&flags).info(&image, None).unwrap().size_bytes, GIB, "{flags}");
    }
    let without = Sidecar::launch("");
    without.await_ready();
    assert_eq!(without.info(&image, None).unwrap_err().reason, "CLUSTER_NOT_CONFIGURED");
    let keyless = Sidecar::launch(&format!("--monitors {} --ceph-user kube", ceph.monitor));
    assert_has(keyless.info(&image, None).unwrap_err().message, "client.kube");
    for (flags, part) in [
        ("--ceph-conf /absent", "/absent"),
        ("--key-file /absent", "/absent"),
        (&format!("--ceph-user x --key-file {keyring}"), "no key for client.x"),
    ] {
        Run::of(&mut Sidecar::command(&format!("serve {flags}"))).fails(2, part);
    }
}

#[test]
fn connections_open_on_first_use_are_shared_and_close_when_idle() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::launch("--idle-timeout 3s");
    let image = ceph.image("layering");
    let connects = || sidecar.log().matches("connected to Ceph").count();
    assert_eq!(connects(), 0);
    std::thread::scope(|scope| {
        (0..8).for_each(|_| drop(scope.spawn(|| sidecar.info(&image, Some(ceph.cluster())).unwrap())))
    });
    assert_eq!(connects(), 1);

    wait_until("the gauge", || {
        sidecar.info(&image, Some(ceph.cluster())).is_ok()
            && sidecar.has_ceph_client()
            && sidecar.metric(CONNECTED) == 1.0
    });
    wait_until("the connection to close", || sidecar.metric(CONNECTED) == 0.0 && !sidecar.has_ceph_client());
    sidecar.info(&image, Some(ceph.cluster())).unwrap();
    assert_eq!(connects(), 2);
}

#[test]
fn a_far_monitor_is_reached_and_a_dead_one_is_passed_over() {
    let port = closed_port();
    let distance = Distance::default();
    // A monitor that binds to another address than its own takes the default ports there.
    let behind = std::net::Ipv4Addr::new(127, 2, fastrand::u8(..), fastrand::u8(..));
    for (port, default) in [(port, 6789), (port + 1, 3300)] {
        distance.carry(([127, 0, 0, 1], port).into(), (behind, default).into());
    }
    let ceph = Ceph::private(&format!("LAB_PORT={port} LAB_MONITOR_BIND={behind}"));
    let image = ceph.image("layering");
    // It takes connections and never speaks.
    let dead = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (milliseconds, port) in [(260, port), (260, port + 1), (600, port + 1)] {
        distance.set_round_trip(std::time::Duration::from_millis(milliseconds));
        let monitors = vec![dead.local_addr().unwrap().to_string(), format!("127.0.0.1:{port}")];
        let sidecar = Sidecar::launch("");
        sidecar.info(&image, Some(Cluster { monitors, ..ceph.cluster() })).unwrap();
        assert_eq!(sidecar.metric("retries_total{reason=\"CLUSTER_UNREACHABLE\"}"), 0.0);
    }
}
