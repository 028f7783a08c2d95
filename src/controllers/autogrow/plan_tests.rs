//! What the users of other autoscalers have met, each as a test.
#![allow(clippy::unwrap_used)]

use super::plan::{Facts, Plan, Trends};
use crate::kubernetes::autogrow::{AutogrowSettings, GrowthStep};
use crate::kubernetes::fullness::Fullness;
use crate::kubernetes::objects::{Autogrown, Claim, Class, Preferences, Source, Volume};
use crate::telemetry::AutogrowState::{self, *};

const GIB: u64 = 1 << 30;

/// A claim of 10 GiB that is nine tenths full.
struct Case {
    claim: Claim,
    volume: Volume,
    figures: Option<Fullness>,
    trends: Trends,
    limit: u64,
    common_size: u64,
}

impl Case {
    fn new() -> Self {
        let mut case = Self {
            claim: Claim { request: 10 * GIB, ..Claim::default() },
            volume: Volume { class: "c".into(), ..Volume::default() },
            figures: Some(figures(10 * GIB, 9 * GIB, 1000)),
            trends: Trends::default(),
            limit: 1000 * GIB,
            common_size: 0,
        };
        case.finish_growth();
        case
    }

    fn finish_growth(&mut self) {
        self.claim.resize.capacity = self.claim.request;
        self.volume.capacity = self.claim.request;
    }

    fn request(&mut self, to_bytes: u64) {
        let Fullness { capacity, time, .. } = self.figures.unwrap();
        self.claim.request = to_bytes;
        self.volume.autogrown = Some(Box::new(Autogrown {
            claim_uid: self.claim.uid,
            to_bytes,
            is_requested: true,
            file_system_bytes: capacity,
            figures_time: time,
            pool: String::new(),
            steps: Vec::new(),
        }));
    }

    fn plan(&self) -> Result<u64, AutogrowState> {
        let Self { claim, volume, figures, trends, limit, common_size } = self;
        let settings = AutogrowSettings {
            limit: *limit,
            at_percent: 80,
            step: GrowthStep::Percent(20),
            is_together: false,
            allows_unchecked_pool: false,
        };
        let class = Some(&Class { allow_volume_expansion: true, ..Class::default() });
        match (Facts {
            claim,
            volume,
            class,
            settings,
            max_size: u64::MAX,
            figures: *figures,
            trends: *trends,
            common_size: *common_size,
        })
        .plan()
        {
            Plan::Grow(growth) => Ok(growth.to),
            Plan::Wait(state) | Plan::Refuse(state, _) => Err(state),
        }
    }
}

fn figures(capacity: u64, used: u64, time: i64) -> Fullness {
    Fullness { capacity, used, available: capacity - used, inodes: None, time }
}

fn after(edit: impl FnOnce(&mut Case)) -> Result<u64, AutogrowState> {
    let mut case = Case::new();
    edit(&mut case);
    case.plan()
}

#[test]
fn it_neither_compounds_nor_grows_twice_on_old_figures_and_goes_on_once_they_are_new() {
    let mut case = Case::new();
    assert_eq!(case.plan(), Ok(12 * GIB));
    case.request(12 * GIB);
    assert_eq!(case.plan(), Err(Growing));
    case.finish_growth();
    for (seen, expected) in [
        (figures(10 * GIB, 9 * GIB, 1100), Err(Growing)),
        (figures(12 * GIB, 11 * GIB, 1000), Err(Growing)),
        (figures(10 * GIB, 9 * GIB, 9000), Err(BadFigures)),
        (figures(12 * GIB, 9 * GIB, 1100), Err(Watched)),
        (figures(12 * GIB, 11 * GIB, 1100), Ok(15 * GIB)),
    ] {
        case.figures = Some(seen);
        assert_eq!(case.plan(), expected, "{seen:?}");
    }
}

#[test]
fn a_resize_by_hand_does_not_make_it_wait() {
    let by_hand = |case: &mut Case| {
        case.request(12 * GIB);
        case.claim.request = 20 * GIB;
        case.finish_growth();
        case.figures = Some(figures(20 * GIB, 19 * GIB, 2000));
    };
    assert_eq!(after(by_hand), Ok(24 * GIB));
}

#[test]
fn figures_from_before_a_resize_by_hand_grow_nothing() {
    let mut case = Case::new();
    case.trends.observe(&case.claim, &figures(10 * GIB, 9 * GIB, 1000));
    case.claim.request = 12 * GIB;
    case.finish_growth();
    for (seen, expected) in
        [(figures(10 * GIB, 9 * GIB, 1030), Err(Growing)), (figures(12 * GIB, 9 * GIB, 1060), Err(Watched))]
    {
        case.trends.observe(&case.claim, &seen);
        case.figures = Some(seen);
        assert_eq!(case.plan(), expected);
    }
}

#[test]
fn inodes_count_only_where_there_are_figures() {
    let with =
        |inodes| after(|case| case.figures = Some(Fullness { inodes, ..figures(10 * GIB, GIB, 1000) }));
    assert_eq!([None, Some((100, 50)), Some((100, 5))].map(with), [Err(Watched), Err(Watched), Ok(12 * GIB)]);
}

#[test]
fn figures_that_are_missing_or_of_another_size_grow_nothing() {
    let with = |seen| after(|case| case.figures = seen);
    assert_eq!(
        [None, Some(figures(GIB, GIB, 1000)), Some(figures(20 * GIB, 20 * GIB, 1000))].map(with),
        [Err(NoFigures), Err(BadFigures), Err(BadFigures)]
    );
}

#[test]
fn it_never_passes_the_limit_or_shrinks_to_it() {
    let half = GIB / 2;
    assert_eq!(
        [5 * GIB, 10 * GIB, 10 * GIB + half].map(|limit| after(|case| case.limit = limit)),
        [Err(AtLimit), Err(AtLimit), Ok(10 * GIB + half)]
    );
    let of_csi = |limit| {
        after(|case| {
            case.limit = limit;
            case.volume.source = Source::ManagedCsi {
                driver: String::new(),
                cluster_id: String::new(),
                secret: None,
                pool_id: None,
            }
            .into();
        })
    };
    assert_eq!([10 * GIB + half, 11 * GIB + half].map(of_csi), [Err(AtLimit), Ok(11 * GIB)]);
}

#[test]
fn a_writer_that_has_run_away_gets_no_more_than_the_limit() {
    let mut case = Case::new();
    case.limit = 50 * GIB;
    for time in (2000..).step_by(300).take(30) {
        let Ok(to) = case.plan() else { break };
        case.request(to);
        case.finish_growth();
        case.figures = Some(figures(to, to, time));
        case.trends.observe(&case.claim, &figures(to, to, time));
    }
    assert_eq!((case.claim.request, case.plan()), (50 * GIB, Err(AtLimit)));
}

#[test]
fn a_claim_that_another_has_or_sets_back_is_left_alone() {
    let other = Preferences { other_autoscaler: Some("another"), ..Preferences::default() };
    assert_eq!(after(|case| case.claim.preferences = Some(other.into())), Err(LeftAlone));
    let lower = |is_requested| {
        after(|case| {
            case.request(12 * GIB);
            case.claim.request = 10 * GIB;
            case.volume.autogrown.as_mut().unwrap().is_requested = is_requested;
        })
    };
    assert_eq!([true, false].map(lower), [Err(LeftAlone), Ok(12 * GIB)]);
}

#[test]
fn replicas_follow_the_largest_even_without_figures() {
    assert_eq!(after(|case| case.common_size = 15 * GIB), Ok(15 * GIB));
    assert_eq!(after(|case| case.common_size = 90 * GIB), Ok(20 * GIB));
    assert_eq!(after(|case| (case.common_size, case.figures) = (11 * GIB, None)), Ok(11 * GIB));
}

#[test]
fn with_cleanups_restarts_and_a_failing_source_no_figures_serve_twice() {
    let mut growths = 0;
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut case = Case::new();
        let (mut capacity, mut used) = (10 * GIB, 5 * GIB);
        let mut measured = vec![figures(capacity, used, 0)];
        let mut grown_on = 0;
        case.limit = random.u64(10..200) * GIB;
        for time in (30..7200).step_by(30) {
            used = if random.u8(..40) == 0 { used / 3 } else { (used + random.u64(..GIB / 2)).min(capacity) };
            match random.u8(..12) {
                0 | 1 => case.finish_growth(),
                2 | 3 => capacity = case.volume.capacity,
                4 => case.trends = Trends::default(),
                5..8 => measured.push(figures(capacity, used, time)),
                _ => {}
            }
            // A scrape has its own time, and may bring any of the last measurements.
            let seen = measured[measured.len() - 1 - random.usize(..measured.len().min(3))];
            case.figures = (random.u8(..8) > 0).then_some(Fullness { time, ..seen });
            case.figures.iter().for_each(|seen| case.trends.observe(&case.claim, seen));
            if let Ok(to) = case.plan() {
                let size = case.volume.capacity;
                assert!(
                    seen.capacity > grown_on && seen.capacity == size,
                    "seed {seed}: twice on the same figures"
                );
                assert!(
                    case.claim.request == size && to > size && to <= case.limit.min(2 * size),
                    "seed {seed}"
                );
                grown_on = seen.capacity;
                growths += 1;
                case.request(to);
            }
        }
    }
    assert!(growths > 500, "only {growths} growths");
}
