//! Grows the image and the PV of a claim that asks for more. Its plan is `volumes::growth`.

mod apply;
mod burst;
mod room;
mod status_patch;
mod verified;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{iter, select};

use self::apply::Expansion;
pub use self::burst::Burst;
use self::verified::VerifiedSizes;
use super::Context;
use super::api::{EventReason, Subject};
use super::runtime::{Controller, Next, run_controller};
use super::volumes::growth::Plan;
use super::volumes::{ClassFilter, Source, VolumeError};
use crate::telemetry::Metrics;

/// kube-controller-manager writes to the same claim, so a conflict or two is normal.
const ROUNDS: usize = 5;

pub async fn run(context: Arc<Context>, classes: ClassFilter, metrics: Arc<Metrics>, burst: Arc<Burst>) {
    let store = &context.store;
    // A volume matters to its own claim, and to those of volumes that name the same image.
    let of_volumes = store.volumes.changes().flat_map(|changed| {
        let namesakes = store.volumes.indexed(&changed.image).into_iter().chain([changed]);
        iter(namesakes.flat_map(|volume| store.claims.indexed(&volume.name)))
    });
    let of_classes = store.classes.changes().flat_map(|class| {
        let volumes = store.volumes.all().into_iter().filter(move |volume| volume.class == class.name);
        iter(volumes.flat_map(|volume| store.claims.indexed(&volume.name)))
    });
    let claims = select(store.claims.all_and_changes(), select(of_volumes, of_classes));
    let expander = Expander {
        context: context.clone(),
        classes,
        metrics: metrics.clone(),
        verified: VerifiedSizes::default(),
        burst,
    };
    run_controller(Arc::new(expander), claims.map(|claim| claim.name.0.clone()), metrics).await;
}

struct Expander {
    context: Arc<Context>,
    classes: ClassFilter,
    metrics: Arc<Metrics>,
    verified: VerifiedSizes,
    burst: Arc<Burst>,
}

impl Expander {
    /// For good news, which can wait.
    async fn report_progress(&self, subject: &Subject, reason: EventReason, message: String) {
        let writer = &self.context.writer;
        if let Some(notice) = writer.announce(subject, reason, message)
            && let Err(notice) = self.burst.post(notice)
        {
            writer.deliver(notice).await;
        }
    }
}

impl Drop for Expander {
    fn drop(&mut self) {
        self.metrics.forget_claims();
    }
}

impl Controller for Expander {
    const NAME: &str = "expand";

    fn lane(&self, key: &str) -> Option<String> {
        let expansion = Expansion::find(self, key);
        let plan = expansion.as_ref().map_or(Plan::Nothing, |expansion| expansion.facts().plan());
        match (&expansion, &plan) {
            (Some(expansion), Plan::Grow(_) | Plan::Refuse(_)) => {
                self.metrics.claim_waits(key, expansion.waited())
            }
            _ => self.metrics.claim_stops_waiting(key),
        }
        if plan == Plan::Nothing {
            self.verified.forget(key);
        }
        let volume = expansion.filter(|_| !matches!(plan, Plan::Nothing | Plan::AwaitNode))?.volume;
        match &*volume.source {
            Source::InTree { monitors: cluster, .. } | Source::StaticCsi { cluster_id: cluster, .. } => {
                Some(format!("{cluster} {}", volume.pool))
            }
            Source::ManagedCsi { .. } | Source::Migrated { .. } | Source::Flex => None,
        }
    }

    async fn reconcile(&self, key: &str) -> Next {
        for _ in 0..ROUNDS {
            let Some(mut expansion) = Expansion::find(self, key) else { return Next::Done };
            let error = match expansion.step().await {
                Ok(next) => return next,
                Err(VolumeError::DryRun) => return Next::Done,
                Err(error) if error.is_conflict() => match expansion.reread().await {
                    Ok(()) => continue,
                    Err(error) => error,
                },
                Err(error) => error,
            };
            expansion.report(&error).await;
            break;
        }
        Next::Retry
    }
}
