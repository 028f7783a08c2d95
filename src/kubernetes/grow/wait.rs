//! Follows the claims while something else expands them.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use tokio::time::{Instant, sleep};

use super::Grower;
use crate::kubernetes::api::{
    ApiError, ApiErrorKind, EventReason, NamespacedName, Selection, Warning, Whole, last_warning,
};
use crate::kubernetes::volumes::growth::EVENT_WORDS;
use crate::kubernetes::volumes::saved_growths::ClaimGrowth;
use crate::kubernetes::volumes::{Claim, Condition, WorkloadOf};
use crate::model::size::parse_quantity;

const POLL: Duration = Duration::from_millis(500);
/// A warning may be an old one, or of an attempt that the next makes good.
const FAILURE_TIME: Duration = Duration::from_secs(10);

/// The names are a promise to users.
#[derive(Debug, Clone, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum GrowthState {
    /// In a dry run.
    Planned,
    /// It had the size already.
    Unchanged,
    Requested,
    Growing,
    GrowingOnNode,
    WaitsForMount,
    Grown,
    Deleted,
    Failed(String),
}

impl GrowthState {
    pub fn is_under_way(&self) -> bool {
        matches!(self, Self::Requested | Self::Growing | Self::GrowingOnNode)
    }

    pub(super) fn is_settled(&self) -> bool {
        matches!(self, Self::Grown | Self::Unchanged | Self::WaitsForMount | Self::Deleted)
    }

    fn of(claim: &Claim, to: u64, is_mounted: bool, warning: Option<Warning>) -> Self {
        let has = |condition| claim.progress.conditions.contains(&condition);
        match warning {
            _ if claim.progress.capacity >= to => Self::Grown,
            Some(warning) => Self::Failed(warning.message),
            None if has(Condition::ControllerResizeError) => {
                Self::Failed("see its condition ControllerResizeError".into())
            }
            None if has(Condition::FileSystemResizePending) && is_mounted => Self::GrowingOnNode,
            None if has(Condition::FileSystemResizePending) => Self::WaitsForMount,
            None if has(Condition::Resizing) => Self::Growing,
            None => Self::Requested,
        }
    }
}

impl Grower<'_> {
    /// Until no claim has anything left to wait for but a mount, or for `--timeout`.
    pub(super) async fn wait(
        &self,
        claims: &[ClaimGrowth],
        on_change: impl Fn(&ClaimGrowth, &GrowthState),
    ) -> Result<Vec<GrowthState>, ApiError> {
        let (started, mut changed) = (Instant::now(), Instant::now());
        let mut states = vec![GrowthState::Planned; claims.len()];
        loop {
            let is_late = started.elapsed() > self.options.timeout;
            for (growth, state) in
                claims.iter().zip(&mut states).filter(|(_, state)| **state != GrowthState::Grown)
            {
                match self.state_of(growth).await {
                    Ok(now) if now != *state => {
                        on_change(growth, &now);
                        (*state, changed) = (now, Instant::now());
                    }
                    Err(error) if is_late || !error.is_passing() => return Err(error),
                    _ => {}
                }
            }
            let is_final = |state: &GrowthState| match state {
                GrowthState::Failed(_) => changed.elapsed() > FAILURE_TIME,
                state => state.is_settled(),
            };
            if is_late || states.iter().all(is_final) {
                return Ok(states);
            }
            sleep(POLL).await;
        }
    }

    /// What the expander has said of the pools, as notes.
    pub(super) async fn pool_warnings(&self, claims: &[ClaimGrowth]) -> Result<Vec<String>, ApiError> {
        let mut notes = Vec::new();
        for growth in claims.iter().filter(|growth| !growth.is_unchanged) {
            if let Some(claim) = self.find(growth).await?
                && let Some(warning) =
                    last_warning(self.reader, &claim.subject(), &[EventReason::PoolOvercommitted.into()])
                        .await?
            {
                notes.push(format!("{} on claim {}: {}.", warning.reason, growth.claim, warning.message));
            }
        }
        Ok(notes)
    }

    async fn state_of(&self, growth: &ClaimGrowth) -> Result<GrowthState, ApiError> {
        let Some(claim) = self.find(growth).await? else { return Ok(GrowthState::Deleted) };
        if growth.is_unchanged {
            return Ok(GrowthState::Unchanged);
        }
        let warning = last_warning(self.reader, &claim.subject(), &EVENT_WORDS).await?;
        if !claim.progress.conditions.contains(&Condition::FileSystemResizePending) {
            return Ok(GrowthState::of(&claim, growth.to, false, warning));
        }
        // The condition may be left from an earlier growth, which the volume has yet to go beyond.
        if self.volume_capacity(&claim).await?.is_some_and(|capacity| capacity < growth.to) {
            return Ok(warning.map_or(GrowthState::Requested, |warning| GrowthState::Failed(warning.message)));
        }
        Ok(GrowthState::of(&claim, growth.to, self.is_mounted(&claim.name).await?, warning))
    }

    /// `None` if we may not read PVs.
    async fn volume_capacity(&self, claim: &Claim) -> Result<Option<u64>, ApiError> {
        match self.reader.get::<Whole<PersistentVolume>>(&claim.volume).await {
            Err(error) if error.kind == ApiErrorKind::Forbidden => Ok(None),
            volume => Ok(volume?
                .and_then(|volume| parse_quantity(volume.json["spec"]["capacity"]["storage"].as_str()?))),
        }
    }

    async fn is_mounted(&self, claim: &NamespacedName) -> Result<bool, ApiError> {
        let pods =
            self.reader.collect::<WorkloadOf<Pod>>(&Selection::within(Some(claim.namespace()))).await?;
        Ok(pods.iter().any(|pod| {
            pod.0.is_on_a_node
                && pod.0.has_claim(NamespacedName(pod.identity.key.clone()).name(), claim.name())
        }))
    }
}
