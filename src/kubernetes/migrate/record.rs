//! Keeps a move's saved record, which for a while is the only copy of its PV.

use super::Migration;

use super::obstacle::ObstacleReason as Reason;

use super::swap::Swap;
use crate::kubernetes::api::{ApiError, ApiErrorKind, EventReason};
use crate::kubernetes::volumes::{Saveable, Saved, SavedMove, SavedRecord};

impl Migration<'_> {
    /// `stored` is the ConfigMap as it was last seen, which saves a request if it is still so.
    pub(super) async fn save<T: Saveable>(
        &self,
        record: &T,
        stored: &mut Option<SavedRecord<T>>,
    ) -> Result<(), ApiError> {
        let (writer, namespace) = (&self.context.writer, &self.context.state_namespace);
        *stored = match Saved::put(writer, namespace, stored.as_ref(), record).await {
            Err(error) if matches!(error.kind, ApiErrorKind::Conflict | ApiErrorKind::NotFound) => {
                Saved::put(writer, namespace, self.stored(record.name()).await?.as_ref(), record).await?
            }
            written => written?,
        };
        Ok(())
    }

    pub(super) async fn drop_record<T: Saveable>(&self, name: &str) -> Result<(), ApiError> {
        match self.stored::<T>(name).await? {
            Some(stored) => self.context.writer.delete(&stored).await,
            None => Ok(()),
        }
    }

    pub(super) async fn stored<T: Saveable>(&self, name: &str) -> Result<Option<SavedRecord<T>>, ApiError> {
        Saved::get(&self.context.reader, &self.context.state_namespace, name).await
    }

    /// Writes the record again if it has gone, as with its namespace. Failing that, the PV has to come back.
    pub(super) async fn keep_record(&self, swap: &mut Swap) {
        match self.save_if_missing(swap).await {
            Err(error) if !error.is_passing() => {
                swap.fail(Reason::Failed.because(format!("its record is gone: {error}")))
            }
            _ => {}
        }
    }

    /// For a move that the run leaves unfinished. The terminal may be gone, so the claim gets an event too.
    pub(super) async fn hand_over(&self, swap: &mut Swap) {
        if swap.may_lack_volume && self.save_if_missing(swap).await.is_err() {
            swap.entry.keep_last_copy(&swap.record);
        }
        let cause = swap.entry.verdict.obstacles.first().map_or("", |obstacle| &obstacle.detail);
        let message = format!(
            "the move of volume {} is unfinished: {cause}; run `rbd-sidecar migrate` again",
            swap.record.volume
        );
        self.publish(&swap.record, EventReason::VolumeNotMigrated, message).await;
    }

    async fn save_if_missing(&self, swap: &mut Swap) -> Result<(), ApiError> {
        swap.stored = self.stored::<SavedMove>(&swap.record.volume).await?;
        if swap.stored.is_none() { self.save(&swap.record, &mut swap.stored).await } else { Ok(()) }
    }
}
