//! The loop that moves a group of volumes: all the claims of one pod, or one volume that nobody uses.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Migration;
use super::apply::is_passing;
use super::forms::{RETAIN, has_same_spec, is_retained_by_someone_else};
use super::observe::{Look, Memory, driver_of, image_state};
use super::obstacle::{Obstacle, ObstacleReason as Reason};
use super::plan::{Awaited, ClaimState, Course, ImageState, Observed, Side, Slot, Step, next_step};
use super::report::{State, VolumeEntry};
use crate::fault::hold_at;
use crate::kubernetes::api::EventReason;
use crate::kubernetes::volumes::{Driver, Route, SavedMove, VolumeError};

const FASTEST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

pub struct Swap {
    pub entry: VolumeEntry,
    pub memory: Memory,
    pub record: SavedMove,
    route: Option<Route>,
    /// Kept between looks, except while the image's watchers matter.
    image: Option<ImageState>,
    gives_up: bool,
    /// Whether the new PV has been seen, after which there is no way back.
    is_committed: bool,
    has_ended: bool,
    last_step: Option<Step>,
    last_error: Option<String>,
    since: Instant,
}

impl Swap {
    pub fn new(record: SavedMove, entry: VolumeEntry, memory: Memory) -> Self {
        Self {
            entry,
            memory,
            record,
            route: None,
            image: None,
            gives_up: memory.is_superseded,
            is_committed: false,
            has_ended: false,
            last_step: None,
            last_error: None,
            since: Instant::now(),
        }
    }

    fn course(&self, may_evict: bool) -> Course {
        let record = &self.record;
        let deletes = |side| record.form(driver_of(record, side)).reclaim_policy != RETAIN;
        Course {
            journal: record
                .journal
                .as_ref()
                .map(|_| if record.to == Driver::Csi { Side::New } else { Side::Old }),
            renames: record.in_tree.image_name != record.csi.image_name,
            old_deletes: deletes(Side::Old),
            new_deletes: deletes(Side::New),
            gives_up: self.gives_up,
            may_evict,
        }
    }

    pub fn keep_retained(&mut self) {
        for form in [&mut self.record.in_tree, &mut self.record.csi] {
            form.reclaim_policy = RETAIN.into();
        }
        self.entry.describe(&self.record);
        self.memory.is_saved = false;
    }

    /// Takes in what others have done to the PV since the record was drafted.
    fn follow(&mut self, look: &mut Look) {
        let (side, volume) = match (look.slot, &look.volume) {
            (Slot::Original { .. }, Some(volume)) => (Side::Old, &volume.json),
            (Slot::Created { side, .. }, Some(volume)) => (side, &volume.json),
            _ => return,
        };
        let policy = &self.record.form(driver_of(&self.record, side)).reclaim_policy;
        if policy != RETAIN && is_retained_by_someone_else(volume) {
            self.keep_retained();
        }
        if let Slot::Original { is_saved, is_deleting, .. } = &mut look.slot {
            *is_saved &= self.memory.is_saved;
            if !*is_deleting && !self.gives_up && !has_same_spec(volume, &self.record.replaced) {
                self.fail(Reason::Stopped.because("the PV was changed after it had passed the gates"));
            }
        }
    }

    /// Turns back if that is still possible, and otherwise leaves the move for the next run.
    pub fn fail(&mut self, obstacle: Obstacle) {
        self.entry.verdict.obstacles.push(obstacle);
        if self.gives_up || self.is_committed {
            self.end(State::Unfinished);
        }
        (self.gives_up, self.since) = (true, Instant::now());
    }

    fn end(&mut self, state: State) {
        (self.entry.verdict.state, self.has_ended) = (state, true);
    }

    fn time_out(&mut self, timeout: Duration) {
        let waited = humantime::format_duration(timeout);
        let cause = self.last_error.take().map(|error| format!(": {error}")).unwrap_or_default();
        self.fail(match self.last_step {
            Some(Step::Wait(Awaited::NewPods)) => Reason::PodNotReady
                .because(format!("the PV is replaced, but its pods were not Ready after {waited}")),
            Some(Step::Wait(awaited)) => {
                Reason::TimedOut.because(format!("waited {waited} for {awaited}{cause}"))
            }
            _ => Reason::TimedOut.because(format!("no progress in {waited}{cause}")),
        });
    }
}

impl Migration<'_> {
    pub(super) async fn swap(&self, group: &mut [Swap]) {
        loop {
            let mut active: Vec<_> = group.iter_mut().filter(|swap| !swap.has_ended).collect();
            if active.is_empty() {
                return;
            }
            let looks = futures::future::join_all(active.iter_mut().map(|swap| self.observe(swap))).await;
            // One restart is enough only if none of the pod's claims still has its old PV.
            let is_out = |look: &Option<Look>| {
                look.as_ref().is_some_and(|look| {
                    matches!(look.slot, Slot::Vacant(_))
                        && !matches!(look.claim_state, ClaimState::Bound { .. })
                })
            };
            let (may_evict, mut pause) = (looks.iter().all(is_out), SLOWEST_POLL);
            for (swap, look) in active.into_iter().zip(looks) {
                if self.interrupted.is_cancelled() && !swap.gives_up && !swap.is_committed {
                    swap.fail(Reason::Stopped.because("the run was interrupted"));
                }
                let has_advanced = match look.filter(|_| !swap.has_ended) {
                    Some(look) => self.advance(swap, &look, may_evict).await,
                    None => false,
                };
                if !swap.has_ended && swap.since.elapsed() > self.options.timeout {
                    swap.time_out(self.options.timeout);
                }
                pause = pause.min(if has_advanced {
                    Duration::ZERO
                } else {
                    FASTEST_POLL.max(swap.since.elapsed() / 4)
                });
            }
            share_fate(group);
            sleep(pause).await;
        }
    }

    async fn observe(&self, swap: &mut Swap) -> Option<Look> {
        let mut look = match self.look(&swap.record, swap.memory).await.map_err(VolumeError::from) {
            Ok(look) => look,
            Err(error) if is_passing(&error) => {
                swap.last_error = Some(error.to_string());
                return None;
            }
            Err(error) => {
                swap.fail(error.into());
                return None;
            }
        };
        swap.follow(&mut look);
        swap.is_committed |= matches!(look.slot, Slot::Created { side: Side::New, .. });
        if matches!(look.slot, Slot::Vacant(_)) {
            swap.image = None;
        }
        // Ceph is asked only when the answer matters, so that a cluster that is down delays no way back.
        let blind = next_step(
            &Observed { slot: look.slot, claim: look.claim_state, image: swap.image },
            &swap.course(true),
        );
        if blind == Step::Wait(Awaited::Ceph) {
            self.observe_image(swap).await;
        }
        Some(look)
    }

    async fn observe_image(&self, swap: &mut Swap) {
        let route = match self.location_of(&swap.record, Driver::Csi).await {
            Ok(location) => swap.route.insert(location.route),
            Err(obstacle) => return swap.fail(obstacle),
        };
        match self.examine(route, &swap.record).await {
            Ok(examined) => swap.image = Some(image_state(&swap.record, &examined)),
            Err(error) if is_passing(&error) => swap.last_error = Some(error.to_string()),
            Err(error) => swap.fail(error.into()),
        }
    }

    /// Returns whether a new step was taken.
    async fn advance(&self, swap: &mut Swap, look: &Look, may_evict: bool) -> bool {
        let observed = Observed { slot: look.slot, claim: look.claim_state, image: swap.image };
        let (step, volume) = (next_step(&observed, &swap.course(may_evict)), swap.record.volume.clone());
        let is_new = swap.last_step.replace(step) != Some(step);
        if is_new {
            tracing::info!(
                claim = swap.record.claim().map(|claim| claim.to_string()),
                volume,
                ?step,
                "migrate"
            );
            (swap.since, swap.last_error) = (Instant::now(), None);
        }
        let taken = self.take(step, &mut swap.record, look, swap.route.as_ref()).await;
        if matches!(
            step,
            Step::Mark | Step::Unmark | Step::WriteJournal | Step::RemoveJournal | Step::Rename(_)
        ) {
            swap.image = None;
        }
        match (step, taken) {
            (_, Err(error)) if is_passing(&error) => swap.last_error = Some(error.to_string()),
            (Step::Evict, Err(error)) => swap.fail(Reason::EvictionRefused.because(error)),
            (_, Err(error)) => swap.fail(error.into()),
            (step, Ok(())) => {
                hold_at(step.into());
                self.note_taken(swap, step, look).await;
            }
        }
        is_new
    }

    async fn note_taken(&self, swap: &mut Swap, step: Step, look: &Look) {
        match step {
            Step::Save => swap.memory.is_saved = true,
            Step::Evict => swap.memory.has_evicted = true,
            Step::Create(Side::New) => swap.is_committed = true,
            Step::GiveUp => swap.fail(Reason::InUse.because("a pod that this run may not evict is using it")),
            Step::Stop => {
                swap.entry.verdict.obstacles.push(Reason::NameTaken.because("another PV has taken its name"));
                swap.end(State::Unfinished);
            }
            Step::Wait(Awaited::NewPods) if self.interrupted.is_cancelled() => {
                swap.fail(
                    Reason::Stopped.because(
                        "the PV is replaced, but the run was interrupted before its pods were Ready",
                    ),
                );
            }
            Step::Finish(side) => {
                if look.claim_state == ClaimState::Gone {
                    swap.entry
                        .verdict
                        .notes
                        .push("its claim was deleted during the move, so it keeps Retain".into());
                }
                if side == Side::New {
                    swap.entry.verdict.obstacles.clear();
                } else if let (Slot::Created { .. }, Some(obstacle)) =
                    (look.slot, swap.entry.verdict.obstacles.first())
                {
                    let message =
                        format!("volume {} is back as it was: {}", swap.record.volume, obstacle.detail);
                    self.publish(&swap.record, EventReason::VolumeNotMigrated, message).await;
                }
                swap.end(if side == Side::New { State::Moved } else { State::Left });
            }
            _ => {}
        }
    }
}

/// A pod cannot start again on some of its claims, so one that turns back takes the others with it.
fn share_fate(group: &mut [Swap]) {
    let has_evicted = group.iter().any(|swap| swap.memory.has_evicted);
    let failed = group.iter().find(|swap| !swap.is_committed && !swap.entry.verdict.obstacles.is_empty());
    let failed = failed.map(|swap| swap.record.volume.clone());
    for swap in group {
        swap.memory.has_evicted = has_evicted;
        if let Some(other) =
            failed.as_ref().filter(|_| !swap.gives_up && !swap.is_committed && !swap.has_ended)
        {
            swap.fail(Reason::Stopped.because(format!("volume {other} of the same pod could not move")));
        }
    }
}
