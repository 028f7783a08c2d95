//! Random files mean to the shim and the server what they mean to `ceph-conf` and `rbd`.

use fastrand::Rng;

use super::Desk;
use crate::harness::*;

const SECTIONS: &[&str] = &[
    "[global]",
    "[client]",
    "[client.kube]",
    "[client] ; ours",
    "  [client.kube]",
    "[client.admin]",
    "[mon]",
    "[ client ]",
    "[Global]",
];
const NAMES: &[&str] =
    &["rbd default pool", "rbd_default_pool", "\trbd  default_pool", "rbd-default-pool", "rbd default pools"];
const EQUALS: &[&str] = &["=", " = ", "\t=  "];
const PIECES: &[&str] = &[
    "a",
    "b7",
    "c-d",
    "e.f",
    "g h",
    "=",
    "[",
    "]",
    "\\#",
    "\\;",
    "\\\\",
    "\\x",
    "\\\n",
    "\\\n  ",
    "$id",
    "${cluster}",
    "$type",
    "$name",
    "$host",
    "'",
    "\"",
];
const ENDS: &[&str] = &["", "", "  ", " # x", ";y \\", "\n", "\n# comment = 1", "\r"];

fn generate(rng: &mut Rng) -> String {
    let mut text = String::from("[global]\nmon host = @V1@\nkeyring = @DIR@/ceph.client.kube.keyring\n");
    for _ in 0..rng.u8(1..5) {
        let has_heading = rng.bool();
        let length = rng.usize(..4);
        let mut pick = |options: &[&'static str]| *rng.choice(options).unwrap();
        if has_heading {
            text += &format!("{}\n", pick(SECTIONS));
        }
        // A dot ends the name of a variable before it.
        let value = String::from_iter((0..length).flat_map(|_| [pick(PIECES), "."]));
        let quote = pick(&["", "", "\"", "'"]);
        text += &format!("{}{}{quote}p{value}z{quote}{}\n", pick(NAMES), pick(EQUALS), pick(ENDS));
    }
    text
}

/// None of the pools exists, so each program names the one that it looked for.
#[test]
fn the_default_pool_is_the_one_that_ceph_reads() {
    let desk = Desk::new(Ceph::shared());
    let without_cluster = Sidecar::launch("");
    let nowhere = Desk::new(Ceph::shared());
    std::fs::remove_file(nowhere.folder.path().join("ceph.client.kube.keyring")).unwrap();
    desk.write("ceph.conf", "");
    // It reads the file again for each connection, and makes one for this question.
    let server = desk.server("--ceph-conf @DIR@/ceph.conf");
    let mut rng = Rng::with_seed(15);
    let mut compared = 0;
    let mut misread = Vec::new();
    for round in 0..120 {
        let text = generate(&mut rng);
        desk.write("ceph.conf", &text);
        let line = "-c ceph.conf --name client.kube --show-config-value rbd_default_pool";
        let theirs = Run::of(&mut desk.command("ceph-conf".as_ref(), line));
        // Some files that Ceph refuses we read, such as one with a blank line after a quoted value.
        if theirs.code != 0 || !theirs.stderr.is_empty() {
            continue;
        }
        let pool = theirs.stdout.trim_end_matches('\n');
        if round % 8 == 0 {
            let run = desk.rbd("-c ceph.conf --id kube ls");
            assert_has(
                run.stderr,
                if pool == "rbd" { "default pool 'rbd'".into() } else { format!("pool '{pool}'") },
            );
        }
        for (reader, run) in [
            ("shim", desk.shim(&without_cluster, "-c ceph.conf --id kube ls")),
            ("server", nowhere.shim(&server, "ls")),
        ] {
            if !run.stderr.contains(&format!("pool {pool:?} does not exist")) {
                misread.push(format!("the {reader} did not find {pool:?} in {text:?}: {}", run.stderr));
            }
        }
        compared += 1;
    }
    assert!(compared > 80 && misread.is_empty(), "{compared} compared: {misread:#?}");
}
