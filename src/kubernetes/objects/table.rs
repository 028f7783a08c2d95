//! The records of one kind of object, kept by whatever feeds it updates.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures::stream::{self, Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};

use crate::kubernetes::api::{Content, Object, Record, Stored, Unreadable, Update};

/// A subscriber that falls further behind is given every record instead.
const BACKLOG: usize = 1024;

pub trait Indexed: Record + PartialEq {
    /// A second way to look it up.
    fn index(&self) -> &str;
}

pub struct Table<T> {
    rows: Mutex<Rows<T>>,
    /// `None` stands for every record.
    changes: broadcast::Sender<Option<Arc<Stored<T>>>>,
    /// False until the first list has ended, and during each later one. Sent at every update.
    is_whole: watch::Sender<bool>,
}

struct Rows<T> {
    by_key: HashMap<Arc<str>, Arc<Stored<T>>>,
    /// By a hash of the index, which is a quarter of the size of a copy.
    index: BTreeSet<(u64, Arc<str>)>,
    hasher: RandomState,
    unreadable: BTreeMap<Arc<str>, Unreadable>,
    /// The keys that the list in progress has yet to confirm.
    unconfirmed: HashSet<Arc<str>>,
    /// The keys whose records are from `learn`, and so may be ahead of the watch.
    learnt: HashSet<Arc<str>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let rows = Rows {
            by_key: HashMap::new(),
            index: BTreeSet::new(),
            hasher: RandomState::new(),
            unreadable: BTreeMap::new(),
            unconfirmed: HashSet::new(),
            learnt: HashSet::new(),
        };
        Self {
            rows: Mutex::new(rows),
            changes: broadcast::Sender::new(BACKLOG),
            is_whole: watch::Sender::new(false),
        }
    }
}

impl<T: Indexed> Table<T> {
    pub fn get(&self, key: &str) -> Option<Arc<Stored<T>>> {
        self.rows.lock().by_key.get(key).cloned()
    }

    /// Whether a list or a watch has brought this version of the object.
    pub fn has_received(&self, key: &str, version: u64) -> bool {
        let rows = self.rows.lock();
        rows.by_key.get(key).is_some_and(|row| row.version == version) && !rows.learnt.contains(key)
    }

    pub fn all(&self) -> Vec<Arc<Stored<T>>> {
        self.rows.lock().by_key.values().cloned().collect()
    }

    pub fn indexed(&self, index: &str) -> Vec<Arc<Stored<T>>> {
        let rows = self.rows.lock();
        let hash = rows.hasher.hash_one(index);
        let keys = rows.index.range((hash, Arc::default())..).take_while(|(found, _)| *found == hash);
        keys.filter_map(|(_, key)| rows.by_key.get(key)).filter(|row| row.index() == index).cloned().collect()
    }

    pub fn unreadable(&self) -> Vec<Unreadable> {
        self.rows.lock().unreadable.values().cloned().collect()
    }

    pub fn apply(&self, update: Update<T>) {
        let mut rows = self.rows.lock();
        let mut is_whole = *self.is_whole.borrow();
        match update {
            Update::ListStarted => {
                rows.unconfirmed = rows.by_key.keys().chain(rows.unreadable.keys()).cloned().collect();
                is_whole = false;
            }
            // A list is the truth even if its versions are lower, as after a restore of etcd.
            Update::Listed(Object { key, content, .. }) => {
                rows.unconfirmed.remove(&key);
                self.set(&mut rows, key, content);
            }
            Update::ListEnded => {
                for key in std::mem::take(&mut rows.unconfirmed) {
                    self.set(&mut rows, key, Content::OfNoInterest);
                }
                is_whole = true;
            }
            // A watch lags behind our own writes, and must not undo what we learnt from them.
            Update::Changed(Object { content: Content::Read(new), .. }) if rows.has_newer(&new) => {}
            Update::Changed(Object { key, content, .. }) => self.set(&mut rows, key, content),
            Update::Deleted(key) => self.set(&mut rows, key, Content::OfNoInterest),
        }
        drop(rows);
        self.is_whole.send_replace(is_whole);
    }

    /// Takes in what the API server has just answered, so that the next decision need not wait for a watch.
    pub fn learn(&self, new: Arc<Stored<T>>) -> Arc<Stored<T>> {
        let mut rows = self.rows.lock();
        let key = &new.identity.key;
        // If a watch has seen it deleted, nothing would ever remove it again.
        if rows.by_key.contains_key(key) && !rows.has_newer(&new) {
            self.set(&mut rows, key.clone(), Content::Read(new.clone()));
            rows.learnt.insert(key.clone());
        }
        new
    }

    fn set(&self, rows: &mut Rows<T>, key: Arc<str>, content: Content<T>) {
        rows.learnt.remove(&key);
        let old = rows.by_key.remove(&key);
        let was_unreadable = rows.unreadable.remove(&key).is_some();
        if let Some(old) = &old {
            rows.index.remove(&(rows.hasher.hash_one(old.index()), key.clone()));
        }
        let new = match content {
            Content::Read(new) => Some(new),
            Content::OfNoInterest => None,
            Content::Unreadable(unreadable) => {
                if !was_unreadable {
                    tracing::warn!(error = %unreadable, "skipping an object");
                }
                rows.unreadable.insert(key.clone(), unreadable);
                None
            }
        };
        if let Some(new) = &new {
            rows.index.insert((rows.hasher.hash_one(new.index()), key.clone()));
            rows.by_key.insert(key, new.clone());
        }
        if old.as_ref().map(|old| &old.record) != new.as_ref().map(|new| &new.record) {
            for side in [old, new].into_iter().flatten() {
                // It is no failure if nobody listens.
                let _ = self.changes.send(Some(side));
            }
        }
    }

    /// From now on, both sides of each change to a field that we keep.
    pub fn changes(&self) -> impl Stream<Item = Arc<Stored<T>>> {
        let batches = stream::unfold(self.changes.subscribe(), move |mut receiver| async move {
            let batch = match receiver.recv().await {
                Ok(Some(changed)) => vec![changed],
                Ok(None) | Err(RecvError::Lagged(_)) => self.all(),
                Err(RecvError::Closed) => return None,
            };
            Some((stream::iter(batch), receiver))
        });
        batches.flatten()
    }

    /// Every record, and then the changes.
    pub fn all_and_changes(&self) -> impl Stream<Item = Arc<Stored<T>>> {
        let changes = self.changes();
        stream::iter(self.all()).chain(changes)
    }

    /// Has the subscribers look at every record again.
    pub fn announce_all(&self) {
        let _ = self.changes.send(None);
    }

    /// Ends when no list is in progress and the condition holds.
    pub async fn wait_until(&self, holds: impl Fn(&Self) -> bool) {
        let mut updates = self.is_whole.subscribe();
        // In this order, since a list may begin between the two.
        while !(holds(self) && *updates.borrow()) {
            let _ = updates.changed().await;
        }
    }
}

impl<T> Rows<T> {
    fn has_newer(&self, other: &Stored<T>) -> bool {
        self.by_key.get(&other.identity.key).is_some_and(|ours| ours.version > other.version)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::kubernetes::api::fake;
    use crate::kubernetes::objects::volume::Volume;

    fn volume(name: &str, version: u64, image: impl Into<serde_json::Value>) -> Object<Volume> {
        fake::object(name, version, json!({"spec": {"rbd": {"monitors": ["m"], "image": image.into()}}}))
    }

    fn list(table: &Table<Volume>, volumes: impl IntoIterator<Item = Object<Volume>>) {
        table.apply(Update::ListStarted);
        volumes.into_iter().for_each(|volume| table.apply(Update::Listed(volume)));
        table.apply(Update::ListEnded);
    }

    fn drain(changes: &mut (impl Stream<Item = Arc<Stored<Volume>>> + Unpin)) -> Vec<String> {
        let ready =
            std::iter::from_fn(|| tokio::task::unconstrained(changes.next()).now_or_never().flatten());
        ready.map(|volume| format!("{} {}", volume.name, volume.image)).collect()
    }

    #[test]
    fn a_list_replaces_everything_and_announces_only_what_changed() {
        let table = Table::default();
        list(&table, [volume("a", 7, "x"), volume("b", 7, "x"), volume("c", 7, "y"), volume("d", 7, 4)]);
        assert_eq!((table.indexed("x").len(), table.unreadable().len()), (2, 1));

        let mut changes = Box::pin(table.changes());
        list(&table, [volume("a", 2, "x"), volume("b", 2, "z")]);
        assert_eq!(drain(&mut changes), ["b x", "b z", "c y"]);
        assert_eq!(["x", "y", "z"].map(|image| table.indexed(image).len()), [1, 0, 1]);
        assert_eq!((table.get("a").unwrap().version, table.unreadable()), (2, vec![]));
    }

    #[test]
    fn what_a_write_taught_is_not_undone_and_revives_nothing() {
        let table = Table::default();
        let learn = |object: Object<Volume>| match object.content {
            Content::Read(stored) => drop(table.learn(stored)),
            other => panic!("{other:?}"),
        };
        list(&table, [volume("a", 9, "listed")]);
        learn(volume("a", 11, "written"));
        table.apply(Update::Changed(volume("a", 10, "late")));
        assert_eq!(&*table.get("a").unwrap().image, "written");
        table.apply(Update::Deleted("a".into()));
        learn(volume("a", 12, "written"));
        assert!(table.all().is_empty());
    }

    #[test]
    fn a_subscriber_that_falls_behind_costs_no_memory_and_misses_no_record() {
        let table = Table::default();
        let mut changes = Box::pin(table.changes());
        table.apply(Update::Changed(volume("early", 1, "x")));
        (0..3 * BACKLOG as u64).for_each(|n| table.apply(Update::Changed(volume("busy", n, n.to_string()))));
        assert_eq!(table.changes.len(), BACKLOG);
        assert!(drain(&mut changes).contains(&"early x".into()));
    }

    #[test]
    fn nothing_holds_in_the_middle_of_a_list() {
        let table = Table::default();
        let mut has_it = Box::pin(table.wait_until(|table| table.get("a").is_some()));
        table.apply(Update::ListStarted);
        table.apply(Update::Listed(volume("a", 1, "x")));
        assert!(has_it.as_mut().now_or_never().is_none());
        table.apply(Update::ListEnded);
        assert!(has_it.now_or_never().is_some());
    }
}
