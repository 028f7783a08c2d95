//! A live copy of the objects of one kind, as small records.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Debug;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::problem::{Problem, describe};
use super::records::{Claim, Class, Volume};
use crate::telemetry::Readiness;

/// One page of whole objects is in memory at a time.
pub const PAGE_SIZE: u32 = 250;
const RELIST: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times()
    .with_jitter();

pub trait Record: PartialEq + Sized {
    type Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static;
    const PLURAL: &'static str;

    fn from_object(object: Self::Object) -> Option<Self>;
    /// A second way to look it up.
    fn index(&self) -> String;
}

impl Record for Volume {
    type Object = PersistentVolume;
    const PLURAL: &'static str = "persistentvolumes";

    fn from_object(object: PersistentVolume) -> Option<Self> {
        Self::read(object)
    }

    fn index(&self) -> String {
        self.image_key()
    }
}

impl Record for Claim {
    type Object = PersistentVolumeClaim;
    const PLURAL: &'static str = "persistentvolumeclaims";

    fn from_object(object: PersistentVolumeClaim) -> Option<Self> {
        Self::read(object)
    }

    fn index(&self) -> String {
        self.volume.clone()
    }
}

impl Record for Class {
    type Object = StorageClass;
    const PLURAL: &'static str = "storageclasses";

    fn from_object(object: StorageClass) -> Option<Self> {
        Self::read(object)
    }

    fn index(&self) -> String {
        self.provisioner.clone()
    }
}

/// A record as it was at one resourceVersion.
pub struct Stored<T> {
    /// `NAME` or `NAMESPACE/NAME`.
    pub key: Arc<str>,
    pub version: String,
    record: T,
}

impl<T: Record> Stored<T> {
    pub fn read(object: T::Object) -> Option<Arc<Self>> {
        let (key, version) = (key_of(&object), object.meta().resource_version.clone()?);
        Some(Arc::new(Self { key, version, record: T::from_object(object)? }))
    }

    fn is_older_than(&self, other: &Self) -> bool {
        (self.version.len(), &self.version) < (other.version.len(), &other.version)
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.record
    }
}

fn key_of(object: &impl Resource) -> Arc<str> {
    let name = object.meta().name.as_deref().unwrap_or_default();
    object
        .meta()
        .namespace
        .as_ref()
        .map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}").into())
}

pub struct Table<T> {
    rows: Mutex<Rows<T>>,
    /// False from a failed watch until the next full list.
    is_current: watch::Sender<bool>,
}

struct Rows<T> {
    by_key: HashMap<Arc<str>, Arc<Stored<T>>>,
    index: BTreeSet<(Box<str>, Arc<str>)>,
    subscribers: Vec<UnboundedSender<Arc<Stored<T>>>>,
}

impl<T: Record> Rows<T> {
    fn set(&mut self, key: &Arc<str>, new: Option<Arc<Stored<T>>>) {
        let old = self.by_key.remove(key);
        if let Some(old) = &old {
            self.index.remove(&(old.index().into(), key.clone()));
        }
        if let Some(new) = &new {
            self.index.insert((new.index().into(), new.key.clone()));
            self.by_key.insert(new.key.clone(), new.clone());
        }
        if old.as_ref().map(|old| &old.record) != new.as_ref().map(|new| &new.record) {
            let changed = [old, new];
            self.subscribers.retain(|subscriber| {
                changed.iter().flatten().all(|row| subscriber.unbounded_send(row.clone()).is_ok())
            });
        }
    }

    /// The watch lags behind our own writes, and must not undo what we learnt from them.
    fn set_unless_older(&mut self, new: &Arc<Stored<T>>) {
        if self.by_key.get(&new.key).is_none_or(|old| old.is_older_than(new)) {
            self.set(&new.key, Some(new.clone()));
        }
    }
}

impl<T: Record> Table<T> {
    pub fn new() -> Self {
        let rows = Rows { by_key: HashMap::new(), index: BTreeSet::new(), subscribers: Vec::new() };
        Self { rows: Mutex::new(rows), is_current: watch::Sender::new(false) }
    }

    pub fn get(&self, key: &str) -> Option<Arc<Stored<T>>> {
        self.rows.lock().by_key.get(key).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Stored<T>>> {
        self.rows.lock().by_key.values().cloned().collect()
    }

    pub fn indexed(&self, index: &str) -> Vec<Arc<Stored<T>>> {
        let rows = self.rows.lock();
        let matches =
            rows.index.range((index.into(), "".into())..).take_while(|(found, _)| **found == *index);
        matches.filter_map(|(_, key)| rows.by_key.get(key).cloned()).collect()
    }

    pub fn is_current(&self) -> bool {
        *self.is_current.borrow()
    }

    /// From now on, both sides of each change to a field that we keep.
    pub fn changes(&self) -> UnboundedReceiver<Arc<Stored<T>>> {
        let (sender, receiver) = unbounded();
        self.rows.lock().subscribers.push(sender);
        receiver
    }

    /// Every record, and then the changes.
    pub fn all_and_changes(&self) -> impl Stream<Item = Arc<Stored<T>>> + use<T> {
        let changes = self.changes();
        futures::stream::iter(self.all()).chain(changes)
    }

    /// Takes in what the API server has just answered, so that the next decision need not wait for the watch.
    pub fn learn(&self, object: T::Object) -> Result<Arc<Stored<T>>, Problem> {
        let stored = Stored::read(object).ok_or(Problem::Conflict)?;
        let mut rows = self.rows.lock();
        // If the watch has seen it deleted, nothing would ever remove it again.
        if rows.by_key.contains_key(&stored.key) {
            rows.set_unless_older(&stored);
        }
        Ok(stored)
    }

    /// Lists, then watches, until either fails.
    async fn mirror(&self, client: &Client, readiness: &Readiness) -> watcher::Error {
        let config = watcher::Config::default().page_size(PAGE_SIZE);
        let mut events = std::pin::pin!(watcher::watcher(Api::<T::Object>::all(client.clone()), config));
        let mut unlisted = HashSet::new();
        loop {
            let event = match events.next().await {
                Some(Ok(event)) => event,
                Some(Err(error)) => return error,
                None => return watcher::Error::NoResourceVersion,
            };
            let mut rows = self.rows.lock();
            match event {
                Event::Init => unlisted = rows.by_key.keys().cloned().collect(),
                // A list is the truth even if its versions are lower, as after a restore of etcd.
                Event::InitApply(object) => {
                    let key = key_of(&object);
                    unlisted.remove(&key);
                    rows.set(&key, Stored::read(object));
                }
                Event::InitDone => {
                    std::mem::take(&mut unlisted).iter().for_each(|key| rows.set(key, None));
                    self.is_current.send_replace(true);
                    readiness.done(T::PLURAL);
                }
                Event::Apply(object) => {
                    Stored::read(object).iter().for_each(|stored| rows.set_unless_older(stored))
                }
                Event::Delete(object) => rows.set(&key_of(&object), None),
            }
        }
    }

    pub async fn follow(&self, client: &Client, readiness: &Readiness) {
        let mut delays = RELIST.build();
        loop {
            let started = Instant::now();
            let error = match self.mirror(client, readiness).await {
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error) => describe(&error),
                other => other.to_string(),
            };
            self.is_current.send_replace(false);
            tracing::warn!(resource = T::PLURAL, error, "waiting for the Kubernetes API");
            readiness.wait_for(T::PLURAL, error);
            if started.elapsed() > Duration::from_secs(30) {
                delays = RELIST.build();
            }
            sleep(delays.next().unwrap_or_default()).await;
        }
    }

    /// Ends when the watch has failed and the table has been listed anew.
    pub async fn reloaded(&self) {
        let _ = self.is_current.subscribe().wait_for(|&current| !current).await;
        self.loaded().await;
    }

    /// Has the controllers look at every record again.
    pub fn announce_all(&self) {
        let Rows { by_key, subscribers, .. } = &mut *self.rows.lock();
        subscribers
            .retain(|subscriber| by_key.values().all(|row| subscriber.unbounded_send(row.clone()).is_ok()));
    }

    pub async fn loaded(&self) {
        let _ = self.is_current.subscribe().wait_for(|&current| current).await;
    }
}
