//! Removes one piece of waste. Each job checks again, under its lease, that nothing has come to use it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::CALLER;
use super::waste::{Removal, Waste, WasteKind, WasteState};
use crate::images::{
    Call, Delete, Deleted, ForgetJournalEntry, ListSnapshots, Orphan, Purged, Target, USUAL_TRASH_PERIOD,
};
use crate::kubernetes::Context;
use crate::kubernetes::api::Stored;
use crate::kubernetes::holds::hand_back;
use crate::kubernetes::locate::{Location, Route, VolumeError};
use crate::kubernetes::objects::{Volume, VolumeManifest};
use crate::kubernetes::records::{DeletedClaim, TrashedVolume};
use crate::kubernetes::steps::{Patience, pause};
use crate::kubernetes::users::KubernetesGuard;
use crate::model::{Error, Pool, Reason, SnapshotRef};

/// A purge takes as long as its images are large.
const TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// The new state, and a note.
type Removed = (WasteState, Option<String>);

pub struct Remover<'a> {
    context: &'a Context,
    patience: &'a Patience,
    guard: Arc<KubernetesGuard>,
    csi_instance: &'a str,
    min_age: SignedDuration,
    purges: HashMap<(Target, Pool), Result<Purged, Error>>,
}

impl<'a> Remover<'a> {
    pub fn new(
        context: &'a Arc<Context>,
        patience: &'a Patience,
        csi_instance: &'a str,
        min_age: SignedDuration,
    ) -> Self {
        let guard = Arc::new(KubernetesGuard::new(true));
        guard.connect(context.clone());
        Self { context, patience, guard, csi_instance, min_age, purges: HashMap::new() }
    }

    fn call(&self, route: &Route) -> Call {
        Call { guard: Some(self.guard.clone()), ..route.call(CALLER, Some(TIMEOUT)) }
    }

    /// `None` if it is not for this run to remove.
    pub async fn remove(&mut self, waste: &Waste, is_named: bool) -> Result<Option<Removed>, VolumeError> {
        Ok(Some(match (&waste.removal, &waste.image) {
            (Some(Removal::Trash), Some(location)) => self.trash(waste, location).await?,
            (Some(Removal::Discard(volume)), Some(location)) => {
                self.delete_volume(waste, volume, location).await?;
                self.trash(waste, location).await?
            }
            (Some(Removal::EndHold(volume)), _) => {
                hand_back(self.context, volume, None).await?;
                (WasteState::HandedBack, Some("ceph-csi now deletes it for good".into()))
            }
            (Some(Removal::Forget(route, pool, key)), _) => {
                let job = ForgetJournalEntry { pool: pool.clone(), key: key.clone(), min_age: self.min_age };
                self.context.images.run(self.call(route), job).await?;
                (WasteState::Removed, None)
            }
            // A purge takes all that has expired in its pool, which is more than was named.
            (Some(Removal::Expire(route, pool)), _) if !is_named => self.expire(waste, route, pool).await?,
            _ => return Ok(None),
        }))
    }

    async fn trash(
        &self,
        waste: &Waste,
        Location { image, route }: &Location,
    ) -> Result<Removed, VolumeError> {
        let job = Delete {
            image: image.clone(),
            expected_id: waste.id.as_deref().map(str::parse).transpose()?,
            allow_missing: false,
            trash_period: Some(USUAL_TRASH_PERIOD),
            orphan: Some(Orphan {
                csi_instance: self.csi_instance.into(),
                former_claim: waste.claim.clone(),
            }),
        };
        Ok(match self.context.images.delete(self.call(route), job).await? {
            Deleted::Trashed { entry, .. } => {
                let undo = match waste.kind {
                    WasteKind::ReleasedVolume => "`rbd-sidecar undelete`".into(),
                    _ => format!("`rbd-sidecar restore {image} --id {}`", entry.id),
                };
                (
                    WasteState::Trashed,
                    Some(format!(
                        "{undo} brings it back until {}; from then on `cleanup --apply` or a server frees its space",
                        entry.expires
                    )),
                )
            }
            Deleted::Removed { .. } | Deleted::AlreadyMissing => (WasteState::Removed, None),
        })
    }

    /// The PV goes first, and is saved for `undelete`. A kill then leaves an orphan, which the next run lists.
    async fn delete_volume(
        &self,
        waste: &Waste,
        volume: &Stored<Volume>,
        location: &Location,
    ) -> Result<(), VolumeError> {
        let Context { reader, writer, locator, .. } = self.context;
        let refusal = |why: &str| VolumeError::from(Error::new(Reason::ImageBound, why));
        let whole =
            reader.get::<VolumeManifest>(&volume.name).await?.filter(|whole| whole.version == volume.version);
        let whole = whole.ok_or_else(|| refusal("its PV has just changed; look at it again"))?;
        let fsid = locator.fsid(&location.route, &location.image.pool).await?;
        let trashed = TrashedVolume {
            volume: whole.record.clone(),
            fsid,
            image_id: waste.id.clone().unwrap_or_default(),
        };
        let mut saved = self.context.records().open(&DeletedClaim::key_of(&whole)).await?;
        let record =
            DeletedClaim::of_survivor(trashed, saved.get(), waste.since.unwrap_or_else(Timestamp::now));
        saved.save(&record).await?;
        writer.delete(&whole).await?;
        let since = Instant::now();
        while reader.get::<Volume>(&volume.name).await?.is_some() {
            if !self.patience.lasts(since) {
                return Err(refusal(
                    "its PV is being deleted and has not gone, so the image stays; see the PV's finalizers",
                ));
            }
            pause(since).await;
        }
        Ok(())
    }

    async fn expire(&mut self, waste: &Waste, route: &Route, pool: &Pool) -> Result<Removed, VolumeError> {
        let key = (route.target.clone(), pool.clone());
        if !self.purges.contains_key(&key) {
            let purged = self.context.images.purge_expired(self.call(route), pool).await;
            self.purges.insert(key.clone(), purged);
        }
        let purged = self.purges[&key].as_ref().map_err(Clone::clone)?;
        if let Some(kept) = purged.kept.iter().find(|kept| Some(&kept.id) == waste.id.as_ref()) {
            return Err(kept.error.clone().into());
        }
        let is_gone = match waste.name.parse() {
            Ok(SnapshotRef { image, name }) => {
                let (_, left) =
                    self.context.locator.ask(route, CALLER, ListSnapshots { image, trash_id: None }).await?;
                left.iter().all(|listed| listed.snapshot.name != name.as_str())
            }
            Err(_) => purged.removed.iter().any(|entry| Some(&entry.id) == waste.id.as_ref()),
        };
        Ok(if is_gone {
            (WasteState::Removed, None)
        } else {
            (WasteState::Kept, Some("it has a user, or is not due by Ceph's clock".into()))
        })
    }
}
