//! Claims are deleted and come back from older states of Kubernetes, sidecars run with wrong clocks, and
//! rollbacks are killed. After each step no image is lost that had to stay, and whatever the model knows to be
//! damaged or missing, the audit does not pass.
//!
//! A step costs as much as fifty on images alone, so there are a fiftieth as many.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::harness::*;
use crate::kubernetes::provisioner::{FLAG, inherited};

/// The claim and its PV.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Objects {
    Bound,
    /// The claim has come back without its PV.
    Lost,
    Deleted,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Image {
    Whole,
    /// A rollback of it was killed.
    Mixed,
    /// For an hour.
    InTrash,
    /// In the trash past its period.
    Expired,
    Gone,
}

struct Volume {
    name: String,
    objects: Objects,
    image: Image,
    backup: [Value; 2],
    data: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Action {
    DeleteClaim,
    DeleteClaimWithShortPeriod,
    RestoreBoth,
    RestoreClaimAlone,
    RestoreImage,
    RemoveImageByHand,
    KillRollback,
    RepeatRollback,
    Purge,
    PurgeWithClockAhead,
    DeleteWithClockBehind,
}

impl Volume {
    fn possible(&self) -> Vec<Action> {
        use Action::*;
        let mut actions = match (self.objects, self.image) {
            (Objects::Bound, Image::Whole) => {
                vec![
                    DeleteClaim,
                    DeleteClaimWithShortPeriod,
                    KillRollback,
                    DeleteWithClockBehind,
                    RemoveImageByHand,
                ]
            }
            (Objects::Bound, Image::Mixed) => vec![RepeatRollback, KillRollback],
            (Objects::Bound, Image::InTrash | Image::Expired) => vec![RestoreImage],
            (Objects::Bound, _) => vec![DeleteClaim],
            (Objects::Lost, _) => vec![RestoreBoth],
            (Objects::Deleted, _) => vec![RestoreBoth, RestoreBoth, RestoreClaimAlone],
        };
        match self.image {
            Image::InTrash => actions.push(PurgeWithClockAhead),
            Image::Expired => actions.push(Purge),
            _ => {}
        }
        actions
    }

    fn is_in_trouble(&self) -> bool {
        self.objects == Objects::Lost || self.objects == Objects::Bound && self.image != Image::Whole
    }
}

struct World<'a> {
    scene: Scene<'a>,
    volumes: Vec<Volume>,
    outsider: Outsider,
    /// Watches claims, and has the cluster as its own.
    server: Sidecar,
}

#[test]
fn no_restore_wrong_clock_or_killed_rollback_loses_an_image_or_passes_the_audit() {
    let (steps, seed) = super::steps_and_seed();
    let ceph = Ceph::private("");
    let kube = Kube::private(Kube::DEFAULT, "LAB_EXPANDER=off");
    let scene = Scene::with(&kube, &ceph, |_| {});
    let mut world = World {
        server: server(&scene, ""),
        outsider: Outsider::start(&ceph, "kube/"),
        volumes: Vec::new(),
        scene,
    };
    let mut rng = Rng::with_seed(seed);
    let mut tally = BTreeMap::new();
    for step in 0..steps / 50 {
        world.volumes.retain(|volume| (volume.objects, volume.image) != (Objects::Deleted, Image::Gone));
        while world.volumes.len() < 2 {
            world.add_volume();
        }
        // The rarest action comes up often, so that a short run has them all.
        let all = world
            .volumes
            .iter()
            .enumerate()
            .flat_map(|(index, volume)| volume.possible().into_iter().map(move |action| (index, action)));
        let mut all = Vec::from_iter(all);
        rng.shuffle(&mut all);
        if rng.u8(..3) > 0 {
            all.sort_by_key(|(_, action)| tally.get(action).copied());
        }
        let (index, action) = all[0];
        println!(
            "step {step}: {action:?} on {:?}, {:?}",
            world.volumes[index].objects, world.volumes[index].image
        );
        *tally.entry(action).or_insert(0) += 1;
        world.play(index, action);
        world.check();
    }
    println!("restores, seed {seed}: {tally:#?}");
    assert_eq!(tally.len(), 11, "not every action came up");
}

fn server(scene: &Scene, flags: &str) -> Sidecar {
    let sidecar = scene.watcher(&format!(
        "--ceph-conf {} --ceph-user kube --state-namespace {} {flags}",
        scene.ceph.conf, scene.id
    ));
    sidecar.await_ready();
    sidecar
}

impl World<'_> {
    fn add_volume(&mut self) {
        let name = inherited(&self.scene, |_| {});
        let data = self.scene.ceph.fill(&format!("kube/{name}"));
        self.volumes.push(Volume {
            backup: self.scene.backup(&name),
            name,
            objects: Objects::Bound,
            image: Image::Whole,
            data,
        });
    }

    fn play(&mut self, index: usize, action: Action) {
        let Self { scene, volumes, outsider, server: own } = self;
        let Volume { name, objects, image, backup, .. } = &mut volumes[index];
        let ceph = scene.ceph;
        let path = format!("kube/{name}");
        match action {
            Action::DeleteClaim | Action::DeleteClaimWithShortPeriod => {
                let is_short = action == Action::DeleteClaimWithShortPeriod;
                let period = if is_short { "3s" } else { "1h" };
                let mut provisioner =
                    scene.sidecar(&format!("{FLAG} --trash-period {period} --state-namespace {}", scene.id));
                scene.kube.delete(&scene.claim_path(name));
                wait_until("the PV to go", || scene.pv(name).is_null());
                provisioner.stop();
                *objects = Objects::Deleted;
                if *image == Image::Whole {
                    *image = if is_short { Image::Expired } else { Image::InTrash };
                }
            }
            Action::RestoreBoth => {
                if *objects == Objects::Lost {
                    scene.kube.delete(&scene.claim_path(name));
                    wait_until("the claim to go", || scene.claim(name).is_null());
                }
                scene.restore(backup);
                *objects = Objects::Bound;
            }
            Action::RestoreClaimAlone => {
                scene.kube.create(&scene.path("persistentvolumeclaims"), backup[1].clone());
                *objects = Objects::Lost;
            }
            Action::RestoreImage => {
                own.cli(format!("restore {path}")).ok();
                *image = Image::Whole;
            }
            Action::RemoveImageByHand => {
                ceph.run(format!("rbd snap purge --no-progress {path}"));
                ceph.run(format!("rbd rm --no-progress {path}"));
                *image = Image::Gone;
            }
            Action::KillRollback => {
                ceph.attempt(format!("rbd snap create {path}@s"));
                let mut doomed = server(scene, "RBD_SIDECAR_TEST_FAULT=rolling-back");
                let call = doomed.background(format!("snapshot rollback {path}@s"));
                doomed.await_hold();
                doomed.kill();
                call.join().unwrap();
                outsider.forget(&doomed);
                wait_until("its watch to go", || ceph.run(format!("rbd status {path}")).contains("none"));
                *image = Image::Mixed;
            }
            Action::RepeatRollback => {
                own.cli(format!("snapshot rollback {path}@s")).ok();
                own.cli(format!("snapshot delete {path}@s")).ok();
                *image = Image::Whole;
            }
            Action::Purge => {
                let is_kept = *objects == Objects::Bound;
                wait_until("the entry to expire", || {
                    let said = own.cli("purge kube").stdout;
                    said.contains(&**name) || !ceph.trash("kube").contains(name)
                });
                if !is_kept {
                    *image = Image::Gone;
                }
            }
            // With such a clock, no certificate of the API server would be valid.
            Action::PurgeWithClockAhead => drop(Sidecar::start(ceph, &wrong_clock("+8d")).cli("purge kube")),
            Action::DeleteWithClockBehind => {
                Sidecar::start(ceph, &wrong_clock("-8d"))
                    .cli(format!("delete {path} --allow-bound --trash-period 1h"))
                    .fails(5, "CLOCK_SKEW");
            }
        }
    }

    fn check(&mut self) {
        let ceph = self.scene.ceph;
        let trash = self.scene.ceph.trash("kube");
        for volume in &mut self.volumes {
            let is_in_trash = trash.contains(&volume.name);
            match volume.image {
                Image::Whole => ceph.assert_holds(&format!("kube/{}", volume.name), &volume.data),
                // Any scan may have met it.
                Image::Expired if !is_in_trash && volume.objects != Objects::Bound => {
                    volume.image = Image::Gone
                }
                Image::InTrash | Image::Expired => {
                    assert!(is_in_trash, "the image of {} is lost", volume.name)
                }
                Image::Mixed | Image::Gone => {}
            }
        }
        let line = format!(
            "audit -o json --ignore blocks-upgrade --state-namespace {} --kubeconfig {}",
            self.scene.id, self.scene.kube.config
        );
        let audit = Run::of(&mut Sidecar::command(&line));
        let report: Value = serde_json::from_str(&audit.stdout).unwrap();
        for volume in &self.volumes {
            let claim = format!("{}/{}", self.scene.id, volume.name);
            let is_named =
                report["findings"].as_array().unwrap().iter().any(|finding| finding["claim"] == claim);
            assert_eq!(
                is_named,
                volume.is_in_trouble(),
                "{:?}, {:?}: {report:#}",
                volume.objects,
                volume.image
            );
        }
        assert_eq!(
            audit.code,
            if self.volumes.iter().any(Volume::is_in_trouble) { 8 } else { 0 },
            "{report:#}"
        );
    }
}
