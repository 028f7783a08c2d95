//! What has been acknowledged, and the checks of Ceph's state against it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::actions::{Action, Actor, Answer, FIRST_SIZE, Step};
use crate::harness::*;

pub struct Round<'a> {
    pub started: Timestamp,
    pub steps: &'a [Step],
    pub had_kill: bool,
    pub before: &'a Records,
    pub after: &'a Records,
}

#[derive(Debug)]
struct Promise {
    size: i64,
    stamp: u64,
    is_open: bool,
    /// From when the image may be destroyed, because a call asked for that.
    may_go: Option<Timestamp>,
    is_whole: bool,
}

/// By id, for every image that has been seen with a header and is not gone yet.
#[derive(Default)]
pub struct Promises(BTreeMap<String, Promise>);

impl Promises {
    pub fn open_ids(&self) -> Vec<String> {
        self.0.iter().filter(|(_, promise)| promise.is_open).map(|(id, _)| id.clone()).collect()
    }

    pub fn size_of(&self, id: &str) -> i64 {
        self.0.get(id).map_or(FIRST_SIZE, |promise| promise.size)
    }

    pub fn is_whole(&self, id: &str) -> bool {
        self.0.get(id).is_some_and(|promise| promise.is_whole)
    }

    pub fn check(&mut self, round: &Round, outsider: &mut Outsider) {
        let newcomers = self.adopt(round, outsider);
        for step in round.steps {
            self.check_answer(round, step, newcomers);
            self.record(round, step);
        }
        // After the others, since a removal may have come after a move to the trash and a restore.
        round.steps.iter().for_each(|step| self.record_unnamed_delete(round, step));
        for step in round.steps {
            if let (Action::PurgeById { id }, Answer::Done | Answer::Lost) = (&step.action, &step.answer) {
                self.0.entry(id.clone()).and_modify(|promise| promise.may_go = Some(round.started));
            }
        }
        self.0.retain(|id, promise| promise.check(id, round, outsider));
    }

    /// Starts to follow the images that have appeared, and counts them.
    fn adopt(&mut self, round: &Round, outsider: &mut Outsider) -> usize {
        let known = self.0.len();
        let named = round.steps.iter().filter_map(|step| match &step.answer {
            Answer::Trashed { id, .. } | Answer::Opened { id } => Some(id),
            _ => None,
        });
        let recorded = round.after.listed.keys().chain(round.after.trash.keys());
        let with_header = recorded.filter(|id| !self.0.contains_key(*id) && outsider.contents(id).is_some());
        for id in Vec::from_iter(with_header.chain(named)) {
            let promise =
                Promise { size: FIRST_SIZE, stamp: 0, is_open: false, may_go: None, is_whole: true };
            self.0.entry(id.clone()).or_insert(promise);
        }
        self.0.len() - known
    }

    fn check_answer(&self, round: &Round, step: &Step, newcomers: usize) {
        let is_right = match (&step.action, step.answer.label()) {
            (Action::Create { .. }, "done") => newcomers > 0 || round.may_have_removed(),
            (Action::Create { name }, "IMAGE_INCOMPLETE") => {
                let mut listed = round.before.listed.iter().filter(|(_, listed)| *listed == name);
                round.had_kill
                    || listed.any(|(id, _)| round.before.trash.contains_key(id) || !self.is_whole(id))
            }
            (Action::Restore { id: Some(id), .. }, "IMAGE_NOT_FOUND") => {
                let is_protected = |promise: &Promise| promise.may_go > Some(Timestamp::now());
                round.steps.len() > 1 || !self.0.get(id).is_some_and(is_protected)
            }
            // Only a client that takes no lease can take a name in the middle of a call.
            (Action::Delete { .. }, "IMAGE_ID_MISMATCH") => round.steps.iter().any(|other| {
                other.actor == Actor::Outsider
                    && matches!(other.action, Action::Create { .. } | Action::Restore { .. })
            }),
            (Action::Write { .. } | Action::GrowOpen { .. }, answer) => answer == "done",
            (Action::Create { .. } | Action::Restore { .. }, "IMAGE_EXISTS")
            | (Action::Grow { .. }, "IMAGE_NOT_FOUND" | "SHRINK_NOT_ALLOWED")
            | (Action::Delete { .. }, "IMAGE_IN_USE")
            | (Action::PurgeById { .. }, "IMAGE_IN_USE" | "IMAGE_INCOMPLETE" | "TRASH_PERIOD_NOT_OVER")
            | (Action::Restore { .. }, "IMAGE_NOT_FOUND" | "TRASH_ENTRY_AMBIGUOUS") => true,
            _ => step.actor == Actor::Outsider || !matches!(step.answer, Answer::Refused(_)),
        };
        assert!(is_right, "an answer that is not true: {step:?}");
    }

    fn record(&mut self, round: &Round, step: &Step) {
        let mut update = |id: &String, change: &dyn Fn(&mut Promise)| self.0.get_mut(id).map(change);
        match (&step.action, &step.answer) {
            (Action::Grow { size, .. }, Answer::Grown { id }) | (Action::GrowOpen { id, size }, _) => {
                update(id, &|promise| promise.size = promise.size.max(*size))
            }
            (Action::Delete { seconds, .. }, Answer::Trashed { id, expires }) => {
                let end = round.started + SignedDuration::from_secs(*seconds);
                assert!(*expires >= end.as_second(), "a shorter period than was asked for: {step:?}");
                // Of two deletes of one image in a round, either may have been the later.
                let is_repeat =
                    round.steps.iter().filter(|other| other.answer.label() == "trashed").count() > 1;
                let keep = |earlier: &Timestamp| is_repeat && *earlier < end;
                update(id, &|promise| promise.may_go = promise.may_go.filter(keep).or(Some(end)))
            }
            (Action::Open { .. }, Answer::Opened { id }) => update(id, &|promise| promise.is_open = true),
            (Action::Write { id, stamp }, _) => update(id, &|promise| promise.stamp = *stamp),
            (Action::Close { id }, _) => update(id, &|promise| promise.is_open = false),
            (Action::Purge { id }, _) => update(id, &|promise| promise.may_go = Some(round.started)),
            _ => None,
        };
    }

    /// A delete whose answer names no image may have met any that had the name during the round.
    fn record_unnamed_delete(&mut self, round: &Round, step: &Step) {
        let Action::Delete { name, seconds } = &step.action else { return };
        match step.answer {
            Answer::Lost | Answer::Done => {}
            Answer::Removed if *seconds == 0 => {}
            _ => return,
        }
        let end = round.started + SignedDuration::from_secs(*seconds);
        for (_, promise) in self.0.iter_mut().filter(|(id, _)| round.may_have_named(id, name)) {
            promise.may_go = Some(promise.may_go.map_or(end, |earlier| earlier.min(end)));
        }
    }
}

impl Promise {
    /// Says whether there is still something to follow.
    fn check(&mut self, id: &str, round: &Round, outsider: &mut Outsider) -> bool {
        let name = round.after.listed.get(id);
        let entry = round.after.trash.get(id);
        let is_unmoved = name.is_none() && entry.is_some() && entry == round.before.trash.get(id);
        // An untouched entry is read again when it moves, which saves most of a round's time.
        if is_unmoved && !self.is_open && self.may_go.is_some() {
            return true;
        }
        let is_reachable = match (entry, name) {
            (Some(_), _) => true,
            (None, Some(name)) => outsider.id_behind(name).as_deref() == Some(id),
            (None, None) => false,
        };
        let has_data =
            outsider.contents(id).is_some_and(|(size, stamp)| size >= self.size && stamp == self.stamp);
        self.is_whole = is_reachable && has_data;

        let is_being_removed = entry.is_some_and(|entry| entry.is_removal);
        if self.is_open && (is_being_removed || !self.is_whole) && round.opened(id) && self.may_go.is_some() {
            // Ceph lets an open that has begun succeed on an image whose removal has begun.
            assert!(round.may_have_removed() || is_being_removed, "{id} was purged while open: {self:?}");
            let _ = outsider.attempt(format!("close {id}"));
            self.is_open = false;
        }
        if name.is_some() && entry.is_none() {
            self.may_go = None;
        }
        let may_be_gone = !self.is_open && self.may_go.is_some_and(|end| end <= Timestamp::now());
        assert!(self.is_whole || may_be_gone, "{id} is lost or damaged: {self:?}");
        assert!(name.is_some() || self.may_go.is_some(), "{id} left the pool with no delete: {self:?}");
        name.is_some() || entry.is_some()
    }
}

impl Round<'_> {
    fn opened(&self, id: &str) -> bool {
        self.steps.iter().any(|step| matches!(&step.answer, Answer::Opened { id: opened } if opened == id))
    }

    fn may_have_removed(&self) -> bool {
        self.steps.iter().any(|step| {
            matches!(
                (&step.action, &step.answer),
                (Action::Delete { seconds: 0, .. }, Answer::Removed | Answer::Lost)
            )
        })
    }

    fn may_have_named(&self, id: &str, name: &str) -> bool {
        let Some(entry) = self.before.trash.get(id) else {
            return self.before.listed.get(id).is_none_or(|listed| listed == name);
        };
        let is_restored = |step: &Step| match &step.action {
            Action::Restore { id: Some(restored), .. } => restored == id,
            Action::Restore { id: None, .. } => entry.name == name,
            _ => false,
        };
        self.before.listed.get(id).is_some_and(|listed| listed == name)
            || entry.name == name && !entry.is_settled
            || self.steps.iter().any(is_restored)
    }
}
