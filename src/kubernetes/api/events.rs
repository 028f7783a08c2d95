//! core/v1 Events, which every Kubernetes takes.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use parking_lot::Mutex;
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};
use tokio::time::Instant;
use uuid::Uuid;

use super::name::{NamespacedName, split_key};

/// The same event is written again only after this long. The API server keeps one for an hour.
pub const REPEAT_AFTER: Duration = Duration::from_secs(600);
const MAX_MESSAGE_BYTES: usize = 1024;

/// docs/monitoring.md explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EnumIter, IntoStaticStr)]
pub enum EventReason {
    Resizing,
    FileSystemResizeRequired,
    VolumeResizeSuccessful,
    VolumeResizeFailed,
    VolumeResizeRefused,
    VolumeUnsupported,
    ImageTooSmall,
    ImageUnfinished,
    ImageInTrash,
    PoolOvercommitted,
    Provisioning,
    ProvisioningSucceeded,
    ProvisioningFailed,
    ProvisioningCleanupFailed,
    WaitingForOldProvisioner,
    VolumeDeleted,
    VolumeFailedDelete,
    VolumeMigrating,
    VolumeMigrated,
    VolumeNotMigrated,
    VolumeHeld,
    VolumeHandedBack,
    HoldFailed,
    Autogrowing,
    AutogrowRefused,
}

impl EventReason {
    pub(super) fn is_warning(self) -> bool {
        use EventReason::*;
        !matches!(
            self,
            Resizing
                | FileSystemResizeRequired
                | VolumeResizeSuccessful
                | Provisioning
                | ProvisioningSucceeded
                | VolumeDeleted
                | VolumeMigrating
                | VolumeMigrated
                | VolumeHeld
                | VolumeHandedBack
                | Autogrowing
        )
    }
}

/// The object that an event or a call is about.
#[derive(Clone)]
pub struct Subject {
    pub reference: ObjectReference,
    /// For people, like `claim default/data`.
    description: String,
}

impl Subject {
    pub fn new<K: Resource<DynamicType = ()>>(key: &str, uid: Uuid, description: String) -> Self {
        let (namespace, name) = split_key(key);
        let reference = ObjectReference {
            api_version: Some(K::api_version(&()).into()),
            kind: Some(K::kind(&()).into()),
            namespace: namespace.map(Into::into),
            name: Some(name.into()),
            uid: Some(uid.to_string()),
            ..Default::default()
        };
        Self { reference, description }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// An event that has yet to be written.
pub struct Notice {
    pub(super) subject: Subject,
    pub(super) reason: EventReason,
    pub(super) message: String,
    pub(super) time: jiff::Timestamp,
}

impl Notice {
    pub(super) fn compose(&self) -> (NamespacedName, Event) {
        let Self { subject, reason, message, time } = self;
        let name = format!("rbd-sidecar.{}", Uuid::new_v4().simple());
        let key = NamespacedName::new(subject.reference.namespace.as_deref().unwrap_or("default"), &name);
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..Default::default() },
            involved_object: subject.reference.clone(),
            type_: Some(if reason.is_warning() { "Warning" } else { "Normal" }.into()),
            reason: Some(<&str>::from(reason).into()),
            message: Some(message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into()),
            source: Some(EventSource { component: Some("rbd-sidecar".into()), host: None }),
            count: Some(1),
            first_timestamp: Some(Time(*time)),
            last_timestamp: Some(Time(*time)),
            ..Default::default()
        };
        (key, event)
    }
}

#[derive(Default)]
pub struct RecentEvents {
    hasher: RandomState,
    /// By a hash of the object and the reason: a hash of the last message, and when it was written.
    written: Mutex<HashMap<u64, (u64, Instant)>>,
}

impl RecentEvents {
    /// Remembers the event if it is.
    pub fn is_news(&self, subject: &Subject, reason: EventReason, message: &str) -> bool {
        let topic = self.topic(subject, reason);
        let message = self.hasher.hash_one(message);
        let mut written = self.written.lock();
        // Sweeping only a full table keeps the cost per event constant.
        if written.len() == written.capacity() {
            written.retain(|_, (_, at)| at.elapsed() < REPEAT_AFTER);
        }
        let is_repeat =
            written.get(&topic).is_some_and(|(last, at)| *last == message && at.elapsed() < REPEAT_AFTER);
        if !is_repeat {
            written.insert(topic, (message, Instant::now()));
        }
        !is_repeat
    }

    pub fn forget(&self, subject: &Subject, reasons: impl Fn(EventReason) -> bool) {
        let mut written = self.written.lock();
        for reason in EventReason::iter().filter(|&reason| reasons(reason)) {
            written.remove(&self.topic(subject, reason));
        }
    }

    fn topic(&self, subject: &Subject, reason: EventReason) -> u64 {
        self.hasher.hash_one((&subject.reference.uid, reason))
    }
}
