//! What a feature works with, whether it is a controller or a command.

use std::sync::Arc;

use super::api::{
    ApiConnection, ApiError, ClientOptions, ConfigError, EventReason, Reader, Selection, Subject, Writer,
};
use super::locate::{Location, Locator, LocatorOptions, VolumeError};
use super::objects::{FreshLists, Store, Volume};
use super::records::Records;
use super::summary::how_to_restore;
use crate::images::{Images, Inspect};
use crate::model::Reason;

#[derive(Clone)]
pub struct ContextOptions {
    pub client: ClientOptions,
    pub locator: LocatorOptions,
    pub state_namespace: String,
    pub dry_run: bool,
}

pub struct Context {
    pub reader: Reader,
    pub writer: Writer,
    pub store: Store,
    pub locator: Locator,
    pub images: Arc<Images>,

    pub state_namespace: String,
    /// For a Lease, whose renewal must not queue behind a burst of other requests.
    pub priority_client: kube::Client,
    pub fresh: FreshLists,
    /// Whether watches keep the store up to date.
    pub has_watches: bool,
}

impl Context {
    /// The store is empty, for watches to fill.
    pub fn for_controllers(connection: &ApiConnection, options: ContextOptions, images: Arc<Images>) -> Self {
        Self::new(connection, options, images, false)
    }

    /// Each Secret is read once, and ceph-csi's ConfigMap is searched for. The store is empty until `refresh`.
    pub async fn for_command(mut options: ContextOptions, images: Arc<Images>) -> Result<Self, ConfigError> {
        options.locator.searches = true;
        Ok(Self::new(&ApiConnection::open(&options.client).await?, options, images, true))
    }

    pub fn records(&self) -> Records<'_> {
        Records { reader: &self.reader, writer: &self.writer, namespace: &self.state_namespace }
    }

    /// Fills the store anew.
    pub async fn refresh(&self) -> Result<(), ApiError> {
        let Self { reader, store, .. } = self;
        let all = Selection::default();
        store.set_minor_version(reader.minor_version().await?);
        tokio::try_join!(
            reader.list(&all, |update| store.volumes.apply(update)),
            reader.list(&all, |update| store.claims.apply(update)),
            reader.list(&all, |update| store.classes.apply(update))
        )?;
        Ok(())
    }

    fn new(connection: &ApiConnection, options: ContextOptions, images: Arc<Images>, remember: bool) -> Self {
        let reader = Reader(connection.client());
        Self {
            writer: Writer::new(reader.0.clone(), options.dry_run),
            store: Store::default(),
            locator: Locator::new(reader.clone(), images.clone(), options.locator, remember),

            state_namespace: options.state_namespace,
            priority_client: connection.priority_client(),
            fresh: FreshLists::new(reader.clone()),
            has_watches: !remember,
            reader,
            images,
        }
    }

    pub async fn locate(&self, volume: &Volume) -> Result<Location, VolumeError> {
        self.locator.locate(volume, self.store.class(&volume.class).as_ref()).await
    }

    pub async fn report_image_in_trash(&self, volume: &Volume, image: &str, id: &str) {
        let message =
            format!("{}; it is not purged while volume {} exists", how_to_restore(image, id), volume.name);
        self.writer.publish(&self.store.subject_of(volume), EventReason::ImageInTrash, message).await;
    }

    /// Every change to an image passes here. A dry run reads the image instead, so that it shows which
    /// Secrets and monitors would fail, logs the `intent`, and ends with [`VolumeError::DryRun`].
    pub async fn change_image<T>(
        &self,
        Location { image, route }: &Location,
        Intent { subject, verb, bytes }: Intent<'_>,
        change: impl Future<Output = crate::model::Result<T>>,
    ) -> Result<T, VolumeError> {
        if !self.writer.is_dry_run() {
            return change.await.map_err(|error| route.explain(error));
        }
        let before_bytes = match self.locator.ask(route, subject, Inspect(image.clone())).await {
            Err(error) if error.ceph_reason() == Some(Reason::ImageNotFound) && verb != Verb::Grow => None,
            info => Some(info?.layout.size),
        };
        let after_bytes = bytes.and(bytes.max(before_bytes));
        tracing::info!(object = subject.to_string(), %image, before_bytes, after_bytes, "dry run: would {verb}");
        Err(VolumeError::DryRun)
    }
}

/// What a change to an image is for.
pub struct Intent<'a> {
    pub subject: &'a Subject,
    pub verb: Verb,
    /// The size that the image is to have at least.
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Provision,
    Grow,
    Delete,
}
