use super::plan::{Facts, Plan, Refusal};
use crate::kubernetes::records::Condition::*;
use crate::kubernetes::records::ResizeStatus::*;
use crate::kubernetes::records::{Claim, Class, Progress, Source, Volume};
use crate::model::Size;

const GIB: u64 = 1 << 30;

#[derive(Debug, Clone)]
struct World {
    claim: Claim,
    volume: Volume,
    class: Option<Class>,
    minor_version: u32,
}

impl World {
    /// A 1 GiB in-tree volume on 1.30, whose claim asks for 2.
    fn new() -> Self {
        let progress = Progress { capacity: GIB, ..Default::default() };
        let source = Source::InTree { monitors: "m".into(), user: "u".into(), secret: None };
        Self {
            claim: Claim {
                uid: "u".into(),
                is_bound: true,
                request: 2 * GIB,
                progress,
                ..Default::default()
            },
            volume: Volume {
                claim_uid: "u".into(),
                class: "c".into(),
                capacity: GIB,
                source,
                ..Default::default()
            },
            class: Some(Class { name: "c".into(), allows_expansion: true, ..Default::default() }),
            minor_version: 30,
        }
    }

    fn make_csi(&mut self, minor_version: u32) {
        self.volume.source = Source::StaticCsi { cluster_id: "c".into(), secret: None, encrypted: false };
        self.minor_version = minor_version;
    }

    fn facts(&self) -> Facts<'_> {
        let Self { claim, volume, class, minor_version } = self;
        Facts { claim, volume, class: class.as_ref(), minor_version: *minor_version, max_size: gib(10) }
    }
}

fn gib(count: u64) -> Size {
    Size::at_least(count * GIB).unwrap()
}

#[test]
fn each_state_has_its_plan() {
    type Change = fn(&mut World);
    let too_large = Refusal::TooLarge { request: u64::MAX, limit: gib(10), can_lower: false };
    let cases: [(&str, Change, Plan); 16] = [
        ("edited", |_| {}, Plan::Grow(gib(2))),
        ("not a whole MiB", |w| w.claim.request -= 1, Plan::Grow(gib(2))),
        ("PV edited by hand", |w| w.volume.capacity = 5 * GIB, Plan::Grow(gib(2))),
        ("edited again", |w| w.claim.progress.conditions = vec![FileSystemResizePending], Plan::Grow(gib(2))),
        (
            "grown",
            |w| (w.volume.capacity, w.claim.progress.conditions) = (2 * GIB, vec![FileSystemResizePending]),
            Plan::AwaitNode,
        ),
        ("settled", |w| w.claim.request = GIB, Plan::Nothing),
        (
            "annotation left",
            |w| (w.claim.request, w.volume.has_pre_resize_capacity) = (GIB, true),
            Plan::Tidy,
        ),
        (
            "node not done",
            |w| (w.claim.request, w.volume.capacity, w.volume.has_pre_resize_capacity) = (GIB, 2 * GIB, true),
            Plan::Nothing,
        ),
        ("not bound", |w| w.claim.is_bound = false, Plan::Nothing),
        ("migrated", |w| w.volume.source = Source::Migrated, Plan::Nothing),
        ("1.31", |w| w.minor_version = 31, Plan::Unmountable),
        ("other claim", |w| w.volume.claim_uid = "x".into(), Plan::Refuse(Refusal::ForeignVolume)),
        ("no class", |w| w.volume.class.clear(), Plan::Refuse(Refusal::NoClass)),
        ("class gone", |w| w.class = None, Plan::Refuse(Refusal::ClassMissing("c".into()))),
        (
            "class forbids",
            |w| w.class.as_mut().unwrap().allows_expansion = false,
            Plan::Refuse(Refusal::ClassForbids("c".into())),
        ),
        ("overflow", |w| w.claim.request = u64::MAX, Plan::Refuse(too_large)),
    ];
    for (name, change, expected) in cases {
        let mut world = World::new();
        change(&mut world);
        assert_eq!(world.facts().plan(), expected, "{name}");
    }
}

/// From any state that anyone may have left, one pass ends the work, and says nothing untrue.
#[test]
fn every_state_converges_in_one_pass() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut grows = 0;
    for _ in 0..50_000 {
        let mut world = World::new();
        if rng.bool() {
            world.make_csi(rng.choice([30, 31, 32, 34]).unwrap());
        }
        let has_gate = if rng.u8(..8) == 0 { world.minor_version < 32 } else { world.minor_version >= 32 };
        let store = |progress: Progress| {
            if has_gate { progress } else { Progress { status: None, allocated: None, ..progress } }
        };
        let statuses = [
            ControllerResizeInProgress,
            ControllerResizeInfeasible,
            NodeResizePending,
            NodeResizeInProgress,
            NodeResizeInfeasible,
        ];
        world.claim.request = rng.u64(1..12 * GIB);
        world.claim.progress = store(Progress {
            capacity: rng.u64(1..5) * GIB,
            conditions: [Resizing, FileSystemResizePending, ControllerResizeError]
                .into_iter()
                .filter(|_| rng.bool())
                .collect(),
            status: rng.choice(statuses).filter(|_| rng.bool()),
            allocated: rng.bool().then(|| rng.u64(1..12) * GIB),
        });
        (world.volume.capacity, world.volume.is_block) = (rng.u64(1..8) * GIB, rng.bool());
        let (before, image) = (world.clone(), rng.u64(1..8) * GIB);

        match world.facts().plan() {
            Plan::Grow(size) => {
                grows += 1;
                assert!(size.bytes() >= world.claim.request && size <= gib(10), "{before:?}");
                world.claim.progress = store(world.facts().growing());
                assert_eq!(world.facts().plan(), Plan::Grow(size), "killed after marking {before:?}");
                world.volume.capacity = image.max(size.bytes());
                assert_eq!(world.facts().plan(), Plan::Grow(size), "killed after growing {before:?}");
                world.claim.progress = store(world.facts().grown());
                let (capacity, plan) = if world.volume.is_block {
                    (world.volume.capacity, Plan::Nothing)
                } else {
                    (before.claim.progress.capacity, Plan::AwaitNode)
                };
                assert_eq!(
                    (world.claim.progress.capacity, world.facts().plan()),
                    (capacity, plan),
                    "{before:?}"
                );
            }
            Plan::Tidy => {
                world.claim.progress = store(world.facts().settled());
                assert_eq!(world.facts().plan(), Plan::Nothing, "{before:?}");
            }
            Plan::Refuse(_) => {
                world.claim.progress =
                    store(world.facts().infeasible().unwrap_or(before.claim.progress.clone()));
                assert_eq!(world.facts().infeasible(), None, "{before:?}");
            }
            Plan::AwaitNode | Plan::Nothing | Plan::Unmountable => {}
        }
    }
    assert!(grows > 10_000);
}
