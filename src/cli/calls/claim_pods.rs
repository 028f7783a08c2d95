//! Whether a pod has a claim's image. Ceph forgets a node that is cut off for 30 s, though its pod may live
//! on and write again.

use super::claim::{Claim, explain};
use crate::cli::{CommandError, Exit};
use crate::kubernetes::api::{ApiError, NamespacedName};
use crate::kubernetes::volumes::{
    Location, Namesakes, Sharer, Store, list_namesakes, pods_with_claim, sharers,
};
use crate::model::Reason;

impl Claim {
    pub async fn check_no_pod_has_its_image(&self) -> Result<(), CommandError> {
        self.check_no_pod_has(&self.name, "").await?;
        for Sharer { volume, is_certain } in self.sharers().await? {
            let Some(claim) = volume.holder() else { continue };
            let verb = if is_certain { "has" } else { "may have" };
            self.check_no_pod_has(claim, &format!(" of claim {claim}, which {verb} the same image")).await?;
        }
        Ok(())
    }

    async fn check_no_pod_has(&self, claim: &NamespacedName, whose: &str) -> Result<(), CommandError> {
        let pods =
            pods_with_claim(&self.reader, claim).await.map_err(|error| self.failure(error))?.join(", ");
        if pods.is_empty() {
            return Ok(());
        }
        let message = format!("claim {}: in use by pod {pods}{whose}; stop it first", self.name);
        Err(Exit::Refused.because(message).with_reason(Reason::ImageInUse.into()))
    }

    /// The volumes of other claims that have its image, or may have it.
    async fn sharers(&self) -> Result<Vec<Sharer>, CommandError> {
        let Location { image, route } = &self.location;
        let Namesakes { mut volumes, unreadable } =
            list_namesakes(&self.reader, image.name.as_str()).await.map_err(|error| self.failure(error))?;
        if let Some(volume) = unreadable.first() {
            let message = format!("claim {}: cannot tell whether another has its image: {volume}", self.name);
            return Err(Exit::Refused.because(message));
        }
        volumes.retain(|volume| volume.holder().is_some_and(|claim| *claim != self.name));
        // With --endpoint there may be no route to Ceph, so it is asked only if there is something to tell apart.
        if volumes.is_empty() {
            return Ok(Vec::new());
        }
        // A class may name the only Secret that opens a volume's cluster. Without it, the volume stays in doubt.
        let store = Store::default();
        let _ = self.reader.list(&Default::default(), |update| store.classes.apply(update)).await;
        let fsid = self.locator.fsid(route, &image.pool).await.ok();
        Ok(sharers(&self.locator, &store, (fsid.as_deref(), &image.pool), &volumes).await)
    }

    fn failure(&self, error: ApiError) -> CommandError {
        explain(&self.name, error.into())
    }
}
