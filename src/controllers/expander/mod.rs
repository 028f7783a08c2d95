//! Grows the image and the PV of a claim that asks for more. Its plan is `kubernetes::expansion`, which the audit shares.

mod apply;
mod room;

mod verified;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{iter, select};

use self::apply::Expansion;
use self::verified::VerifiedSizes;
use super::Shared;
use crate::kubernetes::api::{EventReason, Subject};
use crate::kubernetes::expansion::ExpansionPlan;
use crate::kubernetes::locate::VolumeError;
use crate::kubernetes::objects::Source;
use crate::kubernetes::runtime::{Controller, Next, run_controller};

/// kube-controller-manager writes to the same claim, so a conflict or two is normal.
const ROUNDS: usize = 5;

pub async fn run(shared: &Arc<Shared>) {
    if !shared.settings.expand {
        return;
    }
    let store = &shared.context.store;
    // A volume matters to its own claim, and to those of volumes that name the same image.
    let of_volumes = store.volumes.changes().flat_map(|changed| {
        let with_its_image = store.volumes.indexed(&changed.image).into_iter().chain([changed]);
        iter(with_its_image.flat_map(|volume| store.claims.indexed(&volume.name)))
    });
    let of_classes = store.classes.changes().flat_map(|class| {
        let volumes = store.volumes.all().into_iter().filter(move |volume| volume.class == class.name);
        iter(volumes.flat_map(|volume| store.claims.indexed(&volume.name)))
    });
    let claims = select(store.claims.all_and_changes(), select(of_volumes, of_classes));
    let expander = Expander { shared: shared.clone(), verified: VerifiedSizes::default() };
    run_controller(Arc::new(expander), claims.map(|claim| claim.name.0.clone()), shared.metrics.clone())
        .await;
}

struct Expander {
    shared: Arc<Shared>,
    verified: VerifiedSizes,
}

impl Expander {
    /// For good news, which can wait.
    async fn report_progress(&self, subject: &Subject, reason: EventReason, message: String) {
        let writer = &self.shared.context.writer;
        if let Some(notice) = writer.announce(subject, reason, message)
            && let Err(notice) = self.shared.burst.post(notice)
        {
            writer.deliver(notice).await;
        }
    }
}

impl Drop for Expander {
    fn drop(&mut self) {
        self.shared.metrics.forget_claims();
    }
}

impl Controller for Expander {
    const NAME: &str = "expand";

    fn lane(&self, key: &str) -> Option<String> {
        let expansion = Expansion::find(self, key);
        let plan = expansion.as_ref().map_or(ExpansionPlan::Nothing, |expansion| expansion.facts().plan());
        match (&expansion, &plan) {
            (Some(expansion), ExpansionPlan::Grow(_) | ExpansionPlan::Refuse(_)) => {
                self.shared.metrics.claim_waits(key, expansion.waited())
            }
            _ => self.shared.metrics.claim_stops_waiting(key),
        }
        if plan == ExpansionPlan::Nothing {
            self.verified.forget(key);
        }
        let volume =
            expansion.filter(|_| !matches!(plan, ExpansionPlan::Nothing | ExpansionPlan::AwaitNode))?.volume;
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
