//! The loop that moves a group of volumes: all the claims of one pod, or one volume that nobody uses.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Migration;
use super::apply::is_passing;
use super::forms::{RETAIN, has_same_spec, is_retained_for_move, side_of};
use super::observe::{Known, Look, Memory, image_state};
use super::obstacle::{Obstacle, ObstacleReason as Reason};
use super::plan::{Awaited, ClaimState, Course, ImageState, Observed, Side, Slot, Step, next_step};
use super::report::{State, VolumeEntry};
use crate::fault::hold_at;
use crate::kubernetes::api::EventReason;
use crate::kubernetes::volumes::{Driver, Route, SavedMove, SavedRecord, VolumeError};
use crate::model;

const FASTEST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
const IMAGE_DELETED: &str = "its image was deleted during the move";

pub struct Swap {
    pub entry: VolumeEntry,
    pub memory: Memory,
    pub record: SavedMove,
    pub stored: Option<SavedRecord<SavedMove>>,
    pub route: Option<Route>,
    /// False while the volume is known to have a PV that stays.
    pub may_lack_volume: bool,
    known: Known,
    /// Whether this run has set Retain. Any other may be a person's, whose write would have left no trace.
    has_retained: bool,
    is_annotated: bool,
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
    pub fn new(record: SavedMove, entry: VolumeEntry, memory: Memory, known: Known) -> Self {
        Self {
            entry,
            memory,
            record,
            stored: None,
            route: None,
            may_lack_volume: memory.is_saved,
            known,
            has_retained: false,
            is_annotated: false,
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
        let deletes = |side| side_of(record, side).1.reclaim_policy != RETAIN || self.is_annotated;
        Course {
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

    pub fn keep_retained(&mut self, why: &str) {
        let SavedMove { in_tree, csi, static_form, .. } = &mut self.record;
        for form in [in_tree, csi].into_iter().chain(static_form) {
            form.reclaim_policy = RETAIN.into();
        }
        self.entry.verdict.notes.push(format!("it keeps Retain, since {why}"));
        self.entry.describe(&self.record);
        self.memory.is_saved = false;
    }

    /// Takes in what others have done to the PV since the record was drafted.
    fn follow(&mut self, look: &mut Look) {
        self.may_lack_volume =
            !matches!(look.slot, Slot::Original { is_deleting: false, .. } | Slot::Created { .. });
        let (side, is_retained, volume) = match (look.slot, &look.volume) {
            (Slot::Original { is_retained, .. }, Some(volume)) => (Side::Old, is_retained, &volume.json),
            (Slot::Created { side, is_retained, .. }, Some(volume)) => (side, is_retained, &volume.json),
            _ => return,
        };
        self.is_annotated = is_retained_for_move(volume);
        let is_ours = self.has_retained && self.is_annotated;
        if is_retained && !is_ours && side_of(&self.record, side).1.reclaim_policy != RETAIN {
            self.keep_retained("somebody may have set that during the move");
        }
        if let Slot::Original { is_saved, is_deleting, .. } = &mut look.slot {
            *is_saved &= self.memory.is_saved;
            if *is_deleting || self.gives_up {
                return;
            }
            if look.claim_state == ClaimState::Gone {
                self.fail(Reason::Deleting.because("its claim was deleted after it had passed the gates"));
            } else if !has_same_spec(volume, &self.record.replaced) {
                self.fail(Reason::Stopped.because("the PV was changed after it had passed the gates"));
            }
        }
    }

    /// The mark comes before the journal's entry and goes after it. So an entry with no mark is that of a move which
    /// has finished, in a cluster that this one is an older copy of.
    fn follow_image(&mut self, look: &Look) {
        let is_untouched =
            self.record.to == Driver::Csi && matches!(look.slot, Slot::Original { is_deleting: false, .. });
        let Some(image) =
            self.image.filter(|image| is_untouched && image.has_whole_journal && !image.is_marked)
        else {
            return;
        };
        self.record.shares_journal = true;
        if !image.has_old_name {
            let name = &self.record.csi.image_name;
            self.fail(Reason::ImageShared.because(format!("this move has finished in a copy of this cluster, or before a restore, and its image is {name} now")));
        }
    }

    /// Turns back if that is still possible, and otherwise leaves the move for the next run.
    pub fn fail(&mut self, obstacle: Obstacle) {
        self.entry.verdict.obstacles.push(obstacle);
        if self.gives_up || self.is_committed {
            self.end(State::Unfinished);
        }
        (self.gives_up, self.since, self.known) = (true, Instant::now(), Known::default());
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
        group.iter().for_each(|swap| self.open(&swap.record));
        self.take_steps(group).await;
        for swap in group {
            if swap.entry.verdict.state == State::Unfinished {
                self.hand_over(swap).await;
            } else {
                self.open_moves.lock().remove(&swap.record.volume);
            }
        }
    }

    pub(super) fn open(&self, record: &SavedMove) {
        self.open_moves.lock().insert(record.volume.clone(), record.clone());
    }

    async fn take_steps(&self, group: &mut [Swap]) {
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
                    Some(look) if self.is_alone() => self.advance(swap, &look, may_evict).await,
                    Some(_) => {
                        swap.last_error = Some("the Lease could not be renewed".into());
                        false
                    }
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
        // An eviction has no version to guard it, so it follows only a fresh look.
        let known =
            Some(std::mem::take(&mut swap.known)).filter(|_| swap.record.pods.is_empty()).unwrap_or_default();
        let mut look = match self.look(&swap.record, swap.memory, known).await.map_err(VolumeError::from) {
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
            swap.follow_image(&look);
        }
        Some(look)
    }

    async fn observe_image(&self, swap: &mut Swap) {
        let route = match self.location_of(&swap.record, Driver::Csi).await {
            Ok(location) => swap.route.insert(location.route),
            Err(obstacle) if obstacle.silent.is_some() => return swap.last_error = Some(obstacle.detail),
            Err(obstacle) => return swap.fail(obstacle),
        };
        match self.examine(route, &swap.record).await {
            Ok(examined) => swap.image = Some(image_state(&swap.record, &examined)),
            Err(error) if error.ceph_reason() == Some(model::Reason::ImageNotFound) => {
                swap.image = Some(ImageState { is_gone: true, ..ImageState::default() })
            }
            Err(error) if is_passing(&error) => swap.last_error = Some(error.to_string()),
            Err(error) => swap.fail(error.into()),
        }
        if swap.image.is_some_and(|image| image.is_gone) && !swap.gives_up {
            swap.fail(Reason::ImageMissing.because(IMAGE_DELETED));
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
        // A write that fails may still have landed.
        swap.has_retained |= matches!(step, Step::Retain | Step::Create(_));
        swap.may_lack_volume |= step == Step::Delete;
        let taken = self.take(step, swap, look).await;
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
            (step, Ok(known)) => {
                swap.known = known;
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
            Step::Wait(_)
                if swap.may_lack_volume && !swap.gives_up && swap.since.elapsed() > SLOWEST_POLL =>
            {
                self.keep_record(swap).await
            }
            Step::Forget => {
                swap.entry.verdict.obstacles =
                    vec![Reason::ImageMissing.because(format!("{IMAGE_DELETED}, and it has no claim"))];
                swap.end(State::Left);
            }
            Step::Finish(side) => {
                if look.claim_state == ClaimState::Gone
                    && matches!(
                        look.slot,
                        Slot::Created { is_retained: true, .. } | Slot::Original { is_retained: true, .. }
                    )
                {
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
