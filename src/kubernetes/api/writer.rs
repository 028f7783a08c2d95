//! The one way to change a Kubernetes object. No write lands on an object other than the one that it
//! was decided on, and in a dry run none is sent.

use std::sync::Arc;

use http::Request;
use k8s_openapi::api::core::v1::{Event, Namespace, Pod};
use kube::api::{
    DeleteParams, EvictParams, Patch, PatchParams, PostParams, Preconditions, PropagationPolicy,
};
use kube::{Client, Resource};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use uuid::Uuid;

use super::error::{ApiError, ApiErrorKind};
use super::events::{EventReason, Notice, RecentEvents, Subject};
use super::name::NamespacedName;
use super::object::{Object, Record, Stored, requests_for};

type BuiltRequest = Result<Request<Vec<u8>>, kube::core::request::Error>;

/// What must still hold when a patch lands. Otherwise it fails with a conflict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precondition {
    /// Nobody has changed the object since we read it.
    Unchanged,
    /// It has not been replaced by another of the same name.
    SameObject,
}

/// Whether the API server is only to say if it would accept the request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rehearsal {
    Yes,
    No,
}

pub struct Writer {
    client: Client,
    dry_run: bool,
    recent_events: RecentEvents,
}

impl Writer {
    pub fn new(client: Client, dry_run: bool) -> Self {
        Self { client, dry_run, recent_events: RecentEvents::default() }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    pub async fn create<K>(&self, key: &str, object: &impl Serialize) -> Result<(), ApiError>
    where
        K: Resource<DynamicType = ()>,
    {
        let body = json!(object).to_string().into_bytes();
        let request = requests_for::<K>(key).0.create(&PostParams::default(), body);
        self.send::<K, IgnoredAny>("create", key, request).await.map(drop)
    }

    /// Returns the object as the API server has it, or in a rehearsal would have it. A rehearsal is sent in a dry run too.
    pub async fn create_record<T: Record>(
        &self,
        key: &str,
        object: &impl Serialize,
        rehearsal: Rehearsal,
    ) -> Result<Option<Arc<Stored<T>>>, ApiError> {
        let params = PostParams { dry_run: rehearsal == Rehearsal::Yes, ..PostParams::default() };
        let request = requests_for::<T::Kind>(key).0.create(&params, json!(object).to_string().into_bytes());
        let created: Option<Object<T>> = match rehearsal {
            Rehearsal::Yes => Some(self.exchange::<T::Kind, _>("create", key, request).await?),
            Rehearsal::No => self.send::<T::Kind, _>("create", key, request).await?,
        };
        created.map_or(Ok(None), |created| created.content.into_record())
    }

    pub async fn ensure_namespace(&self, name: &str) -> Result<(), ApiError> {
        match self.create::<Namespace>(name, &json!({"metadata": {"name": name}})).await {
            // Whoever may not create it may still be allowed to work in it.
            Err(error) if matches!(error.kind, ApiErrorKind::Conflict | ApiErrorKind::Forbidden) => Ok(()),
            created => created,
        }
    }

    /// The object as the API server would have it after the patch. It is asked in a dry run too.
    pub async fn rehearse_patch<T: Record>(
        &self,
        object: &Stored<T>,
        patch: Value,
    ) -> Result<Option<Arc<Stored<T>>>, ApiError> {
        let key = &object.identity.key;
        let params = PatchParams::default().dry_run();
        let (requests, name) = requests_for::<T::Kind>(key);
        let request = requests.patch(name, &params, &Patch::Strategic(patch));
        self.exchange::<T::Kind, Object<T>>("update", key, request).await?.content.into_record()
    }

    /// Whether the API server would take the object once its name is free. It is asked in a dry run too.
    pub async fn rehearse_create<K>(&self, key: &str, object: &impl Serialize) -> Result<(), ApiError>
    where
        K: Resource<DynamicType = ()>,
    {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        let request = requests_for::<K>(key).0.create(&params, json!(object).to_string().into_bytes());
        match self.exchange::<K, IgnoredAny>("create", key, request).await {
            // The name is looked at last, after admission and validation.
            Err(error) if error.is_conflict() => Ok(()),
            answer => answer.map(drop),
        }
    }

    /// Unlike a delete, it respects disruption budgets.
    pub async fn evict(&self, pod: &NamespacedName, uid: Uuid, rehearsal: Rehearsal) -> Result<(), ApiError> {
        let dry_run = rehearsal == Rehearsal::Yes;
        let preconditions = Some(Preconditions { uid: Some(uid.to_string()), resource_version: None });
        let params = EvictParams {
            delete_options: Some(DeleteParams { dry_run, preconditions, ..DeleteParams::default() }),
            post_options: PostParams { dry_run, ..PostParams::default() },
        };
        let (requests, name) = requests_for::<Pod>(&pod.0);
        let request = requests.evict(name, &params);
        match rehearsal {
            Rehearsal::Yes => self.exchange::<Pod, IgnoredAny>("evict", &pod.0, request).await.map(drop),
            Rehearsal::No => self.send::<Pod, IgnoredAny>("evict", &pod.0, request).await.map(drop),
        }
    }

    /// A strategic merge patch. Returns the object as it now is; in a dry run, as it was.
    pub async fn patch<T: Record>(
        &self,
        object: &Arc<Stored<T>>,
        precondition: Precondition,
        mut patch: Value,
    ) -> Result<Arc<Stored<T>>, ApiError> {
        let is_status = patch.get("status").is_some();
        match precondition {
            Precondition::Unchanged => {
                patch["metadata"]["resourceVersion"] = object.version.to_string().into()
            }
            Precondition::SameObject => patch["metadata"]["uid"] = object.identity.uid.to_string().into(),
        }
        let key = &object.identity.key;
        let params = PatchParams::default();
        let patch = Patch::Strategic(patch);
        let (requests, name) = requests_for::<T::Kind>(key);
        let request = if is_status {
            requests.patch_subresource("status", name, &params, &patch)
        } else {
            requests.patch(name, &params, &patch)
        };
        let Some(written) = self.send::<T::Kind, Object<T>>("update", key, request).await? else {
            return Ok(object.clone());
        };
        Ok(written.content.into_record()?.unwrap_or_else(|| object.clone()))
    }

    /// Only if nobody has changed the object since we read it.
    pub async fn delete<T: Record>(&self, object: &Stored<T>) -> Result<(), ApiError> {
        self.delete_with::<T, IgnoredAny>(object, None).await.map(drop)
    }

    /// As `delete`, for a kind whose answer is the object. `None` in a dry run.
    pub async fn delete_record<T: Record>(
        &self,
        object: &Stored<T>,
    ) -> Result<Option<Arc<Stored<T>>>, ApiError> {
        let deleted = self.delete_with::<T, Object<T>>(object, None).await?;
        deleted.map_or(Ok(None), |deleted| deleted.content.into_record())
    }

    /// As `delete`, but what the object owns stays.
    pub async fn delete_alone<T: Record>(&self, object: &Stored<T>) -> Result<(), ApiError> {
        self.delete_with::<T, IgnoredAny>(object, Some(PropagationPolicy::Orphan)).await.map(drop)
    }

    /// Whether the API server would delete the object. It is asked in a dry run too.
    pub async fn rehearse_delete<T: Record>(&self, object: &Stored<T>) -> Result<(), ApiError> {
        let key = &object.identity.key;
        let params = DeleteParams::orphan().dry_run();
        let (requests, name) = requests_for::<T::Kind>(key);
        self.exchange::<T::Kind, IgnoredAny>("delete", key, requests.delete(name, &params)).await.map(drop)
    }

    async fn delete_with<T: Record, A: DeserializeOwned>(
        &self,
        object: &Stored<T>,
        propagation_policy: Option<PropagationPolicy>,
    ) -> Result<Option<A>, ApiError> {
        let params =
            DeleteParams { propagation_policy, ..DeleteParams::default() }.preconditions(Preconditions {
                uid: Some(object.identity.uid.to_string()),
                resource_version: Some(object.version.to_string()),
            });
        let key = &object.identity.key;
        let (requests, name) = requests_for::<T::Kind>(key);
        self.send::<T::Kind, A>("delete", key, requests.delete(name, &params)).await
    }

    /// Logs the event and writes it, unless it is a repeat.
    pub async fn publish(&self, subject: &Subject, reason: EventReason, message: String) {
        if let Some(notice) = self.announce(subject, reason, message) {
            self.deliver(notice).await;
        }
    }

    /// Logs the event, and returns it for `deliver`, unless it is a repeat.
    pub fn announce(&self, subject: &Subject, reason: EventReason, message: String) -> Option<Notice> {
        // The others report what was done, and a dry run does nothing.
        let is_true = reason.is_warning() || !self.dry_run;
        if !is_true || !self.recent_events.is_news(subject, reason, &message) {
            return None;
        }
        let object = subject.to_string();
        let name = <&str>::from(reason);
        let dry_run = self.dry_run.then_some(true);
        if reason.is_warning() {
            tracing::warn!(object, reason = name, note = message, dry_run, "event");
        } else {
            tracing::info!(object, reason = name, note = message, "event");
        }
        Some(Notice { subject: subject.clone(), reason, message, time: jiff::Timestamp::now() })
    }

    /// An event that cannot be written is only logged: the work matters more than the news of it.
    pub async fn deliver(&self, notice: Notice) {
        let (key, event) = notice.compose();
        if let Err(error) = self.create::<Event>(&key.0, &event).await {
            tracing::warn!(object = notice.subject.to_string(), %error, "cannot write an event");
            self.recent_events.forget(&notice.subject, |other| other == notice.reason);
        }
    }

    /// After a success, the same failure again is news.
    pub fn forget_warnings(&self, subject: &Subject) {
        self.recent_events.forget(subject, EventReason::is_warning);
    }

    /// `None` in a dry run.
    async fn send<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        verb: &str,
        key: &str,
        request: BuiltRequest,
    ) -> Result<Option<T>, ApiError> {
        if self.dry_run {
            tracing::debug!(verb, kind = &*K::kind(&()), key, "dry run: not writing");
            return Ok(None);
        }
        self.exchange::<K, T>(verb, key, request).await.map(Some)
    }

    async fn exchange<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        verb: &str,
        key: &str,
        request: BuiltRequest,
    ) -> Result<T, ApiError> {
        let answer = async { self.client.request(request.map_err(kube::Error::BuildRequest)?).await }.await;
        answer.map_err(|error| ApiError::new(format!("{verb} {} {key}", K::kind(&())), &error))
    }
}
