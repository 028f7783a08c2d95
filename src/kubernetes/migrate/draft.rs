//! Finds a volume's image as each driver would, and drafts the record of its move.

use std::collections::BTreeSet;

use serde_json::Value;
use uuid::Uuid;

use super::Migration;
use super::csi_class::CsiClass;
use super::forms::{CsiImage, RETAIN, csi_form, form_of, is_same_source, manifest, side_of};
use super::obstacle::{Obstacle, ObstacleReason as Reason};
use super::plan::Side;
use crate::images::{Examine, Examined, Inspect, JournalEntry, JournalState, KnownImage, uuid_in};
use crate::kubernetes::api::{NamespacedName, record_of};
use crate::kubernetes::volumes::growth::WITHOUT_IN_TREE;
use crate::kubernetes::volumes::{
    Driver, Form, Location, Login, Route, SavedImage, SavedMove, Source, Volume, VolumeError,
};
use crate::model::{self, Features, ImageInfo, ImageRef, Layout, Monitors, Pool};

pub const CALLER: &str = "migrate";
const NAME_OF_A_COPY: &str =
    "the PV is a copy of the one that was moved, so another cluster may need its image's name";

pub struct Draft {
    pub record: SavedMove,
    /// What the operator should know, though it is in nobody's way.
    pub notes: Vec<String>,
    pub layout: Layout,
    pub examined: Examined,
}

impl Migration<'_> {
    /// `as_static` is the move that has made it a static volume, if it is one.
    pub(super) async fn draft_to_csi(
        &self,
        volume: &Volume,
        object: &Value,
        as_static: Option<&SavedMove>,
    ) -> Result<Draft, Obstacle> {
        if let Some(saved) = as_static {
            check_is_moved(object, saved)?;
            if is_copy(volume, saved) {
                return Err(Reason::ImageShared.because(NAME_OF_A_COPY));
            }
        }
        let csi = self.csi.as_ref().ok_or_else(|| Reason::Failed.because("no --csi-class is given"))?;
        let secrets = csi
            .secrets(volume)
            .map_err(|error| Reason::CsiSecretUnusable.because(format!("--csi-class: {error}")))?;
        let new_name = match uuid_in(&volume.image) {
            None if self.options.rename => format!("csi-vol-{}", Uuid::new_v4()),
            _ => volume.image.to_string(),
        };
        let uuid = uuid_in(&new_name);
        let pool = Pool { name: volume.pool.parse().map_err(VolumeError::Ceph)?, namespace: None };
        let image = ImageRef { pool: pool.clone(), name: volume.image.parse().map_err(VolumeError::Ceph)? };

        let route = self.csi_route(&csi.cluster_id, uuid.is_none(), &secrets.provisioner).await?;
        let fsid = self
            .check_same_cluster(csi, &route, &pool, self.context.locate(volume).await.map(|old| old.route))
            .await?;
        let ImageInfo { id, layout, .. } = self.inspect(&route, &image).await?;
        for secret in BTreeSet::from_iter(secrets.references.values())
            .into_iter()
            .filter(|&name| *name != secrets.provisioner)
        {
            self.inspect(&self.csi_route(&csi.cluster_id, uuid.is_none(), secret).await?, &image).await?;
        }
        if layout.format == 1 {
            return Err(Reason::Format1.because(format!("image {image} is of format 1")));
        }
        let journal = uuid.map(|uuid| JournalEntry {
            instance: self.options.csi_instance.clone(),
            uuid: uuid.into(),
            volume: volume.name.to_string(),
            image_name: new_name.clone(),
            owner: volume.claim.as_ref().map(|claim| claim.namespace().into()),
        });
        let known = KnownImage {
            pool,
            pool_id: None,
            id: id.clone(),
            names: [volume.image.to_string(), new_name.clone()],
        };
        let examined = self
            .context
            .locator
            .ask(&route, CALLER, Examine { image: known, entry: journal.clone() })
            .await?;

        let old =
            form_of(object, if as_static.is_some() { Driver::Csi } else { Driver::InTree }, &volume.image);
        let image = CsiImage { name: &new_name, uuid, pool_id: examined.pool_id, layout: &layout };
        let mut new = csi_form((volume, &old), (csi, &secrets), &image);
        // A move of ours that is taken back removes its entry, so this one may be another cluster's.
        let shares_journal = examined.journal == JournalState::Whole;
        if self.options.keep_delete_policy && uuid.is_some() && !shares_journal {
            new.reclaim_policy = old.reclaim_policy.clone();
        }
        // The last release knows no static form. If it takes this move back, it makes the in-tree PV.
        let in_tree = as_static.map_or_else(
            || old.clone(),
            |saved| Form { reclaim_policy: RETAIN.into(), ..saved.in_tree.clone() },
        );
        let record = SavedMove {
            volume: volume.name.to_string(),
            to: Driver::Csi,
            is_finished: false,
            replaced: object.clone(),
            csi: new,
            in_tree,
            static_form: as_static.map(|_| old),
            shares_journal,
            finished_uid: None,
            pending_from: None,
            pods: Vec::new(),
            nodes: Vec::new(),
            image: SavedImage {
                fsid,
                pool: volume.pool.to_string(),
                pool_id: examined.pool_id,
                id,
                cluster_id: csi.cluster_id.clone(),
                secret: secrets.provisioner.to_string(),
            },
            journal,
        };
        let mut notes = losses(&record, &layout);
        notes.extend(csi.expand_note.filter(|_| record.journal.is_some()).map(String::from));
        Ok(Draft { notes, record, layout, examined })
    }

    pub(super) async fn draft_to_in_tree(
        &self,
        volume: &Volume,
        object: &Value,
        saved: &SavedMove,
    ) -> Result<Draft, Obstacle> {
        self.check_destination()?;
        check_is_moved(object, saved)?;
        let shares_journal = saved.shares_journal || is_copy(volume, saved);
        if shares_journal && saved.in_tree.image_name != saved.csi.image_name {
            return Err(Reason::InTreeUnavailable.because(NAME_OF_A_COPY));
        }
        let csi = form_of(object, Driver::Csi, &saved.csi.image_name);
        // What someone has changed since the move stays changed.
        let mut in_tree = saved.in_tree.clone();
        if csi.reclaim_policy != saved.csi.reclaim_policy {
            in_tree.reclaim_policy = csi.reclaim_policy.clone();
        }
        if csi.access_modes != saved.csi.access_modes {
            in_tree.access_modes = csi.access_modes.clone();
        }
        // A released volume with the policy Delete would be deleted at once, and a shared one under its twin.
        if volume.is_released() || shares_journal {
            in_tree.reclaim_policy = RETAIN.into();
        }
        let record = SavedMove {
            to: Driver::InTree,
            is_finished: false,
            replaced: object.clone(),
            in_tree,
            csi,
            shares_journal,
            ..saved.clone()
        };

        let Location { image, route } = self.location_of(&record, Driver::Csi).await?;
        let ImageInfo { layout, id, .. } = self.inspect(&route, &image).await?;
        if id != record.image.id {
            return Err(Reason::ImageMissing.because(format!("image {image} is not the one that was moved")));
        }
        self.check_in_tree_login(volume, &record).await?;
        let examined = self.examine(&route, &record).await?;
        let notes = examined
            .children
            .iter()
            .map(|child| format!("{child}, a snapshot or clone of it, stays with ceph-csi"));
        let kept = record.journal.as_ref().filter(|_| shares_journal).map(|entry| {
format!(
"it keeps Retain and its entry in ceph-csi's journal, since a copy of this cluster may need that; no sidecar deletes it until \
                 you run `rados -p {} rm csi.volume.{}`",
record.image.pool, entry.uuid
)
});
        Ok(Draft { notes: notes.chain(kept).collect(), record, layout, examined })
    }

    pub(super) fn check_destination(&self) -> Result<(), Obstacle> {
        let minor_version = self.context.store.minor_version();
        if self.options.to == Driver::InTree && minor_version >= WITHOUT_IN_TREE {
            return Err(Reason::InTreeUnavailable
                .because(format!("Kubernetes 1.{minor_version} cannot mount spec.rbd")));
        }
        Ok(())
    }

    /// With the volume's own Secret, as kubelet would. A keyring on the nodes cannot be checked from here.
    async fn check_in_tree_login(&self, volume: &Volume, record: &SavedMove) -> Result<(), Obstacle> {
        let mut object = manifest(record, Side::New);
        object["metadata"]["uid"] = volume.uid.to_string().into();
        let Some(restored) = record_of::<Volume>(&object)? else { return Ok(()) };
        let Some(login) =
            Login::of_volume(&restored).filter(|_| matches!(*restored.source, Source::InTree { .. }))
        else {
            return Ok(());
        };
        let unusable =
            |error| Reason::InTreeUnavailable.because(format!("the in-tree PV would not mount: {error}"));
        let Location { image, route } =
            self.context.locator.locate_as(&restored, Some(login)).await.map_err(unusable)?;
        if self.context.locator.fsid(&route, &image.pool).await.map_err(unusable)? != record.image.fsid {
            return Err(
                Reason::InTreeUnavailable.because("the in-tree PV's monitors now belong to another cluster")
            );
        }
        Ok(())
    }

    /// Returns the fsid. `old` is the in-tree way to the pool.
    pub(super) async fn check_same_cluster(
        &self,
        csi: &CsiClass,
        route: &Route,
        pool: &Pool,
        old: Result<Route, VolumeError>,
    ) -> Result<String, Obstacle> {
        let (locator, cluster_id) = (&self.context.locator, &csi.cluster_id);
        let shares_monitor =
            |old: &Monitors| route.target.credentials.as_ref().is_some_and(|new| new.monitors.overlaps(old));
        let old_fsid = match old {
            Ok(old) => Some(locator.fsid(&old, pool).await.map_err(explain_old)?),
            // A PV with only a keyring on the nodes. One address cannot belong to two clusters.
            Err(VolumeError::NoCredentials(monitors)) if shares_monitor(&monitors) => None,
            Err(error) => return Err(error.into()),
        };
        match (locator.fsid(route, pool).await, old_fsid) {
            (Ok(fsid), Some(old)) if fsid != old => {
                Err(Reason::WrongCluster
                    .because(format!("clusterID {cluster_id:?} has fsid {fsid}, not {old}")))
            }
            (Err(error), Some(_)) if error.ceph_reason() == Some(model::Reason::PoolNotFound) => {
                Err(Reason::WrongCluster.because(format!("clusterID {cluster_id:?} has no pool {pool}")))
            }
            (fsid, _) => fsid.map_err(explain_csi),
        }
    }

    pub(super) async fn csi_route(
        &self,
        cluster_id: &str,
        is_static: bool,
        secret: &NamespacedName,
    ) -> Result<Route, Obstacle> {
        match self.context.locator.route_of_csi(cluster_id, is_static, secret).await.map_err(explain_csi)? {
            (route, None) => Ok(route),
            (_, Some(namespace)) => Err(Reason::WrongCluster.because(format!(
                "clusterID {cluster_id:?} has the RADOS namespace {namespace:?}, and in-tree images have none",
                namespace = namespace.as_str()
            ))),
        }
    }

    /// The image under this driver's name for it, by a route that refuses any other cluster.
    pub(super) async fn location_of(&self, record: &SavedMove, driver: Driver) -> Result<Location, Obstacle> {
        let SavedImage { fsid, pool, cluster_id, secret, .. } = &record.image;
        let secret = NamespacedName(secret.as_str().into());
        let mut route = self.csi_route(cluster_id, record.journal.is_none(), &secret).await?;
        route.target.fsid = Some(fsid.clone());
        let image =
            format!("{pool}/{}", record.form(driver).image_name).parse().map_err(VolumeError::Ceph)?;
        Ok(Location { image, route })
    }

    pub(super) async fn examine(&self, route: &Route, record: &SavedMove) -> Result<Examined, VolumeError> {
        let job = Examine { image: known_image(record, Side::New)?, entry: record.journal.clone() };
        self.context.locator.ask(route, CALLER, job).await
    }

    async fn inspect(&self, route: &Route, image: &ImageRef) -> Result<ImageInfo, Obstacle> {
        self.context.locator.ask(route, CALLER, Inspect(image.clone())).await.map_err(explain_csi)
    }
}

fn is_copy(volume: &Volume, saved: &SavedMove) -> bool {
    saved.finished_uid.is_some_and(|uid| uid != volume.uid)
}

fn check_is_moved(object: &Value, saved: &SavedMove) -> Result<(), Obstacle> {
    if is_same_source(object, &saved.csi, Driver::Csi) {
        Ok(())
    } else {
        Err(Reason::NameTaken.because("the PV is not the one that the saved move made"))
    }
}

/// With this side's name for it as the second.
pub fn known_image(record: &SavedMove, side: Side) -> model::Result<KnownImage> {
    let SavedImage { pool, pool_id, id, .. } = &record.image;
    let sides = if side == Side::New { [Side::Old, Side::New] } else { [Side::New, Side::Old] };
    let names = sides.map(|side| side_of(record, side).1.image_name.clone());
    Ok(KnownImage { pool: pool.parse()?, pool_id: Some(*pool_id), id: id.clone(), names })
}

fn explain_old(error: VolumeError) -> Obstacle {
    if error.is_missing_image() { Reason::ImageMissing.because(error) } else { error.into() }
}

fn explain_csi(error: VolumeError) -> Obstacle {
    match error {
        VolumeError::CsiConfigUnusable(..) => Reason::WrongCluster.because(error),
        _ if error.is_bad_secret() => Reason::CsiSecretUnusable.because(error),
        _ => explain_old(error),
    }
}

fn losses(record: &SavedMove, layout: &Layout) -> Vec<String> {
    let is_static = record.journal.is_none();
    let notes = [
        (
            is_static,
            "ceph-csi cannot grow, snapshot, clone or delete a static volume; `serve --watch-claims` grows it, and --rename makes it a full one",
        ),
        (
            record.shares_journal,
            "ceph-csi's journal has it already, perhaps for a copy of this cluster, so it gets Retain",
        ),
        (
            !is_static && !layout.features.contains(Features::LAYERING),
            "ceph-csi cannot snapshot or clone it, since the image lacks layering",
        ),
        (
            record.csi.access_modes == ["ReadOnlyMany"],
            "ceph-csi mounts it read-only, since its only mode is ReadOnlyMany",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.into()).collect()
}
