//! `rbd-shim` beside the real `rbd`, and under a real controller manager.

use std::process::Command;

use crate::harness::*;

fn run_shim(sidecar: &Sidecar, ceph: &Ceph, line: &str) -> Run {
    let real = ceph.command(format!("rbd {line}"));
    Run::of(
        Command::new(shim())
            .args(real.get_args())
            .env_clear()
            .env("CEPH_CONF", &ceph.conf)
            .env("RBD_SIDECAR_ENDPOINT", &sidecar.endpoint),
    )
}

/// What programs read of an output. Each program works on its own image, so ids and times differ.
fn readable(output: &str) -> Value {
    match serde_json::from_str::<Value>(output) {
        Ok(info) if info["size"].is_number() => [
            "size",
            "objects",
            "order",
            "object_size",
            "format",
            "features",
            "data_pool",
            "snapshot_count",
            "name",
        ]
        .iter()
        .map(|field| info[field].clone())
        .collect(),
        Ok(json) => json,
        Err(_) => {
            let is_stable = |line: &&str| {
                !line.starts_with('\t')
                    || ["\torder", "\tformat", "\tfeatures", "\tdata_pool", "\tparent", "\twatcher="]
                        .iter()
                        .any(|start| line.starts_with(start))
            };
            output.lines().filter(is_stable).collect()
        }
    }
}

#[test]
fn the_same_command_lines_give_the_same_codes_and_output() {
    let ceph = Ceph::private("");
    let folder = scratch();
    ceph.run("ceph osd pool create rbd 4");
    ceph.run("rbd namespace create kube/team");
    let sidecar = Sidecar::launch(&format!("--ceph-conf {}", ceph.conf));
    let keyfile = folder.path().join("key").display().to_string();
    std::fs::write(&keyfile, &ceph.key).unwrap();
    let lines = [
        // Kubernetes and the old provisioner.
        "create a --size 1024 --pool kube --id kube -m MON --key=KEY --image-format 2 --image-feature layering",
        "create a --size 1024 --pool kube --id kube -m MON --key=KEY --image-format 2 --image-feature layering",
        "create b --size 8 --pool kube --id kube -m MON,MON --key=KEY --image-format 2 --data-pool data --image-feature ''",
        "status a --pool kube -m MON --id kube --key=KEY",
        "resize a --size 2048 --pool kube --id kube -m MON --key=KEY",
        "info a --pool kube -m MON --id kube --key=KEY",
        "info b --pool kube -m MON --id kube --key=KEY --format=json",
        "info a --pool kube -m MON --id kube --key=KEY -k=/dev/null --format=json",
        "rm b --pool kube --id kube -m MON --key=KEY",
        "rm b --pool kube --id kube -m MON --key=KEY",
        // People and scripts.
        "create c -s 2G",
        "info c --format json",
        "create kube/d --size 4096K --image-feature layering --image-feature exclusive-lock,object-map --object-size 64K",
        "info --image d -p kube --format json",
        "create e -p kube --namespace team -s 3G --order 23 --image-feature layering",
        "-p data info kube/team/e --format json",
        "resize kube/team/e -s 8 --allow-shrink --no-progress",
        "ls kube",
        "ls -p kube --namespace team --format json",
        "list",
        "status kube/a --format json --id kube --keyfile FILE -m MON",
        "info kube/a -n client.kube --keyring RING",
        "info kube/a --id kube -c CONF",
        // Mistakes.
        "create kube/a -s 1",
        "create kube/f",
        "create kube/f -s 1.5G",
        "create kube/f -s 1 --image-feature turbo",
        "create kube/f -s 1 --image-feature object-map",
        "create kube/f -s 1 --object-size 1K",
        "resize kube/a -s 2G",
        "resize kube/a -s 1G",
        "resize kube/absent -s 1G",
        "info absent/a",
        "info kube/absent/a",
        "info",
        "info kube/a --turbo",
        "status kube/absent",
        "ls absent",
        "info kube/a --id kube -m v1:MON --key=WRONG",
        "remove kube/a",
        "rm kube/d",
        "rm kube/team/e",
        "rm rbd/c",
        "ls kube --format json",
    ];
    let keyring = ceph.conf.replace("ceph.conf", "keyring");
    let values = [
        ("MON", &*ceph.monitor),
        ("KEY", &ceph.key),
        ("WRONG", WRONG_KEY),
        ("FILE", &keyfile),
        ("RING", &keyring),
        ("CONF", &ceph.conf),
    ];
    let fill = |word: &str| {
        values
            .iter()
            .find(|(name, _)| word.contains(name))
            .map_or(word.into(), |(name, value)| word.replace(name, value))
    };
    let lines = lines.map(|line| line.split(' ').map(fill).collect::<Vec<_>>().join(" "));
    let compare = |line: &str, real: Run| {
        let ours = run_shim(&sidecar, &ceph, line);
        assert_eq!(
            (ours.code, readable(&ours.stdout)),
            (real.code, readable(&real.stdout)),
            "{line}\n{ours:?}\n{real:?}"
        );
        assert_eq!(ours.stderr.is_empty(), ours.code == 0, "{line}\n{ours:?}");
    };
    // The lines end where they began, with no images.
    let expected = lines.each_ref().map(|line| ceph.attempt(format!("rbd {line}")));
    lines.iter().zip(expected).for_each(|(line, real)| compare(line, real));

    let parent = ceph.image("layering");
    let busy = "kube/clone";
    ceph.run(format!("rbd snap create {parent}@base"));
    ceph.run(format!("rbd clone {parent}@base {busy} --rbd-default-clone-format 2"));
    let _writer = ceph.open(busy);
    for line in [
        format!("status {busy}"),
        format!("status {busy} --format json"),
        format!("info {busy}"),
        format!("rm {busy}"),
        format!("rm {parent}"),
    ] {
        compare(&line, ceph.attempt(format!("rbd {line}")));
    }
    assert_has(run_shim(&sidecar, &ceph, "info kube/clone").ok(), "\tsize 1024 MB in 256 objects\n");
}

#[test]
fn what_it_cannot_do_it_says_and_silence_is_never_an_answer() {
    let ceph = Ceph::shared();
    let mut sidecar = Sidecar::start(Ceph::shared(), "");
    let image = ceph.image("layering");
    for (line, code, part) in [
        ("map @ --id kube", 1, "the command 'map' is not supported"),
        ("create @-new -s 1 --image-format 1", 22, "--image-format 1 is not supported"),
        ("create @-new -s 1 --stripe-unit 4K", 1, "'--stripe-unit' is not supported"),
        ("rm kube//a", 22, "namespace between the slashes is empty"),
        ("info @@snap", 22, "snapshots are not supported"),
        ("resize @ -s 65T", 22, "--max-image-size"),
    ] {
        run_shim(&sidecar, ceph, &line.replacen('@', &image, 1)).fails(code, part);
    }
    signal(sidecar.pid(), "STOP");
    let paused = run_shim(&sidecar, ceph, &format!("status {image}"));
    signal(sidecar.pid(), "CONT");
    sidecar.stop();
    for run in [paused, run_shim(&sidecar, ceph, &format!("status {image}"))] {
        assert_eq!(run.stdout, "");
        run.fails(107, "rbd-sidecar");
    }
}

#[test]
fn it_is_small_and_static() {
    assert!(shim().metadata().unwrap().len() <= 5_000_000);
    let headers = Run::of(Command::new("readelf").args(["--program-headers", "--dynamic"]).arg(shim())).ok();
    assert!(
        headers.contains("LOAD") && !headers.contains("INTERP") && !headers.contains("NEEDED"),
        "{headers}"
    );
}

/// Also run on the other versions.
pub fn serves_a_controller_manager(version: &str) {
    let path = shim_folder();
    let folder = scratch();
    let socket = format!("unix://{}/rbd.sock", folder.path().display());
    let kube =
        Kube::private(version, &format!("KCM_PATH={} RBD_SIDECAR_ENDPOINT={socket}", path.path().display()));
    let scene = Scene::with(&kube, Ceph::shared(), |class| class["provisioner"] = "kubernetes.io/rbd".into());

    // Released long before the shim could work: the controller manager has been failing to delete it.
    let forgotten =
        scene.volume_with(|volume, _| volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into());
    let data = scene.ceph.fill(&format!("kube/{forgotten}"));
    kube.delete(&scene.claim_path(&forgotten));
    wait_until("the deletion to fail", || scene.pv(&forgotten)["status"]["phase"] == "Failed");

    for (claim, watcher) in [("alone", ""), ("watched", "--watch-claims")] {
        let sidecar = Sidecar::launch(&format!(
            "--listen {socket} --trash-period 7d --kubeconfig {} {watcher}",
            kube.config
        ));
        kube.create(&scene.path("persistentvolumeclaims"), claim_json(claim, &scene.id, "1Gi"));
        let volume = scene.await_bound(claim);
        let image = scene.image_of(&volume);
        assert_eq!(
            (scene.ceph.size(&image), &scene.ceph.info(&image)["features"]),
            (GIB, &json!(["layering"]))
        );
        scene.request(claim, "2Gi");
        scene.await_grown(claim, "2Gi", 2 * GIB);
        kube.delete(&scene.claim_path(claim));
        wait_until("the PVs to go", || scene.pv(&volume).is_null() && scene.pv(&forgotten).is_null());
        assert!(!scene.ceph.exists(&image));
        assert_has(sidecar.log(), "outcome=\"trashed\"");
        // Only a sidecar that watches the cluster knows whose image the shim deletes.
        let undelete = Run::of(&mut Sidecar::command(&format!(
            "undelete pvc/{claim} -n {} --kubeconfig {}",
            scene.id, kube.config
        )));
        if watcher.is_empty() {
            undelete.fails(3, "no record");
        } else {
            undelete.ok();
            assert_eq!((scene.await_bound(claim), scene.ceph.size(&image)), (volume, 2 * GIB));
        }
    }
    assert!(!scene.ceph.exists(&format!("kube/{forgotten}")));
    Sidecar::start(scene.ceph, "").cli(format!("restore kube/{forgotten}")).ok();
    scene.ceph.assert_holds(&format!("kube/{forgotten}"), &data);
}

#[test]
fn the_controller_manager_provisions_expands_and_deletes_through_it() {
    serves_a_controller_manager(Kube::DEFAULT);
}

#[test]
fn it_acts_on_the_cluster_and_pool_that_rbd_would() {
    let ceph = Ceph::shared();
    let folder = scratch();
    let own = Sidecar::start(ceph, "");
    let keyless = Sidecar::launch("");
    let image = ceph.image("layering");
    let conf = folder.path().join("ceph.conf");
    std::fs::write(
        &conf,
        std::fs::read_to_string(&ceph.conf).unwrap() + "[client]\nrbd default pool = kube\n",
    )
    .unwrap();
    let info = |sidecar: &Sidecar, conf: &std::path::Path, defaults: &str| {
        let mut command = Command::new(shim());
        command.args(["info", &image.replace("kube/", "")]).env("CEPH_CONF", conf).env("CEPH_ARGS", defaults);
        Run::of(command.env("RBD_SIDECAR_ENDPOINT", &sidecar.endpoint))
    };
    info(&keyless, &conf, "").ok();
    info(&own, "/dev/null".as_ref(), "--pool kube").ok();
    info(&own, &conf, &format!("--id kube --key={WRONG_KEY}")).fails(13, "refused client.kube");
}
