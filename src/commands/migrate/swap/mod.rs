//! Replaces one volume's PV: `observe`, the pure `plan` and `apply`. A failure turns the move back if it still can.

mod apply;
mod group;
mod observe;
mod plan;
#[cfg(test)]
mod plan_tests;

use std::rc::Rc;

use tokio::time::Instant;

use self::group::Group;
use self::observe::Observation;
pub use self::observe::{classify, image_state};
pub use self::plan::FoundVolume;
use self::plan::{Awaited, Goal, ImageState, Step, next_step};
use super::forms::{Side, side_of};
use super::last_seen::LastSeen;
use super::migration::Migration;
use super::obstacle::{Obstacle, ObstacleReason as Reason};
use super::report::{State, VolumeEntry};
use crate::kubernetes::api::ApiError;
use crate::kubernetes::locate::{Route, VolumeError};
use crate::kubernetes::objects::{Driver, ReclaimPolicy};
use crate::kubernetes::records::{RecordHandle, SavedMove};
use crate::kubernetes::steps::{Flow, Halt, Steps};
use crate::model;

pub struct Swap<'a> {
    migration: &'a Migration<'a>,
    group: Rc<Group>,
    pub entry: VolumeEntry,
    pub record: SavedMove,
    saved: RecordHandle<'a, SavedMove>,
    /// Whether the saved record is as `record`.
    is_saved: bool,
    last_seen: LastSeen,
    /// Known once Ceph has been asked.
    route: Option<Route>,
    /// Kept between observations, except while the image's watchers matter.
    image: Option<ImageState>,
    /// Why there is no `image`.
    ceph_failure: Option<String>,
    /// What the last step waited for, and since when.
    awaited: Option<(Awaited, Instant)>,
    /// False while the volume is known to have a PV that stays.
    may_lack_volume: bool,
    /// Whether this run has set Retain. Any other may be a person's, whose write would have left no trace.
    has_retained: bool,
    /// Whether the PV has the annotation which says that its Retain is a move's.
    is_annotated: bool,
    /// The run wants the volume with the other driver, or through the gates anew, and only has to end this move first.
    is_superseded: bool,
    gives_up: bool,
    /// Whether the new PV has been seen, after which there is no way back.
    is_committed: bool,
}

pub enum SwapError {
    /// The same step, decided again, may well succeed.
    Passing(String),
    Lasting(Obstacle),
}

impl<'a> Swap<'a> {
    /// For a volume that has just passed the gates.
    pub fn new(
        migration: &'a Migration<'a>,
        record: SavedMove,
        entry: VolumeEntry,
        last_seen: LastSeen,
    ) -> Self {
        Self {
            migration,
            group: Rc::default(),
            entry,
            saved: migration.context.records().handle(&record.volume),
            record,
            is_saved: false,
            last_seen,
            route: None,
            image: None,
            ceph_failure: None,
            awaited: None,
            may_lack_volume: false,
            has_retained: false,
            is_annotated: false,
            is_superseded: false,
            gives_up: false,
            is_committed: false,
        }
    }

    /// For a move that an earlier run has begun.
    pub fn resumed(migration: &'a Migration<'a>, record: SavedMove, is_superseded: bool) -> Self {
        let entry = VolumeEntry::of(&record, State::Unfinished);
        let new = Self::new(migration, record, entry, LastSeen::default());
        Self { is_saved: true, may_lack_volume: true, is_superseded, gives_up: is_superseded, ..new }
    }

    pub fn has_evicted(&self) -> bool {
        self.group.has_evicted()
    }

    pub fn keep_retained(&mut self, why: &str) {
        let SavedMove { in_tree, csi, static_form, .. } = &mut self.record;
        for form in [in_tree, csi].into_iter().chain(static_form) {
            form.reclaim_policy = ReclaimPolicy::Retain;
        }
        self.entry.verdict.notes.push(format!("it keeps Retain, since {why}"));
        self.entry.describe(&self.record);
        self.is_saved = false;
    }

    /// From now on the steps lead back to the old PV.
    pub fn give_up(&mut self, obstacle: Obstacle) {
        self.entry.verdict.obstacles.push(obstacle);
        self.gives_up = true;
        self.last_seen = LastSeen::default();
    }

    /// Moves the volume, or else puts it back, or else leaves it for the next run.
    async fn run(&mut self) {
        let patience = &self.migration.patience;
        loop {
            self.report_to_group();
            let Err(halt) = patience.run(self).await else { break };
            let may_turn_back = !self.gives_up && !self.is_committed;
            self.give_up(self.explain(halt));
            if !may_turn_back {
                self.entry.verdict.state = State::Unfinished;
                break;
            }
        }
        self.report_to_group();
        self.group.set_blocks_eviction(&self.record.volume, false);
        if self.entry.verdict.state == State::Unfinished {
            self.hand_over().await;
        } else {
            self.migration.open_moves.lock().remove(&self.record.volume);
        }
    }

    fn report_to_group(&self) {
        if !self.is_committed && !self.entry.verdict.obstacles.is_empty() {
            self.group.note_failure(&self.record.volume);
        }
    }

    fn explain(&self, halt: Halt<Step, SwapError>) -> Obstacle {
        let (step, cause) = match halt {
            Halt::Failed(SwapError::Lasting(obstacle)) => return obstacle,
            Halt::Failed(SwapError::Passing(cause)) => return Reason::Failed.because(cause),
            Halt::Interrupted if self.is_committed => {
                return Reason::Stopped
                    .because("the PV is replaced, but the run was interrupted before its pods were Ready");
            }
            Halt::Interrupted => return Reason::Stopped.because("the run was interrupted"),
            Halt::TimedOut { step, cause: Some(SwapError::Passing(cause)) } => (step, Some(cause)),
            Halt::TimedOut { step, .. } => (step, self.ceph_failure.clone()),
        };
        let waited = humantime::format_duration(self.migration.patience.timeout);
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        match step {
            Some(Step::Wait(Awaited::NewPods)) => Reason::PodNotReady
                .because(format!("the PV is replaced, but its pods were not Ready after {waited}")),
            Some(Step::Wait(awaited)) => {
                Reason::TimedOut.because(format!("waited {waited} for {awaited}{cause}"))
            }
            _ => Reason::TimedOut.because(format!("no progress in {waited}{cause}")),
        }
    }

    fn goal(&self, may_evict: bool) -> Goal {
        let record = &self.record;
        let deletes = |side| !side_of(record, side).reclaim_policy.retains() || self.is_annotated;
        Goal {
            journal: record
                .journal
                .as_ref()
                .map(|_| if record.to == Driver::Csi { Side::New } else { Side::Old }),
            keeps_journal: record.shares_journal,
            renames: record.in_tree.image_name != record.csi.image_name,
            old_deletes: deletes(Side::Old),
            new_deletes: deletes(Side::New),
            gives_up: self.gives_up,
            may_evict,
        }
    }
}

/// Moves all the claims of one pod, or one volume that nobody uses.
pub async fn swap_together(swaps: &mut [Swap<'_>]) {
    let group = Rc::new(Group::default());
    for swap in swaps.iter_mut() {
        swap.migration.open_move(&swap.record);
        group.set_blocks_eviction(&swap.record.volume, true);
        swap.group = group.clone();
    }
    futures::future::join_all(swaps.iter_mut().map(Swap::run)).await;
}

impl Steps for Swap<'_> {
    type Observation = Observation;
    type Step = Step;
    type Error = SwapError;

    fn subject(&self) -> String {
        let claim =
            self.record.replaced.claim().map(|claim| format!(" of claim {claim}")).unwrap_or_default();
        format!("volume {}{claim}", self.record.volume)
    }

    async fn observe(&mut self) -> Result<Observation, SwapError> {
        let observed = self.observe_kubernetes().await;
        self.group.set_blocks_eviction(
            &self.record.volume,
            !observed.as_ref().is_ok_and(Observation::keeps_new_pods_out),
        );
        let mut observation = observed?;
        self.follow_volume(&mut observation)?;
        // Ceph is asked only when the answer matters, so that a cluster that is down delays no way back.
        self.ceph_failure = None;
        if next_step(&observation.facts(self.image), &self.goal(true)) == Step::Wait(Awaited::Ceph) {
            self.observe_image(&observation).await?;
        }
        match self.group.failed_volume().filter(|_| !self.gives_up && !self.is_committed) {
            Some(other) => {
                Err(Reason::Stopped.because(format!("volume {other} of the same pod could not move")).into())
            }
            None => Ok(observation),
        }
    }

    fn decide(&self, observation: &Observation) -> Step {
        next_step(&observation.facts(self.image), &self.goal(self.group.may_evict()))
    }

    async fn take(&mut self, step: Step, observation: Observation) -> Result<Flow, SwapError> {
        let group = self.group.clone();
        let _turn = group.turn().await;
        if !self.migration.lease.is_held() {
            return Err(SwapError::Passing("the Lease could not be renewed".into()));
        }
        self.apply(step, &observation).await
    }

    fn is_passing(&self, error: &SwapError) -> bool {
        matches!(error, SwapError::Passing(_))
    }

    /// Before the new PV exists, stopping turns the move back. After that, only the wait for its pods is cut short.
    fn may_stop(&self) -> bool {
        !self.gives_up && !self.is_committed || matches!(self.awaited, Some((Awaited::NewPods, _)))
    }
}

impl From<Obstacle> for SwapError {
    fn from(obstacle: Obstacle) -> Self {
        if obstacle.silent.is_some() { Self::Passing(obstacle.detail) } else { Self::Lasting(obstacle) }
    }
}

impl From<VolumeError> for SwapError {
    fn from(error: VolumeError) -> Self {
        let is_passing = match &error {
            VolumeError::Api(error) => error.is_passing(),
            VolumeError::Ceph(error) => {
                error.reason.is_transient() || error.reason == model::Reason::DeadlineExceeded
            }
            _ => false,
        };
        if is_passing { Self::Passing(error.to_string()) } else { Self::Lasting(error.into()) }
    }
}

impl From<ApiError> for SwapError {
    fn from(error: ApiError) -> Self {
        VolumeError::Api(error).into()
    }
}
