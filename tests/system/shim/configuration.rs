//! The shim acts on the cluster, pool and image that the real `rbd` would, or on none.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

/// A folder in which both programs run. It is also their home, and holds the keys of the user `kube`.
struct Desk<'a> {
    ceph: &'a Ceph,
    fsid: String,
    folder: TempDir,
}

impl<'a> Desk<'a> {
    fn new(ceph: &'a Ceph) -> Self {
        // Both programs look there first, and must not find a real cluster.
        let has_real_cluster =
            Path::new("/etc/ceph").read_dir().into_iter().flatten().flatten().any(|file| {
                file.file_name()
                    .to_str()
                    .is_some_and(|name| name.ends_with(".conf") || name.contains("keyring"))
            });
        assert!(!has_real_cluster, "these tests need a machine with no ceph.conf or keyring in /etc/ceph");
        let desk = Self { ceph, fsid: ceph.run("ceph fsid").trim().into(), folder: scratch() };
        desk.write("ceph.client.kube.keyring", "[client.kube]\n\tkey = @KEY@\n");
        desk.write("kube.key", "@KEY@");
        desk
    }

    /// Replaces the marks that ceph-conf/README.md lists.
    fn fill(&self, text: &str) -> String {
        text.replace("@V1@", &self.ceph.monitor)
            .replace("@V2@", &format!("127.0.0.1:{}", self.ceph.lab.port + 1))
            .replace("@DIR@", self.folder.path().to_str().unwrap())
            .replace("@KEY@", &self.ceph.key)
            .replace("@FSID@", &self.fsid)
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, self.fill(text)).unwrap();
        path
    }

    fn rbd(&self, line: &str) -> Run {
        // Without a key `rbd` would try for five minutes, and without monitors it would ask DNS for some.
        Run::of(self.command("timeout".as_ref(), &format!("60 rbd {line}")).env("RES_OPTIONS", "attempts:0"))
    }

    fn shim(&self, sidecar: &Sidecar, line: &str) -> Run {
        Run::of(self.command(&shim(), line).env("RBD_SIDECAR_ENDPOINT", &sidecar.endpoint))
    }

    /// Words like `CEPH_CONF=FILE` are variables.
    fn command(&self, program: &Path, line: &str) -> Command {
        let words = self.ceph.command(format!("rbd {line}"));
        let words = words.get_args().map(|word| self.fill(word.to_str().unwrap()));
        let (variables, arguments): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with("CEPH_"));
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.folder.path());
        command.envs(variables.iter().map(|word| word.split_once('=').unwrap()));
        command.current_dir(&self.folder).args(arguments);
        command
    }
}

/// What a successful `info --format json` or `ls --format json` has found.
fn found(run: &Run) -> Option<Value> {
    let json: Value = serde_json::from_str(&run.stdout).ok().filter(|_| run.code == 0)?;
    Some(json.get("id").unwrap_or(&json).clone())
}

#[test]
fn every_form_of_ceph_conf_gives_its_cluster() {
    let (ceph, without_cluster) = (Ceph::shared(), Sidecar::launch(""));
    let image = ceph.image("layering");
    let expected = Some(ceph.info(&image)["id"].clone());
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/shim/ceph-conf");
    let (desk, mut tried, mut misread) = (Desk::new(ceph), 0, Vec::new());
    for name in cases.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        let Some(case) = name.strip_suffix(".conf") else { continue };
        // The file's name decides what $cluster means.
        let cluster = if case == "backup" { "backup" } else { "ceph" };
        let keyring = desk.folder.path().join(format!("{cluster}.client.kube.keyring"));
        std::fs::rename(desk.folder.path().join("ceph.client.kube.keyring"), &keyring).unwrap();
        desk.write(&format!("etc/{cluster}.conf"), &std::fs::read_to_string(cases.join(&name)).unwrap());

        let line = format!("-c etc/{cluster}.conf info {image} --id kube --format json");
        if !["bom", "nbsp", "no-final-newline"].contains(&case) {
            assert_eq!(found(&desk.rbd(&line)), expected, "rbd with {name}");
        }
        let run = desk.shim(&without_cluster, &line);
        if found(&run) != expected {
            misread.push((name, run));
        }
        std::fs::rename(keyring, desk.folder.path().join("ceph.client.kube.keyring")).unwrap();
        tried += 1;
    }
    assert!(tried > 20 && misread.is_empty(), "{misread:#?}");
}

#[test]
fn a_new_image_has_the_defaults_of_ceph_conf() {
    let (ceph, sidecar) = (Ceph::shared(), Sidecar::launch(""));
    let (desk, pool) = (Desk::new(ceph), ceph.namespace());
    let base = include_str!("ceph-conf/rbd-defaults.conf");
    for (setting, options) in [
        ("", ""),
        ("", "--image-feature exclusive-lock --object-size 1M"),
        ("rbd default features = 3\nrbd default data pool =", ""),
        ("rbd default features = 61", ""),
        ("rbd default features = layering, striping,exclusive-lock", ""),
    ] {
        desk.write("ceph.conf", &format!("{base}{setting}\n"));
        let [theirs, ours] = [unique(), unique()].map(|name| format!("{pool}/{name}"));
        desk.rbd(&format!("create {theirs} -s 8 -c ceph.conf --id kube {options}")).ok();
        desk.shim(&sidecar, &format!("create {ours} -s 8 -c ceph.conf --id kube {options}")).ok();
        let [theirs, ours] = [theirs, ours].map(|image| ceph.info(&image));
        for field in ["features", "order", "data_pool"] {
            assert_eq!(ours[field], theirs[field], "{field} with {setting:?} {options}");
        }
    }
}

#[test]
fn it_never_falls_back_on_the_cluster_of_the_sidecar() {
    let (own, other) = (Ceph::shared(), Ceph::private(""));
    let (sidecar, image) = (Sidecar::start(own, ""), own.image("layering"));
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
    let (sidecar, image) = (Sidecar::start(ceph, ""), ceph.image("layering"));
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
    let (ceph, sidecar) = (Ceph::private(""), Sidecar::launch(""));
    ceph.run("ceph osd pool create rbd 4");
    ceph.run("rbd namespace create kube/team");
    for pool in ["rbd", "kube", "kube/team", "data"] {
        ceph.run(format!("rbd create {pool}/a -s 1"));
        ceph.run(format!("rbd create {pool}/{} -s 1", unique()));
    }
    let (desk, base) = (Desk::new(&ceph), std::fs::read_to_string(&ceph.conf).unwrap());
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
        let (real, ours) = (found(&desk.rbd(&line)), desk.shim(&sidecar, &line));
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
