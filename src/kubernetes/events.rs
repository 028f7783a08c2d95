//! Writes core/v1 Events, which every Kubernetes takes, and logs them too.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};
use tokio::time::Instant;

use super::problem::describe;
use super::records::{Claim, Volume};

/// The same event is written again only after this long. The API server keeps one for an hour.
pub const REPEAT_AFTER: Duration = Duration::from_secs(600);
const MAX_MESSAGE_BYTES: usize = 1024;

/// docs/events.md explains each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EnumIter, IntoStaticStr)]
pub enum EventReason {
    Resizing,
    FileSystemResizeRequired,
    VolumeResizeSuccessful,
    VolumeResizeFailed,
    VolumeResizeRefused,
    VolumeUnsupported,
    Provisioning,
    ProvisioningSucceeded,
    ProvisioningFailed,
    ProvisioningCleanupFailed,
    WaitingForOldProvisioner,
    VolumeDeleted,
    VolumeFailedDelete,
}

impl EventReason {
    fn is_warning(self) -> bool {
        use EventReason::*;
        !matches!(
            self,
            Resizing
                | FileSystemResizeRequired
                | VolumeResizeSuccessful
                | Provisioning
                | ProvisioningSucceeded
                | VolumeDeleted
        )
    }
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Claim(&'a Claim),
    Volume(&'a Volume),
}

impl Subject<'_> {
    pub fn reference(self) -> ObjectReference {
        let (kind, namespace, name, uid) = match self {
            Self::Claim(claim) => {
                ("PersistentVolumeClaim", Some(&claim.name.namespace), &claim.name.name, &claim.uid)
            }
            Self::Volume(volume) => ("PersistentVolume", None, &volume.name, &volume.uid),
        };
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            namespace: namespace.cloned(),
            name: Some(name.clone()),
            uid: Some(uid.clone()),
            ..Default::default()
        }
    }
}

impl std::fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Claim(claim) => write!(f, "claim {}", claim.name),
            Self::Volume(volume) => write!(f, "volume {}", volume.name),
        }
    }
}

pub struct Events {
    client: Client,
    dry_run: bool,
    hasher: RandomState,
    /// By a hash of the object and the reason: a hash of the last message, and when it was written.
    recent: Mutex<HashMap<u64, (u64, Instant)>>,
}

impl Events {
    pub fn new(client: Client, dry_run: bool) -> Self {
        Self { client, dry_run, hasher: RandomState::new(), recent: Mutex::default() }
    }

    /// An event that cannot be written is only logged: the work matters more than the news of it.
    pub async fn publish(&self, subject: Subject<'_>, reason: EventReason, mut message: String) {
        let reference = subject.reference();
        let topic = self.hasher.hash_one((&reference.uid, reason));
        if !self.is_news(topic, self.hasher.hash_one(&message)) {
            return;
        }
        let (object, name, dry_run) =
            (subject.to_string(), <&str>::from(reason), self.dry_run.then_some(true));
        if reason.is_warning() {
            tracing::warn!(object, reason = name, note = message, dry_run, "event");
        } else {
            tracing::info!(object, reason = name, note = message, dry_run, "event");
        }
        if self.dry_run {
            return;
        }

        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let api = Api::<Event>::namespaced(
            self.client.clone(),
            reference.namespace.as_deref().unwrap_or("default"),
        );
        let now = Some(Time(jiff::Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("rbd-sidecar.{}", uuid::Uuid::new_v4().simple())),
                ..Default::default()
            },
            involved_object: reference,
            type_: Some(if reason.is_warning() { "Warning" } else { "Normal" }.into()),
            reason: Some(name.into()),
            message: Some(message),
            source: Some(EventSource { component: Some("rbd-sidecar".into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        };
        if let Err(error) = api.create(&PostParams::default(), &event).await {
            tracing::warn!(object, error = describe(&error), "cannot write an event");
            self.recent.lock().remove(&topic);
        }
    }

    /// After a success, the same failure again is news.
    pub fn forget_warnings(&self, subject: Subject<'_>) {
        let (uid, mut recent) = (subject.reference().uid, self.recent.lock());
        for reason in EventReason::iter().filter(|reason| reason.is_warning()) {
            recent.remove(&self.hasher.hash_one((&uid, reason)));
        }
    }

    fn is_news(&self, topic: u64, message: u64) -> bool {
        let mut recent = self.recent.lock();
        if recent.len() == recent.capacity() {
            recent.retain(|_, (_, written)| written.elapsed() < REPEAT_AFTER);
        }
        let is_repeat = recent
            .get(&topic)
            .is_some_and(|(last, written)| *last == message && written.elapsed() < REPEAT_AFTER);
        if !is_repeat {
            recent.insert(topic, (message, Instant::now()));
        }
        !is_repeat
    }
}
