//! `--direct`, with which an image command needs no sidecar.

use std::io::Write;
use std::process::Stdio;

use crate::harness::*;

const UNCHECKED: &str = "Kubernetes is not checked";

fn direct(ceph: &Ceph, command: &str) -> Run {
    Run::of(&mut Sidecar::command(&format!("{command} --direct --ceph-conf {} --ceph-user kube", ceph.conf)))
}

#[test]
fn every_image_command_works_alone_and_says_what_it_has_not_checked() {
    let ceph = Ceph::shared();
    let pool = ceph.namespace();
    let run = |command: &str| direct(ceph, &command.replace('#', &pool));
    run("create #/a -s 4Mi").ok();
    let data = ceph.fill(&format!("{pool}/a"));
    for (command, output, destroys) in [
        ("resize #/a -s 8Mi", "Resized #/a from 4 MiB to 8 MiB", false),
        ("snapshot create #/a@s", "Created snapshot #/a@s", false),
        ("snapshot list #/a", "\ns ", false),
        ("snapshot rollback #/a@s", "snapshot rollback --direct #/a@before-rollback-", true),
        ("clone #/a@s #/b --flatten", "Cloned #/a@s to #/b", false),
        ("snapshot delete #/a@s", "Deleted snapshot", false),
        ("resize #/b -s 4Mi --allow-shrink", "to 4 MiB", true),
        ("info #/b", "4 MiB (4194304 bytes)", false),
        ("usage #/b", "Allocated:", false),
        ("delete #/b", "Moved #/b to the trash", true),
        ("list #", "a\n", false),
        ("list # --trash", "\nb ", false),
        ("purge #", "Nothing to purge", true),
        ("restore #/b", "Restored #/b", false),
    ] {
        let done = run(command);
        assert_eq!(done.stderr.contains(UNCHECKED), destroys, "{command}: {done:?}");
        assert_has(done.ok(), output.replace('#', &pool));
    }
    ceph.assert_holds(&format!("{pool}/b"), &data);

    let deleted = run("RBD_SIDECAR_TRASH_PERIOD=0s delete #/b -o json").json();
    assert_eq!([&deleted["outcome"], &deleted["kubernetes_checked"]], [&json!("trashed"), &json!(false)]);
    let time = |field: &str| {
        deleted["trash_entry"][field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
    };
    assert!((time("expire_time") - time("delete_time")).abs_diff(7 * 24 * 3600) < 60, "{deleted}");
    run(&format!("purge # --id {}", deleted["trash_entry"]["id"].as_str().unwrap())).ok();
    assert_has(run("delete #/a --trash-period 0s").ok(), "Removed");
    assert_eq!((ceph.trash(&pool), run("list #").ok()), (vec![], String::new()));
}

#[test]
fn it_keeps_the_checks_that_ceph_allows() {
    let ceph = Ceph::shared();
    let image = format!("kube/csi-vol-{}", uuid::Uuid::new_v4());
    ceph.run(format!("rbd create {image} --size 4M --image-feature layering"));
    let writer = ceph.open(&image);
    direct(ceph, &format!("delete {image}")).fails(5, "IMAGE_IN_USE");
    writer.close();
    ceph.add_to_journal(&image, "pvc-of-ceph-csi");
    direct(ceph, &format!("delete {image}")).fails(5, "pvc-of-ceph-csi");
    direct(ceph, &format!("RBD_SIDECAR_READ_ONLY=true delete {image} --allow-bound")).fails(6, "READ_ONLY");
    assert!(ceph.exists(&image));
}

#[test]
fn it_takes_its_cluster_from_ceph_conf_or_the_flags_and_is_never_a_fallback() {
    let ceph = Ceph::shared();
    let image = ceph.image("layering");
    let run = |line: String| Run::of(&mut Sidecar::command(&line));
    run(format!("CEPH_CONF={} info {image} --direct", ceph.conf)).ok();
    run(format!("CEPH_CONF={} RBD_SIDECAR_ENDPOINT=unix:///absent info {image} --direct", ceph.conf)).ok();

    let mut piped = Sidecar::command(&format!(
        "info {image} --direct --monitors {} --ceph-user kube --key-file /dev/stdin",
        ceph.monitor
    ));
    let mut piped = Owned(piped.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    piped.0.stdin.take().unwrap().write_all(ceph.key.as_bytes()).unwrap();
    assert!(piped.0.wait().unwrap().success());

    for (flags, code, part) in [
        ("--endpoint unix:///absent", 7, "or add --direct"),
        ("--endpoint unix:///absent --direct", 2, "not both"),
        ("--ceph-conf /dev/null", 2, "--direct"),
        ("--ceph-conf /absent --direct", 2, "/absent"),
        ("--ceph-conf /dev/null --direct", 5, "CLUSTER_NOT_CONFIGURED"),
        ("--ceph-user kube", 2, "both --monitors and --key-file"),
    ] {
        run(format!("CEPH_CONF={} delete {image} {flags}", ceph.conf)).fails(code, part);
    }
    for variable in ["RBD_SIDECAR_MONITORS", "RBD_SIDECAR_CLIENT_MONITORS"] {
        direct(ceph, &format!("{variable}={} delete {image}", ceph.monitor)).fails(2, variable);
    }
    assert!(ceph.exists(&image));
}

#[test]
fn a_pool_that_is_called_pvc_keeps_its_meaning() {
    let ceph = Ceph::shared();
    ceph.run("ceph osd pool create pvc 1");
    let run = |command: &str| {
        Run::of(&mut Sidecar::command(&format!("CEPH_CONF={} {command} --direct", ceph.conf)))
    };
    run("create pvc/data -s 1Mi").ok();
    run("snapshot create pvc/data@s").ok();
    assert_eq!(run("info pvc/data -o json").json()["image"]["snapshot_count"], 1);
    assert_eq!(run("usage pvc/data -o json").json()["size_bytes"], MIB);
    run("info pvc/other").fails(3, "If you mean the claim other, add -n NAMESPACE");
}
