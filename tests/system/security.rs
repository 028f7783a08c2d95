//! Who may call, what they may touch, and what the logs give away.

use std::process::Command;

use rbd_sidecar::v1::Cluster;

use crate::harness::*;

/// Certificates made by `openssl`, as an operator would.
struct Pki(tempfile::TempDir);

impl Pki {
    fn new() -> Self {
        let pki = Self(scratch());
        pki.issue("ca", "");
        for name in ["server", "alice", "mallory"] {
            let extensions = format!(
                "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{name}.test,IP:127.0.0.1"
            );
            pki.issue(name, &format!("-CA ca.crt -CAkey ca.key {extensions}"));
        }
        pki
    }

    fn issue(&self, name: &str, options: &str) {
        let line = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"
        );
        Run::of(Command::new("openssl").args(line.split_whitespace()).current_dir(self.0.path())).ok();
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    fn identity(&self, name: &str) -> String {
        format!("--tls-cert {0}.crt --tls-key {0}.key", self.path(name))
    }
}

#[test]
fn tcp_serves_only_allowed_certificates_and_reloads_its_own() {
    let ceph = Ceph::shared();
    let ours = Pki::new();
    let theirs = Pki::new();
    let tls = format!("{} --tls-client-ca {}", ours.identity("server"), ours.path("ca.crt"));
    let sidecar = Sidecar::start(ceph, &format!("--listen 127.0.0.1:0 {tls} --allow-client alice.test"));
    let image = ceph.image("layering");
    let address = sidecar.address("serving gRPC");
    let resize = |tls: String| sidecar.cli(format!("resize {image} -s 2Gi --endpoint {address} {tls}"));
    let client = |trusted: &Pki, issuer: &Pki, name| {
        format!("--tls-ca {} {}", trusted.path("ca.crt"), issuer.identity(name))
    };

    resize(String::new()).fails(7, &address);
    resize(client(&ours, &theirs, "alice")).fails(7, &address);
    resize(client(&theirs, &ours, "alice")).fails(7, "certificate");
    resize(client(&ours, &ours, "mallory")).fails(6, "CLIENT_NOT_ALLOWED");
    assert_ne!(
        Run::of(Command::new("grpcurl").args([
            "-connect-timeout",
            "2",
            "-cacert",
            &ours.path("ca.crt"),
            &address,
            "list"
        ]))
        .code,
        0
    );
    assert_eq!(ceph.size(&image), GIB);
    resize(client(&ours, &ours, "alice")).ok();
    assert_has(sidecar.await_log("\"grown\""), "caller=\"alice,alice.test at 127.0.0.1:");

    // Half a rotation must not take the server down.
    std::fs::copy(theirs.path("server.crt"), ours.path("server.crt")).unwrap();
    sidecar.await_log("keeping the previous TLS certificates");
    resize(client(&ours, &ours, "alice")).ok();
    for file in ["ca.crt", "server.key"] {
        std::fs::copy(theirs.path(file), ours.path(file)).unwrap();
    }
    wait_until("the new certificates", || resize(client(&theirs, &theirs, "alice")).code == 0);
    resize(client(&theirs, &ours, "alice")).fails(7, &address);
}

#[test]
fn a_read_only_client_may_look_but_change_nothing() {
    let ceph = Ceph::shared();
    let pki = Pki::new();
    let tls = format!("{} --tls-client-ca {}", pki.identity("server"), pki.path("ca.crt"));
    let clients = "--allow-client alice.test --read-only-client mallory";
    let sidecar = Sidecar::start(ceph, &format!("--listen 127.0.0.1:0 {tls} {clients}"));
    let image = ceph.image("layering");
    let door = format!("--endpoint {} --tls-ca {}", sidecar.address("serving gRPC"), pki.path("ca.crt"));
    let run = |name, command: &str| {
        sidecar.cli(format!("{} {door} {}", command.replace('#', &image), pki.identity(name)))
    };
    run("alice", "snapshot create #@s").ok();
    for command in [
        "create #-new -s 1Mi",
        "resize # -s 2Gi",
        "delete #",
        "restore #",
        "snapshot create #@t",
        "snapshot delete #@s",
        "snapshot rollback #@s",
        "clone #@s #-new",
        "purge kube",
        "purge kube --id 123",
    ] {
        run("mallory", command).fails(6, "--read-only-client");
    }
    for command in ["info #", "snapshot list #", "usage #", "list kube --trash"] {
        run("mallory", command).ok();
    }
    run("server", "info #").fails(6, "CLIENT_NOT_ALLOWED");
    assert!(
        ceph.size(&image) == GIB && ceph.snapshots(&image) == ["s"] && !ceph.exists(&format!("{image}-new"))
    );
}

#[test]
fn other_pools_and_data_pools_are_out_of_bounds() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "RBD_SIDECAR_ALLOW_POOL=other,~kube");
    let name = unique();
    ceph.run(format!("rbd create data/{name} --size 1G"));
    ceph.run(format!("rbd create kube/{name} --size 1G --data-pool data"));
    for command in [
        "info data/@",
        "list data",
        "delete data/@",
        "restore data/@",
        "create kube/@-new -s 1Gi --data-pool data",
        "resize kube/@ -s 2Gi",
        "delete kube/@",
    ] {
        sidecar.cli(command.replace('@', &name)).fails(6, "POOL_NOT_ALLOWED");
    }
    assert!(ceph.exists(&format!("data/{name}")) && ceph.size(&format!("kube/{name}")) == GIB);
    sidecar.cli(format!("create kube/{name}-new -s 1Gi")).ok();
}

#[test]
fn a_read_only_server_changes_nothing() {
    let ceph = Ceph::shared();
    let sidecar = Sidecar::start(Ceph::shared(), "RBD_SIDECAR_READ_ONLY=1");
    let image = ceph.image("layering");
    for command in ["create @-new -s 1Gi", "resize @ -s 2Gi", "delete @", "restore @"] {
        sidecar.cli(command.replace('@', &image)).fails(6, "READ_ONLY");
    }
    assert_eq!(sidecar.info(&image, None).unwrap().size_bytes, GIB);
}

#[test]
fn each_change_is_one_log_line_whatever_the_name() {
    let ceph = Ceph::shared();
    let image = format!("{}/a\"~outcome=\"removed\\", ceph.namespace());
    let [text, structured] = ["text", "json"].map(|format| {
        let sidecar = Sidecar::start(ceph, &format!("--log-format {format}"));
        for (command, code) in [
            ("create @ -s 1Gi", 0),
            ("info @", 0),
            ("resize @ -s 2Gi", 0),
            ("resize @ -s 1Gi", 5),
            ("delete @", 0),
        ] {
            assert_eq!(sidecar.cli(command.replace('@', &image)).code, code);
        }
        assert_eq!(
            sidecar.metric("operations_total{operation=\"resize\",outcome=\"SHRINK_NOT_ALLOWED\"}"),
            1.0
        );
        assert_eq!(
            sidecar.metric("operation_duration_seconds_count{operation=\"resize\",outcome=\"OK\"}"),
            1.0
        );
        assert_eq!(sidecar.metric("grown_bytes_total"), f64::from(1 << 30));
        assert!(!sidecar.http("/metrics").1.contains("kube/"));
        sidecar.log()
    });
    assert_eq!(
        (text.matches(" change ").count(), text.matches(" outcome=\"removed\"").count()),
        (4, 1),
        "{text}"
    );

    let lines = structured.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let changes: Vec<Value> = lines.filter(|line| line["message"] == "change").collect();
    assert_eq!(
        changes.iter().map(|change| change["outcome"].clone()).collect::<Value>(),
        json!(["created", "grown", "SHRINK_NOT_ALLOWED", "removed"])
    );
    let grown = &changes[1];
    assert_eq!(
        json!([grown["image"], grown["before_bytes"], grown["after_bytes"]]),
        json!([image.replace('~', " "), GIB, 2 * GIB])
    );
    assert_has(grown["caller"].as_str().unwrap(), "uid ");
}

#[test]
fn no_key_appears_in_any_output_at_the_highest_log_levels() {
    let scene = Scene::new(Kube::shared());
    let folder = scratch();
    let ceph = scene.ceph;
    let path = folder.path().display();
    // The last is of a type that this librados may not know, which it would log as undecodable.
    let keys = [
        &ceph.key,
        WRONG_KEY,
        &format!("{}!!", &ceph.key[..36]),
        "AgAAAAAAAAAAACAAAQIDBAUGBwgJCgsMDQ4PEAECAwQFBgcICQoLDA0ODxA=",
    ];
    let mut output = format!("{:?}", ceph.cluster());
    for key in keys {
        let loud = format!(
            "debug auth = 30\ndebug monc = 30\ndebug ms = 30\nlog to stderr = true\nlog to file = true\nlog file = {path}/ceph.log"
        );
        std::fs::write(
            folder.path().join("ceph.conf"),
            format!("[global]\nmon host = {}\nkeyring = {path}/keyring\n{loud}\n", ceph.monitor),
        )
        .unwrap();
        std::fs::write(folder.path().join("keyring"), format!("[client.kube]\nkey = {key}\n")).unwrap();
        scene.secret(&scene.id, json!({"key": key}));
        let mut sidecar =
            scene.watcher(&format!("--log-level trace --ceph-conf {path}/ceph.conf --ceph-user kube"));
        let name = scene.volume();
        scene.request(&name, "2Gi");
        scene.await_event(
            &name,
            if key == ceph.key { "FileSystemResizeRequired" } else { "VolumeResizeFailed" },
            "",
        );

        let given = Cluster { key: key.into(), ..ceph.cluster() };
        let swapped = [
            Cluster { user: ceph.key.clone(), ..given.clone() },
            Cluster { monitors: vec![key.into()], key: String::new(), ..given.clone() },
        ];
        for cluster in [None, Some(given)].into_iter().chain(swapped.map(Some)) {
            output += &format!("{:?}", sidecar.info(&format!("kube/{name}"), cluster));
        }
        for line in [
            format!("info a --key={key} -m {}", ceph.monitor),
            format!("map a --key={key}"),
            format!("info a b {key}"),
        ] {
            output += &format!(
                "{:?}",
                Run::of(
                    Command::new(shim()).args(line.split(' ')).env("RBD_SIDECAR_ENDPOINT", &sidecar.endpoint)
                )
            );
        }
        output += &(sidecar.http("/metrics").1
            + &sidecar.http("/readyz").1
            + &scene.events_from("rbd-sidecar", &name).concat());
        assert_eq!(sidecar.stop(), Some(0));
        assert!(
            sidecar.log().lines().all(|line| line.as_bytes().get(26) == Some(&b'Z')),
            "a line is not ours:\n{}",
            sidecar.log()
        );
        output +=
            &(sidecar.log() + &std::fs::read_to_string(folder.path().join("ceph.log")).unwrap_or_default());
    }
    assert_has(&output, "DEBUG");
    for key in keys {
        assert!(
            !output.contains(&key[16..36]),
            "{}",
            output.lines().find(|line| line.contains(&key[16..36])).unwrap()
        );
    }
}
