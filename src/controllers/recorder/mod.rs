//! Keeps the records from which `undelete` brings a claim back. No failure here stops a delete.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::images::{ImageToTrash, TrashObserver};
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, NamespacedName, Stored};
use crate::kubernetes::objects::{Claim, ClassFilter, Volume, VolumeManifest};
use crate::kubernetes::records::{DeletedClaim, Lifetime, TrashedVolume, UndeleteStage};
use crate::kubernetes::trashed::{Trashes, is_still_in_trash};
use crate::kubernetes::users::Evidence;

/// How long a delete waits for each of the two: learning whose image it is, and saving that.
const PATIENCE: Duration = Duration::from_secs(10);
/// Few, so that the claims of a whole namespace do not hold up the deletes and their part of the record.
const CLAIMS_AT_ONCE: usize = 4;
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
/// The two parts of a record, and the replicas, may meet.
const ROUNDS: usize = 4;

pub struct Recorder {
    context: Arc<Context>,
    classes: ClassFilter,
    /// The claims that were recorded since the last sweep.
    recorded: Mutex<HashSet<Uuid>>,
}

impl Recorder {
    pub fn new(context: Arc<Context>, classes: ClassFilter) -> Self {
        Self { context, classes, recorded: Mutex::default() }
    }

    pub async fn run(&self) {
        let record_claims = async {
            // The queue has no limit, since a watch does not wait, and a claim that is missed is gone.
            let mut queue = VecDeque::new();
            let mut claims = std::pin::pin!(self.context.store.claims.all_and_changes());
            let mut writes = FuturesUnordered::new();
            loop {
                while writes.len() < CLAIMS_AT_ONCE
                    && let Some(claim) = queue.pop_front()
                {
                    writes.push(self.record_claim(claim));
                }
                tokio::select! {
                    Some(claim) = claims.next() => {
                        if self.can_come_back(&claim) && self.recorded.lock().insert(claim.uid) {
                            queue.push_back(claim);
                        }
                    }
                    Some(()) = writes.next() => {}
                    else => return,
                }
            }
        };
        tokio::join!(record_claims, self.sweep_periodically());
    }

    fn trash_period(&self) -> Duration {
        self.context.images.policy().trash_period
    }

    /// Whether its data will outlive it: in the trash, in a hold, or behind a PV with Retain.
    fn can_come_back(&self, claim: &Claim) -> bool {
        let survives = |volume: &Volume| {
            let goes_to_the_trash = volume.is_in_tree() && !self.trash_period().is_zero();
            goes_to_the_trash || volume.hold.is_some() || !volume.reclaims_by_deleting
        };
        let volume = claim.remains.as_ref().and_then(|_| self.context.store.volumes.get(&claim.volume));
        volume.is_some_and(|volume| {
            volume.claim_uid == Some(claim.uid) && self.classes.serves(&volume.class) && survives(&volume)
        })
    }

    async fn record_claim(&self, claim: Arc<Stored<Claim>>) {
        let remains = claim.remains.as_ref().and_then(|json| serde_json::from_str(json).ok());
        let keep = |record: &mut DeletedClaim| record.claim.clone_from(&remains);
        if let Err(error) =
            self.amend((&claim.name, claim.uid, &claim.volume), self.trash_period(), keep).await
        {
            if error.is_passing() {
                self.recorded.lock().remove(&claim.uid);
            }
            tracing::warn!(claim = %claim.name, %error, "cannot record the claim for `undelete`");
        }
    }

    async fn record_volume(&self, volume: &Volume, trashing: &ImageToTrash<'_>) -> Result<(), ApiError> {
        let whole = self.context.reader.get::<VolumeManifest>(&volume.name).await?;
        let whole = whole.filter(|whole| whole.identity.uid == volume.uid && whole.is_released());
        let (Some(whole), Some(claim), Some(uid)) = (whole, &volume.claim, volume.claim_uid) else {
            return Ok(());
        };
        let period = Duration::from_secs(trashing.trash_seconds);
        let keep = |record: &mut DeletedClaim| {
            record.trashed = Some(TrashedVolume {
                volume: whole.record.clone(),
                fsid: trashing.fsid.into(),
                image_id: trashing.id.into(),
            });
            record.lifetime.expires = after(period);
        };
        self.amend((claim, uid, &volume.name), period, keep).await
    }

    async fn amend(
        &self,
        (claim, claim_uid, volume_name): (&NamespacedName, Uuid, &str),
        period: Duration,
        change: impl Fn(&mut DeletedClaim),
    ) -> Result<(), ApiError> {
        let claim_uid = claim_uid.to_string();
        let mut result = Ok(());
        for _ in 0..ROUNDS {
            let mut saved = self.context.records().open::<DeletedClaim>(&claim_uid).await?;
            let lifetime = Lifetime {
                claim_name: claim.to_string(),
                recorded: Timestamp::now(),
                claim_uid: claim_uid.clone(),
                volume_name: volume_name.into(),
                expires: after(period),
                stage: UndeleteStage::Deleted,
            };
            let mut record =
                saved.get().cloned().unwrap_or(DeletedClaim { lifetime, claim: None, trashed: None });
            change(&mut record);
            if saved.get() == Some(&record) {
                return Ok(());
            }
            result = saved.save(&record).await;
            if !result.as_ref().is_err_and(ApiError::is_conflict) {
                break;
            }
        }
        result
    }

    /// The one volume that has the image.
    async fn volume_of(&self, trashing: &ImageToTrash<'_>) -> Option<Volume> {
        let evidence = Evidence::stored(&self.context.store, trashing.image.name);
        let [only] = evidence.users(&self.context, trashing.image, None).await.volumes.try_into().ok()?;
        Some(*only.volume)
    }

    async fn sweep_periodically(&self) {
        let period = Some(self.trash_period()).filter(|period| !period.is_zero());
        loop {
            sleep(period.unwrap_or(SWEEP_INTERVAL).clamp(Duration::from_secs(1), SWEEP_INTERVAL)).await;
            self.recorded.lock().clear();
            if let Err(error) = self.sweep().await {
                tracing::debug!(%error, "cannot drop the expired records of deleted claims");
            }
        }
    }

    async fn sweep(&self) -> Result<(), ApiError> {
        let store = &self.context.store;
        let mut trashes = Trashes::new();
        for lifetime in self.context.records().list_readable::<Lifetime>().await? {
            let Lifetime { claim_uid, volume_name, expires, stage, .. } = &lifetime;
            // While the old PV is there, the claim can come back.
            let is_pending = store
                .volumes
                .get(volume_name)
                .is_some_and(|volume| volume.claim_uid == claim_uid.parse().ok());
            if *expires >= Timestamp::now() || *stage == UndeleteStage::Restoring || is_pending {
                continue;
            }
            let mut saved = self.context.records().open::<DeletedClaim>(claim_uid).await?;
            let Some(record) = saved.get().filter(|record| record.lifetime == lifetime) else { continue };
            // Our clock may be wrong, and an image that is kept past its period can still be brought back.
            let is_needed = match record.trashed.as_ref().filter(|_| *stage == UndeleteStage::Deleted) {
                Some(trashed) => is_still_in_trash(&self.context, trashed, &mut trashes).await,
                None => false,
            };
            if !is_needed {
                saved.delete().await?;
            }
        }
        Ok(())
    }
}

impl TrashObserver for Recorder {
    fn note<'a>(&'a self, trashing: ImageToTrash<'a>) -> BoxFuture<'a, Option<String>> {
        let noted = async move {
            let found = timeout(PATIENCE, self.volume_of(&trashing)).await;
            let volume = found.inspect_err(|error| tracing::warn!(image = trashing.image.name, %error, "cannot record the volume for `undelete`")).ok()??;
            let claim = volume.claim.as_ref()?.to_string();
            if volume.is_in_tree() {
                match timeout(PATIENCE, self.record_volume(&volume, &trashing)).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => {
                        tracing::warn!(claim, %error, "cannot record the volume for `undelete`")
                    }
                    Err(error) => tracing::warn!(claim, %error, "cannot record the volume for `undelete`"),
                }
            }
            Some(claim)
        };
        noted.boxed()
    }
}

fn after(period: Duration) -> Timestamp {
    Timestamp::now().checked_add(period).unwrap_or(Timestamp::MAX)
}
