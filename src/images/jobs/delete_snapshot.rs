use super::checks::{check_lock_owner, not_changeable, some_of};
use super::snapshot::{SnapshotToChange, clones_of, replaced};
use super::snapshot_marks::{OurProtection, UnfinishedRollback};
use crate::ceph::{Child, Errno, Image};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, refuse};
use crate::images::job::{Job, JobKind, LongWork, Operation, Summary};
use crate::images::lease::{IfPoolIsFull, Lease, with_lease};
use crate::model::{Error, Pool, Reason, Snapshot, SnapshotRef};

pub struct DeleteSnapshot {
    pub target: SnapshotToChange,
    pub allow_missing: bool,
    /// Even if somebody has protected it, or an interrupted rollback needs it. Never if it has clones.
    pub force: bool,
}

impl Job for DeleteSnapshot {
    /// Whether there was such a snapshot.
    type Output = bool;
    const OPERATION: Operation = Operation::DeleteSnapshot;
    const KIND: JobKind = JobKind::Long(LongWork::Removal);
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        self.target.subject()
    }

    fn snapshot(&self) -> Option<&SnapshotRef> {
        Some(&self.target.snapshot)
    }

    fn run(&self, context: &JobContext) -> JobResult<bool> {
        context.check_pool_names_with_monitor()?;
        with_lease(context, self.target.image_name(), IfPoolIsFull::GoAhead, |lease| {
            self.delete(context, lease)
        })
    }

    fn summary(deleted: &bool) -> Summary {
        Summary { outcome: if *deleted { "removed" } else { "already_missing" }, ..Summary::default() }
    }
}

impl DeleteSnapshot {
    fn delete(&self, context: &JobContext, lease: &Lease) -> JobResult<bool> {
        let (mut image, info) = self.target.open(context)?;
        let snapshot = match (self.target.find(&image)?, context.history.snapshot_id.get()) {
            (Some(found), Some(&begun)) if found.id != begun => return Err(replaced(&found, begun).into()),
            (Some(found), _) => found,
            (None, Some(_)) => return Ok(true),
            (None, None) if self.allow_missing => return Ok(false),
            (None, None) => return self.target.missing(),
        };
        let protection = OurProtection { image_id: &info.id, snapshot_id: snapshot.id };
        let is_our_protection = protection.is_noted(context)?;
        let is_needed =
            UnfinishedRollback::of(context, &info.id)?.is_some_and(|it| it.snapshot_id == snapshot.id);
        check_no_clones(&snapshot, &clones_of(context, &info.id, snapshot.id)?)?;
        if !self.force {
            check_not_kept(&snapshot, is_our_protection, is_needed)?;
        }
        check_lock_owner(context, &image, &info)?;
        lease.confirm()?;
        context.history.snapshot_id.get_or_init(|| snapshot.id);
        crate::fault::hold_at("removing-snapshot");
        self.remove(context, &mut image, &snapshot)?;

        // Only tidiness: no later snapshot has this id.
        if is_our_protection {
            let _ = protection.note(context, false);
        }
        if is_needed {
            let _ = UnfinishedRollback::store(None, context, &info.id);
        }
        Ok(true)
    }

    fn remove(&self, context: &JobContext, image: &mut Image, snapshot: &Snapshot) -> JobResult<()> {
        let unprotected =
            if snapshot.is_protected { image.unprotect_snapshot(&snapshot.name) } else { Ok(()) };
        match unprotected.and_then(|()| context.revealing_timeouts(|| image.remove_snapshot(&snapshot.name)))
        {
            Ok(()) | Err(Errno::NOT_FOUND) => Ok(()),
            Err(Errno::BUSY) => refuse(
                Reason::SnapshotHasClones,
                "another client has just cloned or protected the snapshot; see `rbd children`",
            ),
            Err(Errno(libc::EROFS)) => not_changeable(),
            Err(errno) => Err(JobError::Ceph(errno)),
        }
    }
}

/// With clones of format 2, librbd would only hide the snapshot, which would then still block a delete of the image.
fn check_no_clones(snapshot: &Snapshot, clones: &[Child]) -> JobResult<()> {
    if clones.is_empty() {
        return Ok(());
    }
    let name = |clone: &Child| match clone.is_trashed {
        true => format!("{} (in the trash, id {})", clone.path, clone.id),
        false => clone.path.clone(),
    };
    let names = some_of(&Vec::from_iter(clones.iter().map(name)));
    let message = format!(
        "the snapshot {:?} has the clones {names}; delete or purge them, or repeat their `clone` with --flatten",
        snapshot.name
    );
    Err(Error::new(Reason::SnapshotHasClones, message).with("clones", names).into())
}

fn check_not_kept(snapshot: &Snapshot, is_our_protection: bool, is_needed: bool) -> JobResult<()> {
    let why = if is_needed {
        "a rollback to it was interrupted, and only it can make the image whole; repeat the rollback"
    } else if snapshot.is_protected && !is_our_protection {
        "somebody has protected it with `rbd snap protect`; keep it"
    } else {
        return Ok(());
    };
    let message = format!("the snapshot {:?} stays: {why}, or delete it with --force", snapshot.name);
    refuse(Reason::SnapshotProtected, message)
}
