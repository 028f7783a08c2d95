//! Lists the RBD volumes of every kind, with what Ceph says of each.

use std::collections::HashSet;

use futures::{StreamExt, stream};

use crate::images::Depth;
use crate::kubernetes::Context;
use crate::kubernetes::api::{ApiError, Selection};
use crate::kubernetes::locate::{Login, VolumeError};
use crate::kubernetes::objects::{AllWorkloads, Claim, Volume, split_ordinal};
use crate::kubernetes::pools::{Measured, measure};
use crate::kubernetes::summary::{Describer, VolumeSummary};

const CONCURRENCY: usize = 16;

pub struct Inventory {
    pub entries: Vec<VolumeSummary>,
    /// A claim or another object, and why it could not be read.
    pub unchecked: Vec<(String, String)>,
}

impl Inventory {
    /// A missing image is a state, and needs no more words.
    fn note(&mut self, subject: String, error: &VolumeError) {
        if !error.is_missing_image() {
            self.unchecked.push((subject, error.to_string()));
        }
    }
}

/// The selection is one of claims. `progress` is told the number of volumes read, and the total.
pub async fn run(
    context: &Context,
    selection: &Selection,
    depth: Depth,
    with_usage: bool,
    progress: impl Fn(usize, usize),
) -> Result<Inventory, ApiError> {
    let Context { reader, store, locator, .. } = context;
    let namespace = selection.namespace.as_deref();
    let mut volumes = store.volumes.all();
    volumes.retain(|volume| {
        namespace.is_none() || volume.claim.as_ref().map(|claim| claim.namespace()) == namespace
    });
    let mut lost = store.claims.all();
    lost.retain(|claim| {
        store.lacks_volume_of(claim) && namespace.is_none_or(|it| it == claim.name.namespace())
    });
    if selection.labels.is_some() {
        let labelled: HashSet<_> =
            reader.collect::<Claim>(selection).await?.iter().map(|claim| claim.uid).collect();
        volumes.retain(|volume| volume.claim_uid.is_some_and(|uid| labelled.contains(&uid)));
        lost.retain(|claim| labelled.contains(&claim.uid));
    }
    let workloads = AllWorkloads::read(reader, store.minor_version(), namespace).await;
    let describer = Describer::new(reader, store, &workloads).await;

    let read = async |volume: &Volume| {
        let location =
            locator.reach(volume, Login::choose(volume, store.class(&volume.class).as_ref())).await;
        let found = locator.survey(volume, location.as_ref(), "volumes", depth).await;
        let entry = describer.volume(volume, location.as_ref().ok(), found.as_ref());
        (entry, volume.subject().to_string(), found.and(location))
    };
    let mut inventory = Inventory { entries: Vec::new(), unchecked: workloads.missed.clone() };
    inventory
        .unchecked
        .extend(store.unreadable().iter().map(|object| (object.key.to_string(), object.to_string())));
    let mut results = stream::iter(&volumes).map(|volume| read(volume)).buffer_unordered(CONCURRENCY);
    let mut to_measure = Vec::new();
    while let Some((entry, subject, location)) = results.next().await {
        match location {
            Ok(location) if with_usage => to_measure.push((inventory.entries.len(), subject, location)),
            Ok(_) => {}
            Err(error) => inventory.note(subject, &error),
        }
        inventory.entries.push(entry);
        progress(inventory.entries.len(), volumes.len());
    }
    let outcomes =
        measure(context, to_measure.iter().map(|(_, _, location)| Measured::new(location, "")).collect())
            .await;
    for (outcome, (entry, subject, _)) in outcomes.into_iter().zip(to_measure) {
        match outcome {
            Ok(usage) => inventory.entries[entry].usage = Some(usage),
            Err(error) => inventory.note(subject, &error),
        }
    }
    inventory.entries.extend(lost.iter().map(|claim| describer.lost_claim(claim)));
    inventory.entries.sort_by(|a, b| order(a).cmp(&order(b)));
    inventory.unchecked.sort();
    Ok(inventory)
}

fn order(entry: &VolumeSummary) -> impl Ord {
    (entry.claim.is_none(), entry.claim.as_ref().map(|claim| split_ordinal(&claim.0)), &entry.volume)
}
