//! The quick ways to an image's size and details, on every kind of image.

use std::collections::BTreeMap;

use super::static_csi::Csi;
use crate::harness::*;

#[test]
fn both_ways_agree_on_every_kind_of_image() {
    let ceph = Ceph::private("");
    let csi = Csi::with(Kube::without_expander(), &ceph);
    let scene = &csi.0;
    for pool in ["data", "doomed"] {
        ceph.run(format!("ceph osd pool create {pool} 1"));
    }
    ceph.run("ceph auth caps client.kube mon profile~rbd osd profile~rbd");
    let id = |image: &str| ceph.info(image)["id"].as_str().unwrap().to_owned();
    let made = [
        ("plain", "rbd create $ --size 1025M --image-feature layering"),
        ("full", "rbd create $ --size 1026M --image-feature layering,exclusive-lock,object-map,journaling"),
        ("striped", "rbd create $ --size 1027M --stripe-unit 64K --stripe-count 4"),
        ("resized", "rbd create $ --size 1G; rbd snap create $@s; rbd resize $ --size 1028M"),
        ("parent", "rbd create $ --size 1029M; rbd snap create $@s; rbd snap protect $@s"),
        ("clone", "rbd clone @parent@s $; rbd resize $ --size 1030M"),
        ("data-pool", "rbd create $ --size 1031M --data-pool data"),
        ("format-1", "env RBD_FORCE_ALLOW_V1=1 rbd create $ --size 1032M --image-format 1"),
        ("migrating", "rbd create $ --size 1033M; rbd migration prepare $ $"),
        ("migrated-away", "rbd create $ --size 1G; rbd migration prepare $ data/away"),
        ("trashed", "rbd create $ --size 1G; rbd trash mv $"),
        ("no-header", "rbd create $ --size 1G"),
        ("empty-header", "rbd create $ --size 1G"),
        ("no-object-map", "rbd create $ --size 1034M"),
        ("no-data-pool", "rbd create $ --size 1035M --data-pool doomed"),
        (
            "no-parent",
            "rbd create doomed/p --size 1G; rbd snap create doomed/p@s; rbd snap protect doomed/p@s; rbd clone doomed/p@s $",
        ),
    ];
    let image = |name: &str| format!("kube/{}-{name}", scene.id);
    for (name, commands) in made {
        for command in commands.split(';') {
            ceph.run(command.replace('$', &image(name)).replace("@parent", &image("parent")));
        }
        let (mut volume, mut claim) = scene.objects(&image(name).replace("kube/", ""));
        volume["spec"]["rbd"]["secretRef"] = json!({"name": scene.id});
        claim["metadata"]["name"] = name.into();
        scene.bind(volume, claim);
    }
    let empty = id(&image("empty-header"));
    ceph.run(format!("rados -p kube rm rbd_header.{} rbd_header.{empty}", id(&image("no-header"))));
    ceph.run(format!("rados -p kube create rbd_header.{empty}"));
    ceph.run(format!("rados -p kube rm rbd_object_map.{}", id(&image("no-object-map"))));
    ceph.run("ceph osd pool rm doomed doomed --yes-i-really-really-mean-it");
    csi.volume(|_, claim| claim["metadata"]["name"] = "namespace".into());

    let [quick, opened] = ["text", "wide"].map(|format| {
        let run = scene.command(&format!("volumes -o {format} {}", csi.flag()));
        let (rows, unchecked) = run.stdout.split_once("\nunchecked").unwrap_or((&run.stdout, ""));
        let size_and_state = |row: &str| {
            let cells = Vec::from_iter(row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()));
            (cells[0].replace(&format!("{}/", scene.id), ""), format!("{} {}", cells[5], cells[6]))
        };
        (BTreeMap::from_iter(rows.lines().skip(1).map(size_and_state)), unchecked.to_owned(), run.code)
    });
    assert_eq!(quick, opened);
    let (rows, ..) = quick;
    for ((name, _), mib) in made.iter().zip(1025..=1033) {
        assert_eq!(rows[*name], format!("{mib} MiB bound"), "{name}");
    }
    assert_eq!(rows["namespace"], "1 GiB bound");
    for name in ["migrated-away", "trashed", "no-header", "empty-header", "no-parent"] {
        assert!(rows[name].starts_with("- "), "{name}: {}", rows[name]);
    }
}
