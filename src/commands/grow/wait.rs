//! Follows the claims while something else expands them.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::claims::find_claim;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, ApiErrorKind, EventReason, Warning, last_warning};
use crate::kubernetes::expansion::EVENT_WORDS;
use crate::kubernetes::objects::{Claim, ResizeCondition, VolumeManifest};
use crate::kubernetes::records::ClaimGrowth;
use crate::kubernetes::steps::Patience;

const POLL: Duration = Duration::from_millis(500);
/// A warning may be an old one, or of an attempt that the next makes good.
const FAILURE_TIME: Duration = Duration::from_secs(10);

/// The names are a promise to users.
#[derive(Debug, Clone, PartialEq, Eq, strum::Display)]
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
        let has = |condition| claim.resize.conditions.contains(&condition);
        match warning {
            _ if claim.resize.capacity >= to => Self::Grown,
            Some(warning) => Self::Failed(warning.message),
            None if has(ResizeCondition::ControllerResizeError) => {
                Self::Failed("see its condition ControllerResizeError".into())
            }
            None if has(ResizeCondition::FileSystemResizePending) && is_mounted => Self::GrowingOnNode,
            None if has(ResizeCondition::FileSystemResizePending) => Self::WaitsForMount,
            None if has(ResizeCondition::Resizing) => Self::Growing,
            None => Self::Requested,
        }
    }
}

pub async fn states_without_waiting(
    context: &Context,
    claims: &[ClaimGrowth],
    if_edited: GrowthState,
) -> Result<Vec<GrowthState>, ApiError> {
    let mut states = Vec::new();
    for growth in claims {
        states.push(match find_claim(context, growth).await? {
            None => GrowthState::Deleted,
            Some(_) if growth.is_unchanged => GrowthState::Unchanged,
            Some(_) => if_edited.clone(),
        });
    }
    Ok(states)
}

/// Until no claim has anything left to wait for but a mount, or the patience ends.
pub async fn follow_claims(
    context: &Context,
    claims: &[ClaimGrowth],
    patience: &Patience,
    on_change: impl Fn(&ClaimGrowth, &GrowthState),
) -> Result<Vec<GrowthState>, ApiError> {
    let started = Instant::now();
    let mut changed = Instant::now();
    let mut states = vec![GrowthState::Planned; claims.len()];
    loop {
        let is_late = !patience.lasts(started);
        for (growth, state) in
            claims.iter().zip(&mut states).filter(|(_, state)| **state != GrowthState::Grown)
        {
            match state_of(context, growth).await {
                Ok(now) if now != *state => {
                    on_change(growth, &now);
                    *state = now;
                    changed = Instant::now();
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
pub async fn pool_warnings(context: &Context, claims: &[ClaimGrowth]) -> Result<Vec<String>, ApiError> {
    let mut notes = Vec::new();
    for growth in claims.iter().filter(|growth| !growth.is_unchanged) {
        if let Some(claim) = find_claim(context, growth).await?
            && let Some(warning) =
                last_warning(&context.reader, &claim.subject(), &[EventReason::PoolOvercommitted.into()])
                    .await?
        {
            notes.push(format!("{} on claim {}: {}.", warning.reason, growth.claim, warning.message));
        }
    }
    Ok(notes)
}

async fn state_of(context: &Context, growth: &ClaimGrowth) -> Result<GrowthState, ApiError> {
    let Some(claim) = find_claim(context, growth).await? else { return Ok(GrowthState::Deleted) };
    if growth.is_unchanged {
        return Ok(GrowthState::Unchanged);
    }
    let warning = last_warning(&context.reader, &claim.subject(), &EVENT_WORDS).await?;
    if !claim.resize.conditions.contains(&ResizeCondition::FileSystemResizePending) {
        return Ok(GrowthState::of(&claim, growth.to, false, warning));
    }
    // The condition may be left from an earlier growth, which the volume has yet to go beyond.
    if volume_capacity(context, &claim).await?.is_some_and(|capacity| capacity < growth.to) {
        return Ok(warning.map_or(GrowthState::Requested, |warning| GrowthState::Failed(warning.message)));
    }
    let is_mounted = context.fresh.pods_of(&claim.name).await?.iter().any(|pod| pod.node.is_some());
    Ok(GrowthState::of(&claim, growth.to, is_mounted, warning))
}

/// `None` if we may not read PVs.
async fn volume_capacity(context: &Context, claim: &Claim) -> Result<Option<u64>, ApiError> {
    match context.reader.get::<VolumeManifest>(&claim.volume).await {
        Err(error) if error.kind == ApiErrorKind::Forbidden => Ok(None),
        volume => Ok(volume?.and_then(|volume| volume.capacity())),
    }
}
