//! Finds a volume's image as each driver would, and drafts the record of its move.

use uuid::Uuid;

use crate::commands::migrate::forms::{Side, csi_form, final_manifest, form_of, has_form};
use crate::commands::migrate::image::{CALLER, check_same_cluster, csi_route, examine, inspect, location_of};
use crate::commands::migrate::migration::Migration;
use crate::commands::migrate::obstacle::{Obstacle, ObstacleReason as Reason};
use crate::images::{Examine, Examined, JournalEntry, JournalState, KnownImage, uuid_in};
use crate::kubernetes::api::record_of;
use crate::kubernetes::locate::{Location, Login, VolumeError};
use crate::kubernetes::objects::{CsiImage, Driver, ReclaimPolicy, Source, Volume, VolumeManifest};
use crate::kubernetes::records::{Form, SavedImage, SavedMove};
use crate::model::{Features, ImageInfo, ImageRef, Layout, Pool};

const NAME_OF_A_COPY: &str =
    "the PV is a copy of the one that was moved, so another cluster may need its image's name";

pub struct Draft {
    pub record: SavedMove,
    /// What the operator should know, though it is in nobody's way.
    pub notes: Vec<String>,
    pub layout: Layout,
    pub examined: Examined,
}

/// `as_static` is the move that has made it a static volume, if it is one.
pub async fn draft_to_csi(
    migration: &Migration<'_>,
    volume: &Volume,
    object: &VolumeManifest,
    as_static: Option<&SavedMove>,
) -> Result<Draft, Obstacle> {
    if let Some(saved) = as_static {
        check_is_moved(object, saved)?;
        if is_copy(volume, saved) {
            return Err(Reason::ImageShared.because(NAME_OF_A_COPY));
        }
    }
    let csi = migration.csi.as_ref().ok_or_else(|| Reason::Failed.because("no --csi-class is given"))?;
    let secrets = csi
        .secrets(&volume.name, volume.claim.as_ref())
        .map_err(|error| Reason::CsiSecretUnusable.because(format!("--csi-class: {error}")))?;
    let new_name = match uuid_in(&volume.image) {
        None if migration.options.rename => format!("csi-vol-{}", Uuid::new_v4()),
        _ => volume.image.to_string(),
    };
    let uuid = uuid_in(&new_name);
    let pool = Pool { name: volume.pool.parse().map_err(VolumeError::Ceph)?, namespace: None };
    let image = ImageRef { pool: pool.clone(), name: volume.image.parse().map_err(VolumeError::Ceph)? };

    let route = csi_route(migration.context, csi.cluster(), uuid.is_none(), &secrets.provisioner).await?;
    let fsid = check_same_cluster(
        migration.context,
        &csi.cluster_id,
        &route,
        &pool,
        migration.context.locate(volume).await.map(|old| old.route),
    )
    .await?;
    let ImageInfo { id, layout, .. } = inspect(migration.context, &route, &image).await?;
    for secret in secrets.others() {
        inspect(
            migration.context,
            &csi_route(migration.context, csi.cluster(), uuid.is_none(), secret).await?,
            &image,
        )
        .await?;
    }
    if layout.format == 1 {
        return Err(Reason::Format1.because(format!("image {image} is of format 1")));
    }
    let journal = uuid.map(|uuid| JournalEntry {
        instance: migration.options.csi_instance.clone(),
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
    let examined = migration
        .context
        .locator
        .ask(&route, CALLER, Examine { image: known, entry: journal.clone() })
        .await?;

    let old = form_of(object, &volume.image).ok_or_else(not_the_moved_volume)?;
    let image =
        CsiImage { name: &new_name, uuid, pool: &volume.pool, pool_id: examined.pool_id, layout: &layout };
    let mut new = csi_form(volume, &old, csi, &secrets, &image);
    // A move of ours that is taken back removes its entry, so this one may be another cluster's.
    let shares_journal = examined.journal == JournalState::Whole;
    if migration.options.keep_delete_policy && uuid.is_some() && !shares_journal {
        new.reclaim_policy = old.reclaim_policy;
    }
    // The last release knows no static form. If it takes this move back, it makes the in-tree PV.
    let in_tree = as_static.map_or_else(
        || old.clone(),
        |saved| Form { reclaim_policy: ReclaimPolicy::Retain, ..saved.in_tree.clone() },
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

pub async fn draft_to_in_tree(
    migration: &Migration<'_>,
    volume: &Volume,
    object: &VolumeManifest,
    saved: &SavedMove,
) -> Result<Draft, Obstacle> {
    migration.check_destination()?;
    check_is_moved(object, saved)?;
    let shares_journal = saved.shares_journal || is_copy(volume, saved);
    if shares_journal && saved.in_tree.image_name != saved.csi.image_name {
        return Err(Reason::InTreeUnavailable.because(NAME_OF_A_COPY));
    }
    let csi = form_of(object, &saved.csi.image_name).ok_or_else(not_the_moved_volume)?;
    // What someone has changed since the move stays changed.
    let mut in_tree = saved.in_tree.clone();
    if csi.reclaim_policy != saved.csi.reclaim_policy {
        in_tree.reclaim_policy = csi.reclaim_policy;
    }
    if csi.access_modes != saved.csi.access_modes {
        in_tree.access_modes = csi.access_modes.clone();
    }
    // A released volume with the policy Delete would be deleted at once, and a shared one under its twin.
    if volume.is_released() || shares_journal {
        in_tree.reclaim_policy = ReclaimPolicy::Retain;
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

    let Location { image, route } = location_of(migration.context, &record, Driver::Csi).await?;
    let ImageInfo { layout, id, .. } = inspect(migration.context, &route, &image).await?;
    if id != record.image.id {
        return Err(Reason::ImageMissing.because(format!("image {image} is not the one that was moved")));
    }
    check_in_tree_login(migration, volume, &record).await?;
    let examined = examine(migration.context, &route, &record).await?;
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

/// With the volume's own Secret, as kubelet would. A keyring on the nodes cannot be checked from here.
async fn check_in_tree_login(
    migration: &Migration<'_>,
    volume: &Volume,
    record: &SavedMove,
) -> Result<(), Obstacle> {
    let mut object = final_manifest(record, Side::New);
    object.metadata.uid = Some(volume.uid);
    let Some(restored) = record_of::<Volume>(&object)? else { return Ok(()) };
    let Some(login) =
        Login::of_volume(&restored).filter(|_| matches!(*restored.source, Source::InTree { .. }))
    else {
        return Ok(());
    };
    let unusable =
        |error| Reason::InTreeUnavailable.because(format!("the in-tree PV would not mount: {error}"));
    let Location { image, route } =
        migration.context.locator.locate_as(&restored, Some(login)).await.map_err(unusable)?;
    if migration.context.locator.fsid(&route, &image.pool).await.map_err(unusable)? != record.image.fsid {
        return Err(
            Reason::InTreeUnavailable.because("the in-tree PV's monitors now belong to another cluster")
        );
    }
    Ok(())
}

fn is_copy(volume: &Volume, saved: &SavedMove) -> bool {
    saved.finished_uid.is_some_and(|uid| uid != volume.uid)
}

fn check_is_moved(object: &VolumeManifest, saved: &SavedMove) -> Result<(), Obstacle> {
    if has_form(object, &saved.csi) { Ok(()) } else { Err(not_the_moved_volume()) }
}

fn not_the_moved_volume() -> Obstacle {
    Reason::NameTaken.because("the PV is not the one that the saved move made")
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
