//! Lists the waste, with what keeps each piece from going.

use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};

use super::CALLER;
use super::waste::{Removal, Waste, WasteKind};
use crate::images::{Dossier, ExpiredSnapshot, Investigate, JournalKey, ReadJournal, StockedTrash};
use crate::kubernetes::api::Stored;
use crate::kubernetes::locate::{Location, VolumeError};
use crate::kubernetes::objects::{Source, Volume};
use crate::kubernetes::pools::{Measured, measure};
use crate::kubernetes::survey::{ClusterSurvey, PoolStock, Stray, Verdict};
use crate::kubernetes::{Context, users};

const CONCURRENCY: usize = 16;

pub struct Finder<'a> {
    pub context: &'a Context,
    pub min_age: SignedDuration,
    /// By the API server's clock, which is less often wrong than a laptop's.
    pub now: Timestamp,
}

/// An object, and what was found there or why it could not be read.
type Finding = (String, Result<Option<Waste>, VolumeError>);

impl Finder<'_> {
    /// The largest first. Also returns the objects that could not be read, and why.
    pub async fn find_all(&self, survey: &ClusterSurvey) -> (Vec<Waste>, Vec<(String, String)>) {
        let mut unchecked = [&survey.unlisted[..], &survey.unread].concat();
        unchecked
            .extend(survey.pools.unreached.iter().map(|(object, error)| (object.clone(), error.to_string())));
        let mut all = Vec::new();
        for stray in &survey.strays {
            match &stray.verdict {
                Verdict::Unchecked(why) => {
                    unchecked.push((format!("image/{}", stray.location.image), why.clone()))
                }
                _ => all.push(self.of_stray(stray)),
            }
        }

        let mut volumes = self.context.store.volumes.all();
        volumes.retain(|volume| volume.is_released() && *volume.source != Source::Flex);
        let of_volume = async |volume: &Arc<Stored<Volume>>| {
            (format!("pv/{}", volume.name), self.of_volume(survey, volume).await.map(Some))
        };
        let mut findings: Vec<Finding> =
            stream::iter(&volumes).map(of_volume).buffered(CONCURRENCY).collect().await;
        for pool in &survey.stocks {
            let of_entry = async |found: &StockedTrash| {
                (format!("image/{}/{}", pool.pool, found.entry.name), self.of_trash(pool, found).await)
            };
            findings.extend(
                stream::iter(&pool.stock.trash).map(of_entry).buffered(CONCURRENCY).collect::<Vec<_>>().await,
            );
            for key in &pool.unclaimed_keys {
                findings.push((format!("pool/{}", pool.pool), self.of_key(pool, key).await));
            }
            all.extend(
                pool.stock.expired_snapshots.iter().filter_map(|snapshot| of_snapshot(pool, snapshot)),
            );
        }
        for (object, finding) in findings {
            match finding {
                Ok(waste) => all.extend(waste),
                // It has gone meanwhile, or the audit reports it.
                Err(error) if error.is_missing_image() => {}
                Err(error) => unchecked.push((object, error.to_string())),
            }
        }

        let images = all.iter().filter_map(|waste| {
            Some(Measured::new(waste.image.as_ref()?, waste.id.as_deref().unwrap_or_default()))
        });
        let outcomes = measure(self.context, images.collect()).await;
        for (waste, usage) in all.iter_mut().filter(|waste| waste.image.is_some()).zip(outcomes) {
            waste.allocated = usage.ok().map(|usage| usage.allocated);
        }
        all.sort_by(|a, b| (b.allocated, a.kind, &a.name).cmp(&(a.allocated, b.kind, &b.name)));
        (all, unchecked)
    }

    fn youth(&self, since: Option<Timestamp>) -> Option<String> {
        let is_old = self.min_age.is_zero()
            || since.is_some_and(|since| self.now.duration_since(since) >= self.min_age);
        (!is_old).then(|| format!("it is not known to be older than --min-age {:#}", self.min_age))
    }

    fn of_stray(&self, stray: &Stray) -> Waste {
        let kind = match stray {
            _ if stray.is_temp() => WasteKind::TempImage,
            _ if stray.is_snapshot() => WasteKind::OrphanSnapshot,
            _ => WasteKind::OrphanImage,
        };
        let waste = Waste {
            kind,
            has_user: stray.verdict != Verdict::Orphan,
            claim: stray.former_claim(),
            ..of_image(&stray.location, &stray.dossier)
        };
        let doubt = (stray.verdict != Verdict::Orphan).then(|| stray.verdict.to_string());
        let obstacle = doubt.or_else(|| obstacle_in(&stray.dossier)).or_else(|| self.youth(waste.since));
        waste.with(Removal::Trash, obstacle)
    }

    async fn of_volume(
        &self,
        survey: &ClusterSurvey,
        volume: &Arc<Stored<Volume>>,
    ) -> Result<Waste, VolumeError> {
        let location = self.context.locate(volume).await?;
        let dossier = self.investigate(&location, None).await?;
        let stamp = volume.hold.as_ref().and_then(|hold| hold.stamp.as_ref());
        let waste = Waste {
            kind: WasteKind::ReleasedVolume,
            name: format!("pv/{}", volume.name),
            claim: volume.claim.as_ref().map(ToString::to_string),
            since: volume.released().or(stamp.map(|stamp| stamp.released)).or(dossier.info.details.created),
            ..of_image(&location, &dossier)
        };
        let sharer = users::others_than(self.context, &volume.name, &location)
            .await
            .volumes
            .first()
            .map(ToString::to_string);
        let is_named = survey.named_paths.contains(&location.image.to_string())
            || survey.named_paths.contains(&volume.image_path());
        let named = is_named.then(|| "an inline volume or an unfinished undelete has its image".into());
        let claim = self
            .context
            .store
            .claims
            .indexed(&volume.name)
            .first()
            .map(|claim| format!("claim {} names it", claim.name));
        let user = sharer.or(named).or(claim).or(survey.doubt.clone());
        let waste = Waste { has_user: user.is_some() || !dossier.info.details.watchers.is_empty(), ..waste };
        let obstacle = user.or_else(|| obstacle_in(&dossier));
        Ok(if volume.awaits_deletion() {
            Waste {
                note: obstacle.or(Some("its policy is Delete, so its provisioner deletes it".into())),
                ..waste
            }
        } else if volume.reclaims_by_deleting {
            let note = stamp.map(|stamp| format!("held until {}", stamp.until));
            Waste { kind: WasteKind::HeldVolume, note, ..waste }
                .with(Removal::EndHold(volume.clone()), obstacle)
        } else {
            let obstacle = obstacle.or_else(|| self.youth(waste.since));
            waste.with(Removal::Discard(volume.clone()), obstacle)
        })
    }

    async fn of_trash(&self, pool: &PoolStock, found: &StockedTrash) -> Result<Option<Waste>, VolumeError> {
        let entry = &found.entry;
        let Some(location) = pool.locate(&entry.name).filter(|_| !found.is_cephs) else { return Ok(None) };
        let dossier = match self.investigate(&location, Some(&entry.id)).await {
            // A removal that was interrupted may have taken its header.
            Err(error) if error.is_missing_image() && found.is_changing => None,
            dossier => Some(dossier?),
        };
        let has_clones = dossier.as_ref().is_some_and(|dossier| !dossier.clones.is_empty());
        let is_over = entry.expires < self.now;
        // ceph-csi leaves a parent there for as long as it has clones, and its other deletes pass through.
        if !entry.purgeable && (has_clones || is_over && self.youth(Some(entry.expires)).is_some()) {
            return Ok(None);
        }
        let waste = Waste {
            kind: WasteKind::StuckTrash,
            name: location.image.to_string(),
            id: Some(entry.id.clone()),
            since: Some(entry.deleted),
            claim: entry.claim.clone(),
            ..dossier.as_ref().map(|dossier| of_image(&location, dossier)).unwrap_or_default()
        };
        let obstacle = dossier.and_then(|dossier| obstacle_in_trash(&location, &dossier, found));
        let by_hand = format!(
            "no sidecar has trashed it; remove it with `rbd-sidecar purge {} --id {}`",
            pool.pool, entry.id
        );
        Ok(Some(match obstacle {
            _ if !is_over => {
                Waste { kind: WasteKind::Trash, note: Some(format!("kept until {}", entry.expires)), ..waste }
            }
            None if entry.purgeable => Waste { kind: WasteKind::ExpiredTrash, ..waste }
                .with(Removal::Expire(pool.route.clone(), pool.pool.clone()), None),
            None if found.is_changing => {
                Waste { note: Some(format!("its removal was interrupted, and {by_hand}")), ..waste }
            }
            obstacle => Waste { note: obstacle.or(Some(by_hand)), ..waste },
        }))
    }

    async fn of_key(&self, pool: &PoolStock, key: &JournalKey) -> Result<Option<Waste>, VolumeError> {
        let job =
            ReadJournal { pool: pool.pool.clone(), uuid: key.uuid.clone(), is_snapshot: key.is_snapshot };
        let (record, since) = self.context.locator.ask(&pool.route, CALLER, job).await?.unzip();
        let trashed = pool.stock.trash.iter().map(|found| &found.entry.name);
        let mut names = pool.stock.images.iter().map(|(name, _)| name).chain(trashed);
        if record.as_ref().is_some_and(|record| names.any(|name| *name == record.image_name)) {
            return Ok(None);
        }
        let waste = Waste {
            kind: WasteKind::JournalEntry,
            name: format!("{}/{}", pool.pool, key.object()),
            since,
            note: Some(format!("for {}, with no image", key.name)),
            owner: record.and_then(|record| record.owner),
            ..Waste::default()
        };
        // A key with no record has no time, and is what a delete has left.
        let obstacle = since.and_then(|_| self.youth(since));
        Ok(Some(waste.with(Removal::Forget(pool.route.clone(), pool.pool.clone(), key.clone()), obstacle)))
    }

    async fn investigate(
        &self,
        Location { image, route }: &Location,
        id: Option<&String>,
    ) -> Result<Dossier, VolumeError> {
        self.context
            .locator
            .ask(
                route,
                CALLER,
                Investigate { image: image.clone(), id: id.cloned(), reads_superblock: false },
            )
            .await
    }
}

fn of_image(location: &Location, dossier: &Dossier) -> Waste {
    Waste {
        name: location.image.to_string(),
        id: Some(dossier.info.id.clone()).filter(|id| !id.is_empty()),
        since: dossier.info.details.created,
        owner: dossier.journal.as_ref().and_then(|journal| journal.owner.clone()),
        cluster: dossier.names.cluster.clone(),
        image: Some(location.clone()),
        ..Waste::default()
    }
}

fn of_snapshot(
    pool: &PoolStock,
    ExpiredSnapshot { image_id, name, expired }: &ExpiredSnapshot,
) -> Option<Waste> {
    let (image, _) = pool.stock.images.iter().find(|(_, id)| id == image_id)?;
    let name = format!("{}/{image}@{name}", pool.pool);
    let waste = Waste { kind: WasteKind::ExpiredSnapshot, name, since: Some(*expired), ..Waste::default() };
    Some(waste.with(Removal::Expire(pool.route.clone(), pool.pool.clone()), None))
}

fn obstacle_in(Dossier { info, own_snapshots, journal, .. }: &Dossier) -> Option<String> {
    if let Some(watcher) = info.details.watchers.first() {
        Some(format!("{} has it open", watcher.address))
    } else if !own_snapshots.is_empty() {
        Some(format!(
            "it has the snapshots {}; `rbd-sidecar snapshot delete` removes them",
            own_snapshots.join(", ")
        ))
    } else if journal.as_ref().is_some_and(|journal| journal.is_in_group) {
        Some("a volume group of ceph-csi's has it".into())
    } else {
        (info.layout.format == 1).then(|| "a format 1 image cannot go to the trash".into())
    }
}

fn obstacle_in_trash(
    Location { image, .. }: &Location,
    dossier: &Dossier,
    found: &StockedTrash,
) -> Option<String> {
    let id = &found.entry.id;
    let of_csi = dossier
        .info
        .details
        .snapshots
        .iter()
        .filter(|name| !found.is_orphan && **name == image.name.as_str());
    if let Some(volume) = &dossier.wanted_by {
        Some(format!("volume {volume} refers to it; see `rbd-sidecar audit`"))
    } else if let Some(name) = dossier.own_snapshots.iter().chain(of_csi).next() {
        Some(format!(
            "it has snapshots; remove each like `rbd-sidecar snapshot delete {image}@{name} --trash-id {id}`"
        ))
    } else if !dossier.clones.is_empty() {
        Some(format!("its clones {} still need it", dossier.clones.join(", ")))
    } else if let Some(journal) =
        dossier.journal.as_ref().filter(|journal| !found.is_orphan && journal.has_id(id))
    {
        Some(format!("{journal}, so ceph-csi has yet to finish with it"))
    } else {
        obstacle_in(dossier)
    }
}
