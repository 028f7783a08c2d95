//! Scans the pools of the served classes and their volumes, for expired trash and safety snapshots. A delete
//! starts a scan too, but there may never be another in that pool.

use std::collections::HashSet;

use super::Shared;
use crate::kubernetes::Context;
use crate::kubernetes::locate::{Location, Route, VolumeError};
use crate::kubernetes::objects::ClassFilter;
use crate::model::Pool;

pub async fn run(Shared { context, settings, .. }: &Shared) {
    if context.writer.is_dry_run() {
        return;
    }
    loop {
        tokio::time::sleep(settings.purge_interval).await;
        let mut scanned = HashSet::new();
        for found in pools(context, &settings.classes).await {
            match found {
                Ok((Route { target, .. }, pool)) => {
                    let is_allowed = context.images.policy().check_pool(pool.name.as_str()).is_ok();
                    if is_allowed && scanned.insert((target.clone(), pool.clone())) {
                        context.images.purge(&target, &pool).await;
                    }
                }
                // The audit names what is missing, and most servers are not meant to reach every volume.
                Err(error) => tracing::debug!(%error, "cannot reach a pool to purge it"),
            }
        }
    }
}

async fn pools(context: &Context, classes: &ClassFilter) -> Vec<Result<(Route, Pool), VolumeError>> {
    let store = &context.store;
    let locator = context.locator.remembering();
    let mut found = Vec::new();
    for class in store.classes.all().iter().filter(|class| classes.serves(&class.name)) {
        found.extend(locator.locate_class(class).await.transpose());
    }
    let mut seen = HashSet::new();
    for volume in store.volumes.all().iter().filter(|volume| classes.serves(&volume.class)) {
        if seen.insert((volume.class.clone(), volume.pool.clone(), volume.source.clone())) {
            let location = locator.locate(volume, store.class(&volume.class).as_ref()).await;
            found.push(location.map(|Location { image, route }| (route, image.pool)));
        }
    }
    found
}
