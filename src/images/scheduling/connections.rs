//! Warm connections, one per monitors, user and key.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::blocking::blocking;
use super::connect::connect;
use super::shares::{self, KnownCluster};
use super::threads::{Spare, Threads};
use crate::ceph::Rados;
use crate::images::ImageSettings;
use crate::model::{Credentials, Error, Reason, Result};
use crate::telemetry::{ConnectionState, Metrics};

pub struct CephConnection {
    pub rados: Rados,
    pub fsid: String,
    /// Declared after `rados`, so it is returned only once the client's threads are gone.
    _client: OwnedSemaphorePermit,
}

/// A reference to a connection. Shutting one down blocks, so the last reference does it on a thread for that.
#[derive(Clone)]
pub struct Handle(Option<Arc<CephConnection>>);

impl std::ops::Deref for Handle {
    type Target = CephConnection;

    fn deref(&self) -> &CephConnection {
        self.0.as_ref().expect("emptied only by drop")
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take().and_then(Arc::into_inner)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(move || drop(connection));
        }
    }
}

/// Everyone who arrives during an attempt to connect shares its result.
type Attempt = Shared<BoxFuture<'static, Result<Handle>>>;

/// The place of one set of credentials. It outlives their connections, so that its limits also
/// count calls that hang on a connection which has been replaced.
pub struct ConnectionSlot {
    credentials: Option<Credentials>,
    settings: Arc<ImageSettings>,
    clients: Arc<Semaphore>,
    attempt: Mutex<Option<Attempt>>,
    separate: tokio::sync::Mutex<()>,
    last_used: Mutex<Instant>,
    fsid: Mutex<Option<String>>,
    calls: AtomicUsize,
    pub threads: Threads,
}

impl ConnectionSlot {
    pub async fn connection(self: &Arc<Self>) -> Result<Handle> {
        let attempt = {
            let mut current = self.attempt.lock();
            current.take_if(|attempt| matches!(attempt.peek(), Some(Err(_))));
            current.get_or_insert_with(|| self.start_connecting()).clone()
        };
        attempt.await
    }

    /// A connection for one use. They are made one at a time, so that they cannot crowd out the warm ones.
    pub async fn separate_connection(self: &Arc<Self>) -> Result<Handle> {
        let _turn = self.separate.lock().await;
        self.start_connecting().await
    }

    fn start_connecting(self: &Arc<Self>) -> Attempt {
        let slot = self.clone();
        let connecting = async move {
            let client = slot.clients.clone().acquire_owned().await.map_err(internal)?;
            blocking(move || {
                let rados = connect(&slot.settings, slot.credentials.as_ref())?;
                let fsid = rados.fsid().map_err(internal)?;
                *slot.fsid.lock() = Some(fsid.clone());
                tracing::info!(fsid, client = rados.client_id(), "connected to Ceph");
                Ok(Handle(Some(Arc::new(CephConnection { rados, fsid, _client: client }))))
            })
            .await
        };
        let attempt = connecting.boxed().shared();
        // Finishes even if every caller leaves, so that the next one finds no stale failure.
        tokio::spawn(attempt.clone());
        attempt
    }

    /// Makes the next call connect anew, unless another call has already seen to that.
    pub fn discard(&self, connection: &CephConnection) {
        let is_current = |attempt: &mut Attempt| matches!(attempt.peek(), Some(Ok(handle)) if std::ptr::eq(&**handle, connection));
        self.attempt.lock().take_if(is_current);
    }

    fn state(&self) -> ConnectionState {
        match self.attempt.lock().as_ref().map(Shared::peek) {
            Some(None) => ConnectionState::Connecting,
            Some(Some(Ok(_))) => ConnectionState::Connected,
            Some(Some(Err(_))) | None => ConnectionState::Failed,
        }
    }

    pub fn knows_its_cluster(&self) -> bool {
        self.fsid.lock().is_some()
    }

    fn cluster(&self) -> KnownCluster<'_> {
        KnownCluster {
            monitors: self.credentials.as_ref().map(|given| &given.monitors),
            fsid: self.fsid.lock().clone(),
        }
    }

    /// Its calls. An attempt to connect that they have all left still holds the slot, and counts as one.
    fn load(&self) -> usize {
        self.calls.load(Ordering::Relaxed).max((self.state() == ConnectionState::Connecting).into())
    }

    fn is_busy(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }
}

type Slots = HashMap<Option<Credentials>, Arc<ConnectionSlot>>;

/// A call's use of a slot, which counts towards its cluster's share until it is dropped.
pub struct Admission(Arc<ConnectionSlot>);

impl std::ops::Deref for Admission {
    type Target = Arc<ConnectionSlot>;

    fn deref(&self) -> &Arc<ConnectionSlot> {
        &self.0
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.calls.fetch_sub(1, Ordering::Relaxed);
    }
}

pub struct Connections {
    settings: Arc<ImageSettings>,
    metrics: Arc<Metrics>,
    slots: Mutex<Slots>,
    /// librados clients alive: those in slots, and replaced ones that are still winding down.
    clients: Arc<Semaphore>,
    spare_threads: Arc<Spare>,
}

impl Connections {
    pub fn new(settings: Arc<ImageSettings>, metrics: Arc<Metrics>) -> Self {
        let clients =
            Arc::new(Semaphore::new(settings.max_connections + settings.max_connections.div_ceil(2)));
        Self { settings, metrics, slots: Mutex::default(), clients, spare_threads: Spare::new() }
    }

    pub fn admit(&self, credentials: &Option<Credentials>) -> Result<Admission> {
        let mut slots = self.slots.lock();
        let slot = slots.get(credentials).cloned().unwrap_or_else(|| self.new_slot(credentials));
        let cluster = slot.cluster();
        let others =
            slots.values().filter(|other| !Arc::ptr_eq(other, &slot) && other.cluster().is_same_as(&cluster));
        let calls_on_others = Vec::from_iter(others.map(|other| other.load()));
        shares::check(slot.load(), &calls_on_others, self.settings.max_connections)?;
        if !slots.contains_key(credentials) {
            self.make_room(&mut slots)?;
            slots.insert(credentials.clone(), slot.clone());
        }
        *slot.last_used.lock() = Instant::now();
        slot.calls.fetch_add(1, Ordering::Relaxed);
        Ok(Admission(slot))
    }

    fn new_slot(&self, credentials: &Option<Credentials>) -> Arc<ConnectionSlot> {
        Arc::new(ConnectionSlot {
            credentials: credentials.clone(),
            settings: self.settings.clone(),
            clients: self.clients.clone(),
            attempt: Mutex::default(),
            separate: Default::default(),
            last_used: Mutex::new(Instant::now()),
            fsid: Mutex::default(),
            calls: AtomicUsize::new(0),
            threads: Threads::new(self.spare_threads.clone(), self.settings.ceph_timeout),
        })
    }

    fn make_room(&self, slots: &mut Slots) -> Result<()> {
        let limit = self.settings.max_connections;
        if slots.len() < limit {
            return Ok(());
        }
        let unused = slots.values().filter(|slot| !slot.is_busy());
        let Some(least_useful) =
            unused.min_by_key(|slot| (slot.state() == ConnectionState::Connected, *slot.last_used.lock()))
        else {
            let message = format!(
                "calls are using all of the {limit} Ceph connections; try again, or raise --max-connections"
            );
            return Err(Error::new(Reason::Overloaded, message));
        };
        slots.remove(&least_useful.credentials.clone());
        Ok(())
    }

    pub fn close_idle(&self) {
        let mut slots = self.slots.lock();
        slots.retain(|_, slot| {
            // Having no cluster of one's own is no failure to report.
            let unconfigured = |attempt: &Attempt| matches!(attempt.peek(), Some(Err(error)) if error.reason == Reason::ClusterNotConfigured);
            let wanted = slot.last_used.lock().elapsed() < self.settings.idle_time && !slot.attempt.lock().as_ref().is_some_and(unconfigured);
            wanted || slot.is_busy()
        });
        self.metrics.set_connections(&slots.values().map(|slot| slot.state()).collect::<Vec<_>>());
    }
}

fn internal(error: impl std::fmt::Display) -> Error {
    Error::new(Reason::Internal, format!("cannot open a Ceph connection: {error}"))
}
