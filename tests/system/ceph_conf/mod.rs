//! The server and the shim read ceph.conf and keyrings as Ceph's own programs do.

mod defaults;
mod generated;
mod server;
mod shim;

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

/// A folder in which the programs run. It is also their home, and holds the keys of the user `kube`.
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

    /// Replaces the marks that cases/README.md lists.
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

    fn server(&self, flags: &str) -> Sidecar {
        Sidecar::launch(&self.fill(&format!("--ceph-user kube {flags}")))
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
    let ceph = Ceph::shared();
    let without_cluster = Sidecar::launch("");
    let image = ceph.image("layering");
    let expected = Some(ceph.info(&image)["id"].clone());
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/system/ceph_conf/cases");
    let desk = Desk::new(ceph);
    let mut tried = 0;
    let mut misread = Vec::new();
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
            misread.push(format!("the shim with {name}: {run:?}"));
        }
        let run = desk.server(&format!("--ceph-conf @DIR@/etc/{cluster}.conf")).cli(format!("info {image}"));
        if run.code != 0 {
            misread.push(format!("the server with {name}: {run:?}"));
        }
        std::fs::rename(keyring, desk.folder.path().join("ceph.client.kube.keyring")).unwrap();
        tried += 1;
    }
    assert!(tried > 20 && misread.is_empty(), "{misread:#?}");
}
