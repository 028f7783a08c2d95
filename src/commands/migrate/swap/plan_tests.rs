//! Runs `next_step` in a model of Kubernetes and Ceph, with kills, timeouts and outages at random.

use std::collections::HashSet;
use std::mem::discriminant;

use super::plan::{Awaited, ClaimState, Facts, FoundVolume, Goal, Holders, ImageState, Step, next_step};
use crate::commands::migrate::forms::Side;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Pod {
    None,
    Running,
    Leaving,
}

#[derive(Debug)]
struct World {
    volume: FoundVolume,
    claim: ClaimState,
    old_pod: Pod,
    is_on_a_node: bool,
    has_watchers: bool,
    /// `None` in the middle of a rename.
    name: Option<Side>,
    /// How many of its two records are there.
    journal: u8,
    is_marked: bool,
    is_ceph_up: bool,
    goal: Goal,
}

impl World {
    fn new(rng: &mut fastrand::Rng) -> Self {
        let journal = rng.choice([None, Some(Side::Old), Some(Side::New)]).unwrap();
        let has_claim = rng.u8(..4) > 0;
        let old_deletes = rng.bool();
        let is_used = has_claim && rng.bool();
        let renames = journal.is_some() && rng.bool();
        Self {
            volume: FoundVolume::Original {
                is_saved: false,
                is_retained: !old_deletes,
                is_deleting: false,
                has_own_finalizers: true,
            },
            claim: if has_claim { ClaimState::Bound { has_its_capacity: true } } else { ClaimState::None },
            old_pod: if is_used { Pod::Running } else { Pod::None },
            is_on_a_node: is_used,
            has_watchers: is_used,
            name: Some(Side::Old),
            journal: if journal == Some(Side::Old) { 2 } else { 0 },
            is_marked: false,
            is_ceph_up: true,
            goal: Goal {
                journal,
                renames,
                old_deletes,
                new_deletes: rng.bool(),
                may_evict: true,
                keeps_journal: false,
                gives_up: false,
            },
        }
    }

    fn has_name(&self, side: Side) -> bool {
        !self.goal.renames || self.name == Some(side)
    }

    fn observe(&self) -> Facts {
        let holders = Holders {
            has_pods_to_evict: self.old_pod == Pod::Running,
            has_leaving_pods: self.old_pod == Pod::Leaving,
            is_on_a_node: self.is_on_a_node,
            ..Holders::default()
        };
        let image = ImageState {
            is_gone: false,
            has_old_name: self.has_name(Side::Old),
            has_new_name: self.has_name(Side::New),
            has_watchers: self.has_watchers,
            is_marked: self.is_marked,
            has_whole_journal: self.journal == 2,
            has_any_journal: self.journal > 0,
        };
        let volume = if matches!(self.volume, FoundVolume::Vacant(_)) {
            FoundVolume::Vacant(holders)
        } else {
            self.volume
        };
        Facts { volume, claim: self.claim, image: self.is_ceph_up.then_some(image) }
    }

    /// What Kubernetes and Ceph do by themselves, one thing at a time and in any order.
    fn drift(&mut self, rng: &mut fastrand::Rng) {
        match (rng.u8(..6), &mut self.volume, self.claim) {
            (0, FoundVolume::Vacant(_), ClaimState::Bound { .. }) => self.claim = ClaimState::Lost,
            (0, FoundVolume::Created { .. }, ClaimState::Lost) => {
                self.claim = ClaimState::Bound { has_its_capacity: rng.bool() }
            }
            (1, ..) if self.old_pod == Pod::Leaving => self.old_pod = Pod::None,
            (2, ..) if self.old_pod == Pod::None => self.is_on_a_node = false,
            // A watch can lapse before the node has let go.
            (3, ..) if self.old_pod != Pod::Running => self.has_watchers = false,
            (4, FoundVolume::Created { pods_are_back, .. }, _) => *pods_are_back = true,
            _ => {}
        }
    }

    /// `is_cut_short` leaves a step of several writes half done.
    fn take(&mut self, step: Step, is_cut_short: bool) {
        match (step, &mut self.volume) {
            (Step::Save, FoundVolume::Original { is_saved, .. }) => *is_saved = true,
            (Step::Retain, FoundVolume::Original { is_saved: true, is_retained, .. }) => *is_retained = true,
            (Step::Delete, FoundVolume::Original { is_saved: true, is_retained: true, is_deleting, .. }) => {
                *is_deleting = true
            }
            (Step::RemoveFinalizers, FoundVolume::Original { is_deleting: true, .. }) => {
                self.volume = FoundVolume::Vacant(Holders::default())
            }
            (Step::Evict, FoundVolume::Vacant(_)) if self.claim == ClaimState::Lost => {
                self.old_pod = Pod::Leaving
            }
            (Step::Rename(side), FoundVolume::Vacant(_)) => self.name = (!is_cut_short).then_some(side),
            (Step::WriteJournal, FoundVolume::Original { is_saved: true, .. }) => {
                self.journal = if is_cut_short { 1 } else { 2 }
            }
            (Step::Mark, FoundVolume::Original { is_saved: true, .. }) => self.is_marked = true,
            (
                Step::Unmark,
                FoundVolume::Original { is_deleting: false, .. } | FoundVolume::Created { .. },
            ) => self.is_marked = false,
            (Step::RemoveJournal, _) => self.journal = is_cut_short.into(),
            (Step::Create(side), FoundVolume::Vacant(_)) => {
                let is_free = self.old_pod == Pod::None && !self.is_on_a_node && !self.has_watchers;
                assert!(side == Side::Old || is_free, "it could be mounted twice: {self:?}");
                self.volume = FoundVolume::Created { side, is_retained: true, pods_are_back: false };
            }
            (Step::RestoreCapacity, _) => self.claim = ClaimState::Bound { has_its_capacity: true },
            (
                Step::RestorePolicy(_),
                FoundVolume::Created { is_retained, .. } | FoundVolume::Original { is_retained, .. },
            ) if matches!(self.claim, ClaimState::Bound { .. } | ClaimState::None) => {
                *is_retained = false;
            }
            (Step::NudgeClaim | Step::Wait(_), _) => {}
            _ => panic!("{step:?} is not safe in {self:?}"),
        }
    }

    fn side(&self) -> Option<Side> {
        match self.volume {
            FoundVolume::Original { .. } => Some(Side::Old),
            FoundVolume::Created { side, .. } => Some(side),
            FoundVolume::Vacant(_) | FoundVolume::Foreign => None,
        }
    }
}

#[test]
fn every_move_ends_on_one_side_and_is_safe_on_the_way() {
    let mut rng = fastrand::Rng::with_seed(12);
    let mut steps = HashSet::new();
    let mut ends = [0, 0];
    for _ in 0..20_000 {
        let mut world = World::new(&mut rng);
        let mut has_given_up = false;
        let end = (0..400).find_map(|round| {
            let is_stormy = round < 40;
            world.drift(&mut rng);
            world.is_ceph_up = !is_stormy || rng.u8(..8) > 0;
            // A timeout or Ctrl-C gives up, and the run after a kill starts afresh.
            world.goal.gives_up ^= is_stormy && rng.u8(..25) == 0;
            has_given_up |= world.goal.gives_up;
            let step = next_step(&world.observe(), &world.goal);
            steps.insert(discriminant(&step));
            if let Step::Finish(side) = step {
                return Some(side);
            }
            world.take(step, is_stormy && rng.u8(..4) == 0);
            assert!(world.is_marked || world.side().is_some(), "an image with no PV has no mark: {world:?}");
            if let Some(side) = world.side() {
                let has_journal = world.goal.journal != Some(side) || world.journal == 2;
                assert!(world.has_name(side) && has_journal, "a PV leads nowhere after {step:?}: {world:?}");
            }
            None
        });

        let side = end.unwrap_or_else(|| panic!("it never ends: {world:?}"));
        let (FoundVolume::Original { is_retained, is_deleting: false, .. }
        | FoundVolume::Created { is_retained, .. }) = world.volume
        else {
            panic!("it ended with no PV: {world:?}")
        };
        let deletes = if side == Side::Old { world.goal.old_deletes } else { world.goal.new_deletes };
        assert_eq!((world.side(), is_retained), (Some(side), !deletes), "{world:?}");
        assert_eq!(world.journal, if world.goal.journal == Some(side) { 2 } else { 0 }, "{world:?}");
        assert!(
            matches!(world.claim, ClaimState::None | ClaimState::Bound { has_its_capacity: true }),
            "{world:?}"
        );
        assert!(!world.is_marked, "{world:?}");
        assert!(side == Side::New || has_given_up, "{world:?}");
        ends[usize::from(side == Side::New)] += 1;
    }
    assert!(ends.iter().all(|&count| count > 2000), "{ends:?}");
    assert_eq!(steps.len(), 16, "not every step of the model came up");
}

#[test]
fn what_the_model_leaves_out_has_its_step_too() {
    let image =
        ImageState { has_old_name: true, has_new_name: true, is_marked: true, ..ImageState::default() };
    let goal = Goal { new_deletes: true, ..Goal::default() };
    let created = FoundVolume::Created { side: Side::New, is_retained: true, pods_are_back: true };
    let vacant = |change: fn(&mut Holders)| {
        let mut holders = Holders::default();
        change(&mut holders);
        FoundVolume::Vacant(holders)
    };
    for (volume, claim, expected) in [
        (FoundVolume::Foreign, ClaimState::Lost, Step::Stop),
        (vacant(|holders| holders.has_other_pods = true), ClaimState::Lost, Step::GiveUp),
        (vacant(|holders| holders.has_unready_node = true), ClaimState::Lost, Step::Wait(Awaited::Node)),
        (
            vacant(|holders| holders.has_pods_to_evict = true),
            ClaimState::Lost,
            Step::Wait(Awaited::OtherVolumes),
        ),
        (vacant(|holders| holders.has_ended_attachments = true), ClaimState::Lost, Step::Detach),
        (created, ClaimState::Settling, Step::Wait(Awaited::Binder)),
        (created, ClaimState::Gone, Step::Unmark),
    ] {
        assert_eq!(next_step(&Facts { volume, claim, image: Some(image) }, &goal), expected);
    }
    let gone = ImageState { is_gone: true, ..ImageState::default() };
    for (claim, image, expected) in [
        (ClaimState::Gone, None, Step::Wait(Awaited::Ceph)),
        (ClaimState::Gone, Some(ImageState { is_marked: true, ..gone }), Step::Unmark),
        (ClaimState::Gone, Some(gone), Step::Forget),
        (ClaimState::Lost, Some(gone), Step::Create(Side::Old)),
    ] {
        let facts = Facts { volume: vacant(|_| {}), claim, image };
        assert_eq!(next_step(&facts, &Goal { gives_up: true, ..goal }), expected);
    }
}
