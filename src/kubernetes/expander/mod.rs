//! The claim watcher: grows the image and the PV of a claim that asks for more.

mod apply;
pub mod plan;
#[cfg(test)]
mod plan_tests;
mod status_patch;
mod witness;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{iter, select};

use self::apply::Expansion;
use self::plan::Plan;
use self::witness::Witness;
use super::Context;
use super::problem::Problem;
use super::queue::{self, Controller, Next};
use super::records::Source;

/// kube-controller-manager writes to the same claim, so a conflict or two is normal.
const ROUNDS: usize = 5;

pub(super) async fn run(context: Arc<Context>) {
    let cache = &context.cache;
    // A volume matters to its own claim, and to those of volumes that name the same image.
    let of_volumes = cache.volumes.changes().flat_map(|changed| {
        let namesakes = cache.volumes.indexed(&changed.image_key()).into_iter().chain([changed]);
        iter(namesakes.flat_map(|volume| cache.claims.indexed(&volume.name)))
    });
    let of_classes = cache.classes.changes().flat_map(|class| {
        let volumes = cache.volumes.all().into_iter().filter(move |volume| volume.class == class.name);
        iter(volumes.flat_map(|volume| cache.claims.indexed(&volume.name)))
    });
    let claims = select(cache.claims.all_and_changes(), select(of_volumes, of_classes));
    let expander = Expander { context: context.clone(), witness: Witness::default() };
    queue::run(Arc::new(expander), claims.map(|claim| claim.key.clone())).await;
}

struct Expander {
    context: Arc<Context>,
    witness: Witness,
}

impl Drop for Expander {
    fn drop(&mut self) {
        self.context.metrics.forget_claims();
    }
}

impl Controller for Expander {
    fn lane(&self, key: &str) -> Option<String> {
        let Self { context, witness } = self;
        let expansion = Expansion::find(context, witness, key);
        let plan = expansion.as_ref().map_or(Plan::Nothing, |expansion| expansion.facts().plan());
        match (&expansion, &plan) {
            (Some(expansion), Plan::Grow(_) | Plan::Refuse(_)) => {
                context.metrics.claim_waits(key, expansion.waited())
            }
            _ => context.metrics.claim_stops_waiting(key),
        }
        if plan == Plan::Nothing {
            witness.forget(key);
        }
        let volume = expansion.filter(|_| !matches!(plan, Plan::Nothing | Plan::AwaitNode))?.volume;
        match &volume.source {
            Source::InTree { monitors: cluster, .. } | Source::StaticCsi { cluster_id: cluster, .. } => {
                Some(format!("{cluster} {}", volume.pool))
            }
            Source::ManagedCsi { .. } | Source::Migrated => None,
        }
    }

    async fn reconcile(&self, key: &str) -> Next {
        for _ in 0..ROUNDS {
            let Some(mut expansion) = Expansion::find(&self.context, &self.witness, key) else {
                return Next::Done;
            };
            let problem = match expansion.step().await {
                Ok(next) => return next,
                Err(Problem::Conflict) => match expansion.reread().await {
                    Ok(()) => continue,
                    Err(problem) => problem,
                },
                Err(problem) => problem,
            };
            expansion.report(&problem).await;
            break;
        }
        Next::Retry
    }
}
