//! Deletes an image, but only while the API server confirms that no other volume has it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use super::plan::{KeepReason, keep_reason};
use super::{Provisioner, ProvisionerError};
use crate::images::{Call, Delete, Deleted, Destruction, Guard, ImageIdentity};
use crate::kubernetes::api::Subject;
use crate::kubernetes::locate::Location;
use crate::kubernetes::objects::Volume;
use crate::kubernetes::users::{Evidence, Unknown, Users};
use crate::kubernetes::{Intent, Verb};
use crate::model::{self, Error, Reason};

/// Removing a large image takes long, and giving up would not make it any faster.
const DELETE_TIMEOUT: Duration = Duration::from_secs(3600);

/// `owner` is the released volume whose image it is; `None` for an image that never got one.
pub async fn remove_image(
    provisioner: &Arc<Provisioner>,
    subject: &Subject,
    owner: Option<&Volume>,
    location: &Location,
) -> Result<Deleted, ProvisionerError> {
    let context = &*provisioner.shared.context;
    let Location { image, route } = location;
    let kept = |keep_reason| ProvisionerError::Kept(image.to_string(), keep_reason);
    let mut changes = std::pin::pin!(context.store.volumes.changes());
    let check = Arc::new(LastCheck {
        provisioner: provisioner.clone(),
        owner: owner.cloned(),
        found: Mutex::default(),
    });
    // What the store already knows costs no request, however often it is asked.
    let pool = context.locator.identify(route, &image.pool).await?;
    let known = context.store.volumes.indexed(image.name.as_str());
    let evidence = Evidence::stored(&context.store, image.name.as_str());
    if let Some(keep_reason) =
        check.keep_reason(&check.users(evidence, ImageIdentity::new(image, Some(&pool))).await)
    {
        return Err(kept(keep_reason));
    }

    let call = Call { guard: Some(check.clone()), ..route.call(subject, Some(DELETE_TIMEOUT)) };
    let job = Delete {
        image: image.clone(),
        expected_id: None,
        allow_missing: true,
        trash_period: None,
        orphan: None,
    };
    let intent = Intent { subject, verb: Verb::Delete, bytes: None };
    let is_news = |changed: &Volume| {
        *changed.image == *image.name.as_str() && !known.iter().any(|old| old.record == *changed)
    };
    let news = async { while changes.next().await.is_some_and(|changed| !is_news(&changed)) {} };
    // Leaving the call stops it, up to the moment of its write.
    let deleted = tokio::select! {
        biased;
        () = news => return Err(kept(KeepReason::Changed)),
        deleted = context.change_image(location, intent, context.images.delete(call, job)) => deleted,
    };
    deleted.map_err(|error| check.found.lock().take().map_or_else(|| error.into(), kept))
}

/// Asks again just before the write, and this time the API server.
struct LastCheck {
    provisioner: Arc<Provisioner>,
    owner: Option<Volume>,
    found: Mutex<Option<KeepReason>>,
}

impl LastCheck {
    async fn users(&self, evidence: Evidence, image: ImageIdentity<'_>) -> Users {
        evidence
            .users(&self.provisioner.shared.context, image, self.owner.as_ref().map(|owner| &*owner.name))
            .await
    }

    fn keep_reason(&self, users: &Users) -> Option<KeepReason> {
        keep_reason(&self.provisioner.name, self.owner.as_ref(), users)
    }

    async fn confirm(&self, image: ImageIdentity<'_>) -> model::Result<Vec<String>> {
        let users =
            self.users(Evidence::fresh(&self.provisioner.shared.context, image.name).await, image).await;
        if let Some(unknown) = users.unknown.iter().find(|unknown| matches!(unknown, Unknown::Api(_))) {
            return Err(unknown.into());
        }
        let Some(keep_reason) = self.keep_reason(&users) else { return Ok(Vec::new()) };
        let error = Error::new(Reason::Cancelled, keep_reason.to_string());
        *self.found.lock() = Some(keep_reason);
        Err(error)
    }
}

impl Guard for LastCheck {
    fn approve<'a>(&'a self, destruction: Destruction<'a>) -> BoxFuture<'a, model::Result<Vec<String>>> {
        self.confirm(destruction.image).boxed()
    }
}
