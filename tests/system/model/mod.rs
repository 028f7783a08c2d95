//! Two replicas and an outside client work on a few names at random, up to three at once, while the
//! replicas are killed at their named steps and inside librbd. After each round, what Ceph holds is
//! compared with what has been acknowledged.
//!
//! MODEL_STEPS and MODEL_SEED choose the run. The seed fixes the choices, but not who wins a race.

mod actions;
mod promises;
mod replica;
mod restores;
mod snapshots;

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use actions::{Action, Actor, Answer, NAMES, Step};
use fastrand::Rng;
use promises::Promises;
use replica::{IMAGE_STEPS, Replica};

use crate::harness::*;

fn steps_and_seed() -> (u64, u64) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    (setting("MODEL_STEPS", 2000), setting("MODEL_SEED", 1))
}

#[test]
fn no_acknowledged_image_is_lost_in_races_and_kills() {
    let (steps, seed) = steps_and_seed();
    let ceph = Ceph::private("");
    let started = Instant::now();
    let mut world = World::new(&ceph, seed);
    let mut done = 0;
    while done < steps {
        let plan = actions::plan(&mut world.rng, &world.records, &world.promises);
        let before = done;
        done += plan.len() as u64;
        world.play(plan);
        world.bring_back_open_images();
        if before / 1000 < done / 1000 {
            println!("{done} steps in {:.0?}", started.elapsed());
        }
    }
    println!("seed {seed}: {done} steps in {:.0?}: {:#?}", started.elapsed(), world.tally);
    for seen in [
        "create: done",
        "delete: trashed",
        "delete: removed",
        "restore: done",
        "purge by id: done",
        "open: opened",
    ] {
        assert!(world.tally.contains_key(seen), "no step ended in {seen:?}");
    }
    world.clear_everything();
}

/// No scan finishes such a purge before the period ends, and a seed meets it only when the timing allows.
#[test]
fn the_last_clearing_finishes_an_early_purge_that_was_killed() {
    let ceph = Ceph::private("");
    let mut world = World::new(&ceph, 1);
    world.replicas[1].spare();
    while !world.tally.contains_key("killed at purging") {
        world.replicas[0] = Replica::start(&ceph, &world.pool, &[("purging", 0)], &mut world.rng);
        world.play(vec![(Actor::Replica(1), Action::Create { name: "a".into() })]);
        let earlier = world.records.trash.clone();
        world.play(vec![(Actor::Replica(1), Action::Delete { name: "a".into(), seconds: 3600 })]);
        let id = world.records.trash.keys().find(|id| !earlier.contains_key(*id)).unwrap().clone();
        world.play(vec![(Actor::Replica(0), Action::PurgeById { id })]);
    }
    assert!(!world.records.trash.is_empty());
    world.clear_everything();
}

/// A round can be planned on records from just before an open image came back from the trash.
#[test]
fn one_close_ends_the_outsiders_watch_however_often_it_has_opened_the_image() {
    let ceph = Ceph::shared();
    let pool = Ceph::shared().namespace();
    let mut outsider = Outsider::start(ceph, &pool);
    outsider.run("create a 1");
    let id = outsider.run("open a").remove(0);
    outsider.run("open a");
    outsider.run(format!("close {id}"));
    assert_has(ceph.run(format!("rbd status {pool}/a")), "Watchers: none");
}

struct World<'a> {
    ceph: &'a Ceph,
    pool: String,
    rng: Rng,
    replicas: [Replica; 2],
    outsider: Outsider,
    promises: Promises,
    /// As of the end of the last round.
    records: Records,
    tally: BTreeMap<String, u64>,
    recent: VecDeque<String>,
}

impl<'a> World<'a> {
    fn new(ceph: &'a Ceph, seed: u64) -> Self {
        let pool = ceph.namespace();
        let mut rng = Rng::with_seed(seed);
        Self {
            replicas: [(); 2].map(|()| Replica::start(ceph, &pool, IMAGE_STEPS, &mut rng)),
            outsider: Outsider::start(ceph, &pool),
            promises: Promises::default(),
            records: Records::default(),
            tally: BTreeMap::new(),
            recent: VecDeque::new(),
            ceph,
            pool,
            rng,
        }
    }

    /// Runs the actions at once, and checks the outcome.
    fn play(&mut self, plan: Vec<(Actor, Action)>) {
        let started = jiff::Timestamp::now();
        let (answer, answers) = mpsc::channel();
        let count = plan.len();
        let mut steps = Vec::new();
        for (actor, action) in plan {
            // Across the time that one call takes, so that every step of one meets every step of another.
            let delay = Duration::from_micros(if count > 1 { self.rng.u64(..16_000) } else { 0 });
            if let Actor::Replica(index) = actor {
                let client = self.replicas[index].client();
                let pool = self.pool.clone();
                let answer = answer.clone();
                std::thread::spawn(move || {
                    std::thread::sleep(delay);
                    answer.send(Step { answer: block_on(action.call(client, &pool)), actor, action })
                });
            } else {
                std::thread::sleep(delay);
                steps.push(Step { answer: action.perform(&mut self.outsider), actor, action });
            }
        }
        let mut had_kill = false;
        while steps.len() < count {
            match answers.recv_timeout(Duration::from_millis(self.rng.u64(2..40))) {
                Ok(step) => steps.push(step),
                Err(_) => had_kill |= self.kill_those_due(),
            }
        }
        for step in &steps {
            self.count(format!("{}: {}", step.action.verb(), step.answer.label()));
            assert!(had_kill || step.answer != Answer::Lost, "{step:?}");
        }
        let after = self.outsider.records();
        self.note(format!("{started}: {steps:?}\n    then {after:?}"));
        let before = std::mem::replace(&mut self.records, after);
        let round =
            promises::Round { started, steps: &steps, had_kill, before: &before, after: &self.records };
        self.promises.check(&round, &mut self.outsider);
    }

    fn kill_those_due(&mut self) -> bool {
        let mut had_kill = false;
        for index in 0..self.replicas.len() {
            if let Some(place) = self.replicas[index].kill_if_due(&mut self.outsider, &mut self.rng) {
                self.note(format!("replica {index} was killed {place}"));
                self.count(format!("killed {place}"));
                self.replicas[index] = Replica::start(self.ceph, &self.pool, IMAGE_STEPS, &mut self.rng);
                had_kill = true;
            }
        }
        had_kill
    }

    /// An image that was opened during its delete must return to the pool, unless its name is taken.
    fn bring_back_open_images(&mut self) {
        for id in self.promises.open_ids() {
            let Some(entry) = self.records.trash.get(&id).cloned() else { continue };
            self.count("open in the trash after a round".into());
            wait_until(&format!("the open image {id} to leave the trash"), || {
                self.kill_those_due();
                self.play(Vec::new());
                let Some(now) = self.records.trash.get(&id) else { return true };
                // A restore that was killed may have given it a new name.
                let name = self.records.listed.get(&id).unwrap_or(&entry.name).clone();
                if self.outsider.id_behind(&name).as_ref() == Some(&id) {
                    return true;
                }
                if self.records.listed.iter().any(|(other, its_name)| *other != id && *its_name == name) {
                    self.count("open in the trash with its name taken".into());
                    self.play(vec![(Actor::Outsider, Action::Close { id: id.clone() })]);
                    return true;
                }
                if !now.is_settled || self.records.listed.contains_key(&id) {
                    // The next delete clears up after the interrupted call.
                    let delete = Action::Delete { name, seconds: 3600 };
                    self.play(vec![(Actor::Replica(0), delete)]);
                }
                false
            });
        }
    }

    /// Nothing may be left that the sidecar's own calls cannot clear.
    fn clear_everything(&mut self) {
        for id in self.promises.open_ids() {
            self.play(vec![(Actor::Outsider, Action::Close { id })]);
        }
        self.replicas.iter_mut().for_each(Replica::spare);
        wait_until("the pool and the trash to be empty", || {
            let remove =
                |name: &str| vec![(Actor::Replica(0), Action::Delete { name: name.into(), seconds: 0 })];
            NAMES.into_iter().for_each(|name| self.play(remove(name)));
            for (id, entry) in self.records.trash.clone() {
                let restore = Action::Restore { name: entry.name.clone(), id: Some(id.clone()) };
                self.play(vec![(Actor::Replica(1), restore)]);
                self.play(remove(&entry.name));
                if self.records.trash.contains_key(&id) {
                    // A purge by id that was interrupted has to be repeated.
                    self.play(vec![(Actor::Replica(1), Action::PurgeById { id })]);
                }
            }
            self.records == Records::default()
        });
        // The empty object of a lease whose holder was killed is no part of an image.
        let mut objects = self.ceph.objects(&self.pool);
        objects.retain(|object| !object.starts_with("rbd_sidecar_lease."));
        assert_eq!(objects, [""; 0]);
    }

    fn count(&mut self, what: String) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn note(&mut self, line: String) {
        self.recent.push_back(line);
        if self.recent.len() > 12 {
            self.recent.pop_front();
        }
    }
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- after {} events, the last rounds", self.tally.values().sum::<u64>());
            self.recent.iter().for_each(|line| eprintln!("{line}"));
        }
    }
}
