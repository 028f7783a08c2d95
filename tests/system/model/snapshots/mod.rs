//! Two replicas take, delete, clone and go back to the snapshots of two images, two calls at once, while they
//! are killed. An outside client writes between the rounds, and sometimes keeps the image open through one.
//!
//! A step costs ten times as much as one on images alone, so there are a tenth as many.

mod actions;
mod family;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use actions::{Action, CLONES, DONE, LOST};
use family::{Family, Round};
use fastrand::Rng;

use super::replica::{Replica, SNAPSHOT_STEPS};
use crate::harness::*;

#[test]
fn no_snapshot_or_clone_is_lost_and_every_rollback_can_be_finished() {
    let (steps, seed) = super::steps_and_seed();
    let ceph = Ceph::private("");
    let started = Instant::now();
    let pool = ceph.namespace();
    let mut rng = Rng::with_seed(seed);
    let mut families = [("plain", "layering"), ("mapped", WITH_OBJECT_MAP)].map(|(name, features)| {
        ceph.run(format!("rbd create {pool}/{name} --size 8 --image-feature {features}"));
        Family::new(name, 8 * MIB)
    });
    let mut world = World {
        replicas: [(); 2].map(|()| Replica::start(&ceph, &pool, SNAPSHOT_STEPS, &mut rng)),
        outsider: Outsider::start(&ceph, &pool),
        tally: BTreeMap::new(),
        ceph: &ceph,
        pool,
        rng,
    };
    // In the second half a clone needs no protected snapshot.
    for clients in ["luminous", "mimic"] {
        ceph.run(format!("ceph osd set-require-min-compat-client {clients}"));
        let mut done = 0;
        while done < steps / 20 {
            let family = &mut families[world.rng.usize(..2)];
            done += world.play_round(family);
        }
    }
    println!("snapshots, seed {seed}: {:.0?}: {:#?}", started.elapsed(), world.tally);
    for verb in ["Take", "Delete", "RollBack", "Clone"] {
        assert!(world.tally.contains_key(&format!("{verb}: {DONE}")), "no {verb} succeeded");
    }
    families.iter().for_each(|family| world.clear(family));
}

struct World<'a> {
    ceph: &'a Ceph,
    pool: String,
    rng: Rng,
    replicas: [Replica; 2],
    outsider: Outsider,
    tally: BTreeMap<String, u64>,
}

impl World<'_> {
    /// Returns the number of steps.
    fn play_round(&mut self, family: &mut Family) -> u64 {
        let id = self.outsider.run(format!("open {}", family.name)).remove(0);
        family.data = [self.rng.u64(1..); 2];
        self.outsider.run(format!("write-both {id} {}", family.data[0]));
        let stays_open = self.rng.u8(..5) == 0;
        if !stays_open {
            self.outsider.run(format!("close {id}"));
        }
        let plan =
            Vec::from_iter((0..self.rng.usize(1..=2)).map(|_| Action::choose(&mut self.rng, family.size)));
        let mut round = Round(self.play(family, &plan));
        if stays_open {
            let has_rolled_back =
                |(action, answer): &(_, String)| matches!(action, Action::RollBack { .. }) && answer == DONE;
            assert!(!round.0.iter().any(has_rolled_back), "an open image was rolled back");
            self.outsider.run(format!("close {id}"));
        }
        for (action, _) in round.0.clone().into_iter().filter(|(_, answer)| answer == LOST) {
            self.finish(family, action, &mut round);
        }
        let _on_failure = Tell(format!("{}: {:?}", family.name, round.0));
        family.check(&round, &mut self.outsider);
        plan.len() as u64
    }

    /// Does what the docs tell a caller who got no answer: repeats the call, and deletes what a clone has left.
    fn finish(&mut self, family: &Family, action: Action, round: &mut Round) {
        wait_until(&format!("an answer to {action:?}"), || {
            round.0.extend(self.play(family, &[action]));
            match (action, &*round.0.last().unwrap().1) {
                (_, LOST | "IMAGE_IN_USE") => false,
                (Action::Clone { clone, .. }, refusal) if refusal != DONE => {
                    let is_hopeless = refusal == "SNAPSHOT_NOT_FOUND";
                    self.finish(family, Action::DeleteClone { clone }, round);
                    is_hopeless
                }
                _ => true,
            }
        });
    }

    /// Runs the calls at once, each on a replica of its own.
    fn play(&mut self, family: &Family, plan: &[Action]) -> Vec<(Action, String)> {
        let first = self.rng.usize(..2);
        let calls = Vec::from_iter(plan.iter().zip(first..).map(|(&action, index)| {
            let client = self.replicas[index % 2].client();
            let image = format!("{}/{}", self.pool, family.name);
            let delay = Duration::from_micros(if plan.len() > 1 { self.rng.u64(..30_000) } else { 0 });
            std::thread::spawn(move || {
                std::thread::sleep(delay);
                (action, block_on(action.call(client, &image)))
            })
        }));
        while calls.iter().any(|call| !call.is_finished()) {
            std::thread::sleep(Duration::from_millis(self.rng.u64(2..20)));
            for replica in &mut self.replicas {
                if let Some(place) = replica.kill_if_due(&mut self.outsider, &mut self.rng) {
                    *self.tally.entry(format!("killed {place}")).or_default() += 1;
                    *replica = Replica::start(self.ceph, &self.pool, SNAPSHOT_STEPS, &mut self.rng);
                }
            }
        }
        let answers = Vec::from_iter(calls.into_iter().map(|call| call.join().unwrap()));
        for (action, answer) in &answers {
            *self.tally.entry(format!("{}: {answer}", <&str>::from(action))).or_default() += 1;
        }
        answers
    }

    /// Nothing may be left that the sidecar's own calls cannot clear, without force. Safety snapshots go with the image.
    fn clear(&mut self, family: &Family) {
        self.replicas.iter_mut().for_each(Replica::spare);
        let image = format!("{}/{}", self.pool, family.name);
        let snapshots = actions::SNAPSHOTS.map(|snapshot| Action::Delete { snapshot });
        // A name may also stand for what an interrupted delete has left, which the next delete finds.
        wait_until("the snapshots to be gone", || {
            for action in CLONES.map(|clone| Action::DeleteClone { clone }).into_iter().chain(snapshots) {
                self.finish(family, action, &mut Round(Vec::new()));
            }
            self.ceph.snapshots(&image).iter().all(|name| name.starts_with("before-rollback-"))
        });
        let sidecar = Sidecar::start(self.ceph, "");
        wait_until("the image to be gone", || sidecar.cli(format!("delete {image}")).code == 0);
    }
}

struct Tell(String);

impl Drop for Tell {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the last round, of {}", self.0);
        }
    }
}
