//! Runs `next_step` in a model of Kubernetes and Ceph, with kills, timeouts and outages at random.

use std::collections::HashSet;
use std::mem::discriminant;

use super::plan::{Awaited, ClaimState, Course, ImageState, Observed, Side, Slot, Step, Users, next_step};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Pod {
    None,
    Running,
    Leaving,
}

#[derive(Debug)]
struct World {
    slot: Slot,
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
    course: Course,
}

impl World {
    fn new(rng: &mut fastrand::Rng) -> Self {
        let journal = rng.choice([None, Some(Side::Old), Some(Side::New)]).unwrap();
        let (has_claim, old_deletes) = (rng.u8(..4) > 0, rng.bool());
        let is_used = has_claim && rng.bool();
        let renames = journal.is_some() && rng.bool();
        Self {
            slot: Slot::Original {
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
            course: Course {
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
        !self.course.renames || self.name == Some(side)
    }

    fn observe(&self) -> Observed {
        let users = Users {
            has_pods_to_evict: self.old_pod == Pod::Running,
            has_leaving_pods: self.old_pod == Pod::Leaving,
            is_on_a_node: self.is_on_a_node,
            ..Users::default()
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
        let slot = if matches!(self.slot, Slot::Vacant(_)) { Slot::Vacant(users) } else { self.slot };
        Observed { slot, claim: self.claim, image: self.is_ceph_up.then_some(image) }
    }

    /// What Kubernetes and Ceph do by themselves, one thing at a time and in any order.
    fn drift(&mut self, rng: &mut fastrand::Rng) {
        match (rng.u8(..6), &mut self.slot, self.claim) {
            (0, Slot::Vacant(_), ClaimState::Bound { .. }) => self.claim = ClaimState::Lost,
            (0, Slot::Created { .. }, ClaimState::Lost) => {
                self.claim = ClaimState::Bound { has_its_capacity: rng.bool() }
            }
            (1, ..) if self.old_pod == Pod::Leaving => self.old_pod = Pod::None,
            (2, ..) if self.old_pod == Pod::None => self.is_on_a_node = false,
            // A watch can lapse before the node has let go.
            (3, ..) if self.old_pod != Pod::Running => self.has_watchers = false,
            (4, Slot::Created { pods_are_back, .. }, _) => *pods_are_back = true,
            _ => {}
        }
    }

    /// `is_cut_short` leaves a step of several writes half done.
    fn take(&mut self, step: Step, is_cut_short: bool) {
        match (step, &mut self.slot) {
            (Step::Save, Slot::Original { is_saved, .. }) => *is_saved = true,
            (Step::Retain, Slot::Original { is_saved: true, is_retained, .. }) => *is_retained = true,
            (Step::Delete, Slot::Original { is_saved: true, is_retained: true, is_deleting, .. }) => {
                *is_deleting = true
            }
            (Step::RemoveFinalizers, Slot::Original { is_deleting: true, .. }) => {
                self.slot = Slot::Vacant(Users::default())
            }
            (Step::Evict, Slot::Vacant(_)) if self.claim == ClaimState::Lost => self.old_pod = Pod::Leaving,
            (Step::Rename(side), Slot::Vacant(_)) => self.name = (!is_cut_short).then_some(side),
            (Step::WriteJournal, Slot::Original { is_saved: true, .. }) => {
                self.journal = if is_cut_short { 1 } else { 2 }
            }
            (Step::Mark, Slot::Original { is_saved: true, .. }) => self.is_marked = true,
            (Step::Unmark, Slot::Original { is_deleting: false, .. } | Slot::Created { .. }) => {
                self.is_marked = false
            }
            (Step::RemoveJournal, _) => self.journal = is_cut_short.into(),
            (Step::Create(side), Slot::Vacant(_)) => {
                let is_free = self.old_pod == Pod::None && !self.is_on_a_node && !self.has_watchers;
                assert!(side == Side::Old || is_free, "it could be mounted twice: {self:?}");
                self.slot = Slot::Created { side, is_retained: true, pods_are_back: false };
            }
            (Step::RestoreCapacity, _) => self.claim = ClaimState::Bound { has_its_capacity: true },
            (
                Step::RestorePolicy(_),
                Slot::Created { is_retained, .. } | Slot::Original { is_retained, .. },
            ) if matches!(self.claim, ClaimState::Bound { .. } | ClaimState::None) => {
                *is_retained = false;
            }
            (Step::NudgeClaim | Step::Wait(_), _) => {}
            _ => panic!("{step:?} is not safe in {self:?}"),
        }
    }

    fn side(&self) -> Option<Side> {
        match self.slot {
            Slot::Original { .. } => Some(Side::Old),
            Slot::Created { side, .. } => Some(side),
            Slot::Vacant(_) | Slot::Foreign => None,
        }
    }
}

#[test]
fn every_move_ends_on_one_side_and_is_safe_on_the_way() {
    let (mut rng, mut steps, mut ends) = (fastrand::Rng::with_seed(12), HashSet::new(), [0, 0]);
    for _ in 0..20_000 {
        let (mut world, mut has_given_up) = (World::new(&mut rng), false);
        let end = (0..400).find_map(|round| {
            let is_stormy = round < 40;
            world.drift(&mut rng);
            world.is_ceph_up = !is_stormy || rng.u8(..8) > 0;
            // A timeout or Ctrl-C gives up, and the run after a kill starts afresh.
            world.course.gives_up ^= is_stormy && rng.u8(..25) == 0;
            has_given_up |= world.course.gives_up;
            let step = next_step(&world.observe(), &world.course);
            steps.insert(discriminant(&step));
            if let Step::Finish(side) = step {
                return Some(side);
            }
            world.take(step, is_stormy && rng.u8(..4) == 0);
            assert!(world.is_marked || world.side().is_some(), "an image with no PV has no mark: {world:?}");
            if let Some(side) = world.side() {
                let has_journal = world.course.journal != Some(side) || world.journal == 2;
                assert!(world.has_name(side) && has_journal, "a PV leads nowhere after {step:?}: {world:?}");
            }
            None
        });

        let side = end.unwrap_or_else(|| panic!("it never ends: {world:?}"));
        let (Slot::Original { is_retained, is_deleting: false, .. } | Slot::Created { is_retained, .. }) =
            world.slot
        else {
            panic!("it ended with no PV: {world:?}")
        };
        let deletes = if side == Side::Old { world.course.old_deletes } else { world.course.new_deletes };
        assert_eq!((world.side(), is_retained), (Some(side), !deletes), "{world:?}");
        assert_eq!(world.journal, if world.course.journal == Some(side) { 2 } else { 0 }, "{world:?}");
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
    let course = Course { new_deletes: true, ..Course::default() };
    let created = Slot::Created { side: Side::New, is_retained: true, pods_are_back: true };
    let vacant = |change: fn(&mut Users)| {
        let mut users = Users::default();
        change(&mut users);
        Slot::Vacant(users)
    };
    for (slot, claim, expected) in [
        (Slot::Foreign, ClaimState::Lost, Step::Stop),
        (vacant(|users| users.has_other_pods = true), ClaimState::Lost, Step::GiveUp),
        (vacant(|users| users.has_unready_node = true), ClaimState::Lost, Step::Wait(Awaited::Node)),
        (vacant(|users| users.has_pods_to_evict = true), ClaimState::Lost, Step::Wait(Awaited::OtherVolumes)),
        (vacant(|users| users.has_ended_attachments = true), ClaimState::Lost, Step::Detach),
        (created, ClaimState::Settling, Step::Wait(Awaited::Binder)),
        (created, ClaimState::Gone, Step::Unmark),
    ] {
        assert_eq!(next_step(&Observed { slot, claim, image: Some(image) }, &course), expected);
    }
    let gone = ImageState { is_gone: true, ..ImageState::default() };
    for (claim, image, expected) in [
        (ClaimState::Gone, None, Step::Wait(Awaited::Ceph)),
        (ClaimState::Gone, Some(ImageState { is_marked: true, ..gone }), Step::Unmark),
        (ClaimState::Gone, Some(gone), Step::Forget),
        (ClaimState::Lost, Some(gone), Step::Create(Side::Old)),
    ] {
        let observed = Observed { slot: vacant(|_| {}), claim, image };
        assert_eq!(next_step(&observed, &Course { gives_up: true, ..course }), expected);
    }
}
