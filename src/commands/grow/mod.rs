//! Enlarges claims, and the template of their StatefulSet. It works with any driver, and needs no Ceph.
//!
//! `draft` reads and checks, and `replace` takes the steps of the pure `plan`. The expansion itself is the work of
//! our expander or of a CSI driver, which `wait` follows.

mod amount;
mod checks;
mod claims;
mod draft;
mod error;
mod options;
mod plan;
mod record;
mod replace;
mod statefulset;
mod wait;

pub use self::amount::Amount;
use self::claims::enlarge;
use self::draft::Drafter;
pub use self::error::GrowError;
pub use self::options::GrowOptions;
use self::record::GrowthRecord;
use self::replace::SetReplacement;
pub use self::wait::GrowthState;
use self::wait::{follow_claims, pool_warnings, states_without_waiting};
use crate::fault::hold_at;
use crate::kubernetes::Context;
use crate::kubernetes::api::ApiError;
use crate::kubernetes::records::{ClaimGrowth, Growth, GrowthStage, Saveable};
use crate::kubernetes::steps::Patience;
use crate::model::size::human;

/// Growth cannot be undone, and more than this is often a mistyped size.
pub const STEEP_FACTOR: u64 = 4;

pub struct Outcome {
    pub growth: Growth,
    /// One for each claim.
    pub states: Vec<GrowthState>,
}

/// A growth that has passed every check, of which nothing has been written by this run.
pub struct Prepared<'a> {
    context: &'a Context,
    options: &'a GrowOptions,
    record: GrowthRecord<'a>,
    growth: Growth,
    is_resumed: bool,
}

pub async fn prepare<'a>(context: &'a Context, options: &'a GrowOptions) -> Result<Prepared<'a>, GrowError> {
    let record = GrowthRecord::open(context, options).await?;
    let is_relative = options.amount.is_relative();
    let resumed = match record.saved() {
        Some(saved) if saved.flags == options.flags() && (is_relative || !saved.is_finished()) => {
            Some(saved.clone())
        }
        // Some claims may have grown, and a share of their new sizes is not what was meant.
        Some(saved) if !saved.is_finished() || is_relative && saved.stage == GrowthStage::Claims => {
            return Err(GrowError::OtherRun(saved.flags.clone()));
        }
        _ => None,
    };
    let is_resumed = resumed.is_some();
    let growth = match resumed {
        Some(growth) => growth,
        None => Drafter { context, options }.draft().await?,
    };
    Ok(Prepared { context, options, record, growth, is_resumed })
}

impl Prepared<'_> {
    /// A line for each thing that would grow steeply, unless an earlier run has been allowed to.
    pub fn steep_growths(&self) -> Vec<String> {
        let Growth { claims, template, .. } = &self.growth;
        // A template may only be catching up with its claims.
        let template = template.iter().filter(|_| claims.is_empty());
        let template = template
            .map(|template| (format!("the template of {}", template.set), template.from, template.to));
        let claims = claims.iter().map(|claim| (format!("claim {}", claim.claim), claim.from, claim.to));
        let steep = claims
            .chain(template)
            .filter(|&(_, from, to)| !self.is_resumed && to > from.saturating_mul(STEEP_FACTOR));
        steep.map(|(what, from, to)| format!("{what} from {} to {}", human(from), human(to))).collect()
    }

    pub async fn carry_out(
        mut self,
        patience: &Patience,
        on_change: impl Fn(&ClaimGrowth, &GrowthState),
    ) -> Result<Outcome, GrowError> {
        let states = if self.context.writer.is_dry_run() {
            states_without_waiting(self.context, &self.growth.claims, GrowthState::Planned).await?
        } else {
            self.write(patience).await?;
            self.conclude(patience, on_change).await?
        };
        if self.is_resumed {
            self.growth
                .notes
                .push("This continues an earlier run, with the sizes that it had worked out.".into());
        }
        Ok(Outcome { growth: self.growth, states })
    }

    /// The claims first, and then the StatefulSet.
    async fn write(&mut self, patience: &Patience) -> Result<(), GrowError> {
        let Self { context, record, growth, .. } = self;
        if !self.is_resumed {
            record.save(growth).await?;
            hold_at("drafted");
        }
        if growth.stage == GrowthStage::Claims {
            for claim in growth.claims.iter().filter(|claim| !claim.is_unchanged) {
                if patience.interrupted.is_cancelled() {
                    return Err(GrowError::Interrupted);
                }
                patience.retry(|| enlarge(context, claim), ApiError::is_passing).await?;
                hold_at("claim-edited");
            }
        }
        if let Some(template) = growth.template.clone().filter(|_| growth.stage != GrowthStage::Applied) {
            let replacement = SetReplacement { context, record, growth, template, is_created: false };
            replacement.run(patience).await?;
        }
        growth.stage = GrowthStage::Applied;
        record.save(growth).await?;
        hold_at("applied");
        Ok(())
    }

    async fn conclude(
        &mut self,
        patience: &Patience,
        on_change: impl Fn(&ClaimGrowth, &GrowthState),
    ) -> Result<Vec<GrowthState>, ApiError> {
        let Growth { claims, notes, .. } = &mut self.growth;
        let states = if self.options.wait {
            let states = follow_claims(self.context, claims, patience, on_change).await?;
            notes.extend(pool_warnings(self.context, claims).await?);
            states
        } else {
            states_without_waiting(self.context, claims, GrowthState::Requested).await?
        };
        // Whoever repeats a command that did not succeed means the same growth, and not another on top of it.
        if (!self.options.wait || states.iter().all(GrowthState::is_settled))
            && let Err(error) = self.record.delete().await
        {
            notes.push(format!(
                "Its record stays, so the same command will only repeat this result: {error}."
            ));
        }
        Ok(states)
    }
}
