//! The claim watcher: grows the image and the PV of a claim that asks for more.

mod apply;
pub mod plan;
#[cfg(test)]
mod plan_tests;
mod status_patch;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{iter, select};

use super::{Context, queue};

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
    let expander = apply::Expander { context: context.clone(), witnessed: Default::default() };
    queue::run(Arc::new(expander), claims.map(|claim| claim.key.clone())).await;
}
