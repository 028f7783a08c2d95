use std::collections::HashSet;
use std::mem::discriminant;
use std::time::Duration;

use uuid::Uuid;

use super::{ExpansionFacts, ExpansionPlan, ExpansionRefusal, MANAGER_TIME};
use crate::kubernetes::objects::ResizeCondition::*;
use crate::kubernetes::objects::ResizeStatus::*;
use crate::kubernetes::objects::{Claim, Class, ResizeState, Source, Volume};
use crate::model::Size;

const UID: Uuid = Uuid::max();
const GIB: u64 = 1 << 30;

#[derive(Debug, Clone)]
struct World {
    claim: Claim,
    volume: Volume,
    class: Option<Class>,
    minor_version: u32,
    verified: Option<Duration>,
}

impl World {
    /// A 1 GiB in-tree volume on 1.30, whose claim asks for 2.
    fn new() -> Self {
        let resize = ResizeState { capacity: GIB, ..Default::default() };
        let source = Source::InTree { monitors: "m".into(), user: "u".into(), secret: None };
        Self {
            claim: Claim { uid: UID, is_bound: true, request: 2 * GIB, resize, ..Default::default() },
            volume: Volume {
                claim_uid: Some(UID),
                class: "c".into(),
                capacity: GIB,
                source: source.into(),
                ..Default::default()
            },
            class: Some(Class { name: "c".into(), allow_volume_expansion: true, ..Default::default() }),
            minor_version: 30,
            verified: None,
        }
    }

    fn make_csi(&mut self, minor_version: u32) {
        self.volume.source =
            Source::StaticCsi { driver: "d".into(), cluster_id: "c".into(), secret: None, encrypted: false }
                .into();
        self.minor_version = minor_version;
    }

    /// The PV says what was asked for, and the claim waits for the node.
    fn hand_to_node(&mut self) -> &mut Self {
        self.volume.capacity = 2 * GIB;
        self.claim.resize.conditions = vec![FileSystemResizePending];
        self
    }

    /// We grew the image and the PV this many seconds ago.
    fn grow(&mut self, capacity: u64, seconds: u64) -> &mut Self {
        self.volume.capacity = capacity;
        self.verified = Some(Duration::from_secs(seconds));
        self
    }

    fn facts(&self) -> ExpansionFacts<'_> {
        let Self { claim, volume, class, minor_version, verified } = self;
        ExpansionFacts {
            claim,
            volume,
            class: class.as_ref(),
            minor_version: *minor_version,
            max_size: gib(10),
            verified: *verified,
        }
    }
}

fn gib(count: u64) -> Size {
    Size::at_least(count * GIB).unwrap()
}

#[test]
fn each_state_has_its_plan() {
    type Change = fn(&mut World);
    let too_large = ExpansionRefusal::TooLarge { request: u64::MAX, limit: gib(10), can_lower: false };
    let cases: [(&str, Change, ExpansionPlan); 25] = [
        ("edited", |_| {}, ExpansionPlan::Grow(gib(2))),
        ("not a whole MiB", |w| w.claim.request -= 1, ExpansionPlan::Grow(gib(2))),
        ("PV edited by hand", |w| w.volume.capacity = 5 * GIB, ExpansionPlan::Grow(gib(2))),
        (
            "edited again",
            |w| w.claim.resize.conditions = vec![FileSystemResizePending],
            ExpansionPlan::Grow(gib(2)),
        ),
        ("grown", |w| _ = w.grow(2 * GIB, 0).hand_to_node(), ExpansionPlan::AwaitNode),
        ("said to be grown", |w| _ = w.hand_to_node(), ExpansionPlan::Verify(gib(2))),
        (
            "said to be grown, but not ours to grow",
            |w| w.hand_to_node().class = None,
            ExpansionPlan::AwaitNode,
        ),
        ("grown, status not written", |w| _ = w.grow(2 * GIB, 0), ExpansionPlan::Finish),
        (
            "1.20, just grown",
            |w| w.grow(2 * GIB, 1).minor_version = 20,
            ExpansionPlan::AwaitManager(Duration::from_secs(4)),
        ),
        ("1.20, manager absent", |w| w.grow(2 * GIB, 5).minor_version = 20, ExpansionPlan::Finish),
        ("1.20, edited again", |w| w.grow(GIB + 1, 1).minor_version = 20, ExpansionPlan::Grow(gib(2))),
        (
            "block, understated",
            |w| (w.grow(3 * GIB, 0).claim.request, w.volume.is_block) = (GIB, true),
            ExpansionPlan::Finish,
        ),
        (
            "block, PV edited by hand",
            |w| (w.claim.request, w.volume.capacity, w.volume.is_block) = (GIB, 3 * GIB, true),
            ExpansionPlan::Nothing,
        ),
        ("file system, understated", |w| w.grow(3 * GIB, 0).claim.request = GIB, ExpansionPlan::Nothing),
        ("settled", |w| w.claim.request = GIB, ExpansionPlan::Nothing),
        (
            "annotation left",
            |w| (w.claim.request, w.volume.has_pre_resize_capacity) = (GIB, true),
            ExpansionPlan::Tidy,
        ),
        (
            "node not done",
            |w| (w.claim.request, w.volume.capacity, w.volume.has_pre_resize_capacity) = (GIB, 2 * GIB, true),
            ExpansionPlan::Nothing,
        ),
        ("not bound", |w| w.claim.is_bound = false, ExpansionPlan::Nothing),
        (
            "migrated",
            |w| w.volume.source = Source::Migrated { cluster_id: "c".into(), secret: None }.into(),
            ExpansionPlan::Nothing,
        ),
        ("1.31", |w| w.minor_version = 31, ExpansionPlan::Unmountable),
        (
            "other claim",
            |w| w.volume.claim_uid = Some(Uuid::nil()),
            ExpansionPlan::Refuse(ExpansionRefusal::ForeignVolume),
        ),
        ("no class", |w| w.volume.class = "".into(), ExpansionPlan::Refuse(ExpansionRefusal::NoClass)),
        ("class gone", |w| w.class = None, ExpansionPlan::Refuse(ExpansionRefusal::ClassMissing("c".into()))),
        (
            "class forbids",
            |w| w.class.as_mut().unwrap().allow_volume_expansion = false,
            ExpansionPlan::Refuse(ExpansionRefusal::ClassForbids("c".into())),
        ),
        ("overflow", |w| w.claim.request = u64::MAX, ExpansionPlan::Refuse(too_large)),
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
    let mut plans = HashSet::new();
    for _ in 0..50_000 {
        let mut world = World::new();
        if rng.bool() {
            world.make_csi(rng.choice([30, 31, 32, 34]).unwrap());
        } else if rng.bool() {
            world.minor_version = 20;
        }
        let has_gate = if rng.u8(..8) == 0 { world.minor_version < 32 } else { world.minor_version >= 32 };
        let store = |resize: ResizeState| {
            if has_gate { resize } else { ResizeState { status: None, allocated: None, ..resize } }
        };
        let statuses = [
            ControllerResizeInProgress,
            ControllerResizeInfeasible,
            NodeResizePending,
            NodeResizeInProgress,
            NodeResizeInfeasible,
        ];
        world.claim.request = rng.u64(1..12 * GIB);
        world.claim.resize = store(ResizeState {
            capacity: rng.u64(1..5) * GIB,
            conditions: [Resizing, FileSystemResizePending, ControllerResizeError]
                .into_iter()
                .filter(|_| rng.bool())
                .collect(),
            status: rng.choice(statuses).filter(|_| rng.bool()),
            allocated: rng.bool().then(|| rng.u64(1..12) * GIB),
        });
        world.volume.capacity = rng.u64(1..8) * GIB;
        world.volume.is_block = rng.bool();
        let image = rng.u64(1..8) * GIB;
        world.verified =
            (image >= world.volume.capacity && rng.bool()).then(|| Duration::from_secs(rng.u64(..10)));
        let before = world.clone();
        let finish = |world: &mut World| {
            world.claim.resize = store(world.facts().grown());
            let (capacity, plan) = if world.volume.is_block {
                (world.volume.capacity, ExpansionPlan::Nothing)
            } else {
                (before.claim.resize.capacity, ExpansionPlan::AwaitNode)
            };
            assert_eq!((world.claim.resize.capacity, world.facts().plan()), (capacity, plan), "{before:?}");
        };

        let plan = world.facts().plan();
        plans.insert(discriminant(&plan));
        match plan {
            ExpansionPlan::Verify(_) if image >= world.volume.capacity => {
                world.verified = Some(Duration::ZERO);
                assert_eq!(world.facts().plan(), ExpansionPlan::AwaitNode, "{before:?}");
            }
            ExpansionPlan::Grow(size) | ExpansionPlan::Verify(size) => {
                assert!(size.bytes() >= world.claim.request && size <= gib(10), "{before:?}");
                // A kill loses what was verified.
                world.verified = None;
                let goes_on = |world: &World| {
                    [ExpansionPlan::Grow(size), ExpansionPlan::Verify(size)].contains(&world.facts().plan())
                };
                world.claim.resize = store(world.facts().growing());
                assert!(goes_on(&world), "killed after marking {before:?}");
                world.volume.capacity = image.max(size.bytes());
                assert!(goes_on(&world), "killed after growing {before:?}");
                world.verified = Some(Duration::ZERO);
                finish(&mut world);
            }
            ExpansionPlan::AwaitManager(left) => {
                assert!(left <= MANAGER_TIME, "{before:?}");
                world.verified = world.verified.map(|waited| waited + left);
                assert_eq!(world.facts().plan(), ExpansionPlan::Finish, "{before:?}");
            }
            ExpansionPlan::Finish => {
                assert!(image >= world.volume.capacity && image >= world.claim.request, "{before:?}");
                finish(&mut world);
            }
            ExpansionPlan::Tidy => {
                world.claim.resize = store(world.facts().settled());
                assert_eq!(world.facts().plan(), ExpansionPlan::Nothing, "{before:?}");
            }
            ExpansionPlan::Refuse(_) => {
                world.claim.resize = store(world.facts().infeasible().unwrap_or(before.claim.resize.clone()));
                assert_eq!(world.facts().infeasible(), None, "{before:?}");
            }
            ExpansionPlan::AwaitNode | ExpansionPlan::Nothing | ExpansionPlan::Unmountable => {}
        }
    }
    assert_eq!(plans.len(), 8, "not every plan but Unmountable came up");
}
