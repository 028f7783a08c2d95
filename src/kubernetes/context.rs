//! What a feature works with, whether it is a controller or a command.

use std::sync::Arc;

use super::api::{
    ApiConnection, ApiError, ApiErrorKind, ClientOptions, ConfigError, Reader, Selection, Subject, Writer,
    record_of,
};
use super::volumes::{
    Causes, FreshReader, Location, Locator, LocatorOptions, Namesakes, Saved, SavedMove, SavedRecord, Sharer,
    Store, Volume, VolumeError, sharers,
};
use crate::images::{Images, Inspect};
use crate::model::Reason;

#[derive(Clone)]
pub struct ContextOptions {
    pub client: ClientOptions,
    pub locator: LocatorOptions,
    pub state_namespace: String,
    pub dry_run: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub struct Context {
    pub reader: Reader,
    pub writer: Writer,
    pub store: Store,
    pub locator: Locator,
    pub images: Arc<Images>,
    pub causes: Causes,
    pub state_namespace: String,
    /// For a Lease, whose renewal must not queue behind a burst of other requests.
    pub priority_client: kube::Client,
    fresh: FreshReader,
}

impl Context {
    /// For controllers. The store is empty, for watches to fill.
    pub fn unfilled(connection: &ApiConnection, options: ContextOptions, images: Arc<Images>) -> Self {
        Self::new(connection, options, images, false)
    }

    /// For commands. The store is filled once, and each Secret is read once.
    pub async fn listed(options: ContextOptions, images: Arc<Images>) -> Result<Self, StartError> {
        let context = Self::new(&ApiConnection::open(&options.client).await?, options, images, true);
        context.refresh().await?;
        Ok(context)
    }

    /// Fills the store anew.
    pub async fn refresh(&self) -> Result<(), ApiError> {
        let (Self { reader, store, .. }, all) = (self, Selection::default());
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
            causes: Causes::default(),
            state_namespace: options.state_namespace,
            priority_client: connection.priority_client(),
            fresh: FreshReader::default(),
            reader,
            images,
        }
    }

    pub async fn locate(&self, volume: &Volume) -> Result<Location, VolumeError> {
        self.locator.locate(volume, self.store.class(&volume.class).as_ref()).await
    }

    /// The volumes other than `except` that have the image, as far as the store knows.
    pub async fn sharers(&self, Location { image, route }: &Location, except: &str) -> Vec<Sharer> {
        let mut others = self.store.volumes.indexed(image.name.as_str());
        others.retain(|other| *other.name != *except);
        if others.is_empty() {
            return Vec::new();
        }
        let fsid = self.locator.fsid(route, &image.pool).await.ok();
        sharers(&self.locator, &self.store, (fsid.as_deref(), &image.pool), &others).await
    }

    /// For whatever destroys: the volumes with this image name, proven against the API server.
    pub async fn fresh_namesakes(&self, image_name: &str) -> Result<Namesakes, ApiError> {
        // In the middle of a move the record stands for the PV. One may begin or end while the PVs are read.
        let mut moves = self.unfinished_moves().await?;
        let mut namesakes =
            self.fresh.namesakes((&self.reader, &self.writer, &self.store), image_name).await?;
        moves.extend(self.unfinished_moves().await?);
        for SavedMove { in_tree, csi, replaced, volume, .. } in moves.iter().map(|saved| &saved.0) {
            let is_absent = namesakes.volumes.iter().all(|known| *known.name != **volume);
            if is_absent && [&*in_tree.image_name, &csi.image_name].contains(&image_name) {
                namesakes.volumes.extend(record_of(replaced)?);
            }
        }
        Ok(namesakes)
    }

    /// A server that may not read them cannot know of any.
    async fn unfinished_moves(&self) -> Result<Vec<SavedRecord<SavedMove>>, ApiError> {
        match Saved::list_unfinished(&self.reader, &self.state_namespace).await {
            Err(error) if error.kind == ApiErrorKind::Forbidden => Ok(Vec::new()),
            moves => moves,
        }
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
