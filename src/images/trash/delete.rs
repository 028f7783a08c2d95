use std::time::Duration;

use jiff::Timestamp;

use crate::ceph::{Errno, Header, Image, TrashSource, TrashState, Trashed};
use crate::images::checks::unfinished::{self, Found, Unfinished};
use crate::images::checks::{
    check_data_pool_of, check_discardable, check_expected_id, check_lock_owner, check_own_name,
    check_removable, identify, name_obstacle, users,
};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, check_pool_exists, refuse};
use crate::images::guard::Harm;
use crate::images::job::{Job, JobKind, LongWork, Operation, Summary};
use crate::images::marks::{removable_safety_snapshots, trash_mark};
use crate::images::scheduling::{IfPoolIsFull, Lease, with_lease};
use crate::images::snapshot::safety_snapshot;
use crate::model::{Details, Features, ImageId, ImageInfo, ImageRef, Layout, Pool, Reason, TrashEntry};

pub struct Delete {
    pub image: ImageRef,
    pub expected_id: Option<ImageId>,
    pub allow_missing: bool,
    /// `None` for the server's default; zero to remove at once.
    pub trash_period: Option<Duration>,
    /// For the image of `cleanup`, which must have a period.
    pub orphan: Option<Orphan>,
}

/// An image that goes because nothing refers to it. It keeps its entry in ceph-csi's journal and ceph-csi's snapshot
/// until the purge, so that a restore undoes everything.
pub struct Orphan {
    pub csi_instance: String,
    /// `NAMESPACE/NAME`.
    pub former_claim: Option<String>,
}

/// The size is unknown when an interrupted delete was finished.
pub enum Deleted {
    Removed { size: Option<u64> },
    Trashed { size: Option<u64>, entry: TrashEntry },
    AlreadyMissing,
}

impl Job for Delete {
    type Output = Deleted;
    const OPERATION: Operation = Operation::Delete;
    const KIND: JobKind = JobKind::Long(LongWork::Removal);
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.image.pool, Some(self.name()))
    }

    fn run(&self, context: &JobContext) -> JobResult<Deleted> {
        context.check_pool_names_with_monitor()?;
        let deleted = with_lease(context, self.name(), IfPoolIsFull::GoAhead, |lease| {
            match self.earlier_attempt(context, lease)? {
                Some(deleted) => Ok(deleted),
                None => self.delete(context, lease),
            }
        });
        match deleted {
            Err(JobError::Ceph(Errno::NOT_FOUND)) if self.allow_missing => {
                check_pool_exists(context.rados, context.io, &self.image.pool)?;
                Ok(Deleted::AlreadyMissing)
            }
            deleted => deleted.map_err(name_obstacle),
        }
    }

    fn summary(deleted: &Deleted) -> Summary {
        let (outcome, size_before) = match deleted {
            Deleted::Removed { size } => ("removed", *size),
            Deleted::Trashed { size, .. } => ("trashed", *size),
            Deleted::AlreadyMissing => ("already_missing", None),
        };
        let claim = if let Deleted::Trashed { entry, .. } = deleted { entry.claim.clone() } else { None };
        Summary { outcome, size_before, size_after: None, claim }
    }
}

impl Delete {
    fn name(&self) -> &str {
        self.image.name.as_str()
    }

    fn trash_seconds(&self, context: &JobContext) -> u64 {
        let period = self.trash_period.unwrap_or(context.settings.policy.trash_period);
        let asked = period.as_secs().saturating_add((period.subsec_nanos() > 0).into());
        asked.max(context.history.promised_period.get().copied().unwrap_or(0))
    }

    /// The result of this call's own earlier write, if that took the image out of the pool. Whatever has
    /// the name by now is not ours to look at.
    fn earlier_attempt(&self, context: &JobContext, lease: &Lease) -> JobResult<Option<Deleted>> {
        let Some(info) = context.history.before_write.get() else { return Ok(None) };
        if info.layout.format == 1 || context.io.listed_name(&info.id)?.is_some() {
            return Ok(None);
        }
        match context.io.trash_get(&info.id)? {
            Some(entry) if entry.source == TrashSource::Removal => {
                self.approve(context, lease, &info.id)?;
                unfinished::finish_removal(context, &entry, self.name())?;
                Ok(Some(Deleted::Removed { size: Some(info.layout.size) }))
            }
            Some(entry) if entry.state == TrashState::Moving => Ok(None),
            _ => self.report(context, info).map(Some),
        }
    }

    /// ENOENT: there is nothing to delete.
    fn delete(&self, context: &JobContext, lease: &Lease) -> JobResult<Deleted> {
        if let Some(info) = self.examine_header(context)? {
            return self.delete_whole(context, lease, &info, false);
        }
        let known_id = self.expected_id.as_ref().map(ImageId::as_str).or(context.pinned_id());
        let found = match unfinished::find(context, self.name())? {
            Found::Nothing => self.find_in_trash(context, known_id)?,
            found => found,
        };
        match (found, context.history.before_write.get()) {
            (Found::Image(image), _) => {
                let info = self.examine(context, &image)?;
                let has_safety_snapshots = !removable_safety_snapshots(&image)?.is_empty();
                drop(image);
                self.delete_whole(context, lease, &info, has_safety_snapshots)
            }
            (Found::Unfinished { id, state }, _) => self.delete_unfinished(context, lease, &id, state),
            (Found::Nothing, Some(written)) => self.report(context, written),
            (Found::Nothing, None) => Err(Errno::NOT_FOUND.into()),
        }
    }

    fn find_in_trash<'a>(&self, context: &JobContext<'a>, known_id: Option<&str>) -> JobResult<Found<'a>> {
        let found = unfinished::find_in_trash(context, self.name(), known_id)?;
        // The name has been free, so this call may be meant for a later image that had it.
        if let (Found::Unfinished { state: Unfinished::HalfMoved(entry), .. }, None) = (&found, known_id) {
            let left = entry.expires.as_second() - Timestamp::now().as_second();
            context.history.promised_period.get_or_init(|| left.try_into().unwrap_or(0));
        }
        Ok(found)
    }

    /// Opening an image is a third of a move to the trash, and most have nothing that the header does not show.
    /// `None` leaves it to `examine`, which also words the refusals.
    fn examine_header(&self, context: &JobContext) -> JobResult<Option<ImageInfo>> {
        let Some(id) = context.io.id_behind(self.name())? else { return Ok(None) };
        let header = match context.io.header(&id) {
            Ok(header) if header.is_simple(Features::LAYERING.union(Features::DEEP_FLATTEN)) => header,
            Err(Errno::TIMED_OUT) => return Err(Errno::TIMED_OUT.into()),
            _ => return Ok(None),
        };
        // The image may have left the pool, and kept an id object that a rename or a restore was about to replace.
        if context.io.listed_id(self.name())?.as_ref() != Some(&id) || !context.io.watchers(&id)?.is_empty() {
            return Ok(None);
        }
        check_expected_id(&id, self.expected_id.as_ref())?;
        context.pin(&id)?;
        let Header { size, features, object_size, .. } = header;
        let layout = Layout { size, format: 2, features, object_size, data_pool: None };
        Ok(Some(ImageInfo { id, layout, details: Details::default() }))
    }

    fn check_image(&self, context: &JobContext, image: &Image) -> JobResult<()> {
        match self.orphan {
            Some(_) => check_discardable(context, image, self.name()),
            None => check_removable(context, image),
        }
    }

    /// Moving to the trash checks none of this, and a removal does not say who is in its way.
    fn examine(&self, context: &JobContext, image: &Image) -> JobResult<ImageInfo> {
        let info = identify(context, image, self.expected_id.as_ref())?;
        context.pin(&info.id)?;
        self.check_image(context, image)?;
        if info.layout.format == 1 && self.trash_seconds(context) > 0 {
            let message = format!("a format 1 image cannot go to the trash; {}", self.how_to_remove());
            return refuse(Reason::Unsupported, message);
        }
        check_lock_owner(context, image, &info)?;
        Ok(info)
    }

    fn how_to_remove(&self) -> String {
        format!("remove it for good with `rbd-sidecar delete {} --trash-period 0`", self.image)
    }

    fn approve(&self, context: &JobContext, lease: &Lease, id: &str) -> JobResult<()> {
        match self.orphan {
            Some(_) => users::check_orphan(context, self.name(), id)?,
            None => users::check(context, self.name(), id, Harm::Delete, None)?,
        }
        lease.confirm()
    }

    fn delete_whole(
        &self,
        context: &JobContext,
        lease: &Lease,
        info: &ImageInfo,
        has_safety_snapshots: bool,
    ) -> JobResult<Deleted> {
        let mut seconds = self.trash_seconds(context);
        let mut claim = None;
        if seconds > 0 {
            // librbd counts the period from this host's clock, and others judge it by Ceph's.
            let lag = lease.checked_time()?.duration_since(Timestamp::now());
            seconds = seconds.saturating_add(lag.as_secs().try_into().unwrap_or(0));
            // Before the guard, whose word must be the last.
            claim = context.tell_trash_observer(self.name(), &info.id, seconds);
        }
        self.approve(context, lease, &info.id)?;
        check_own_name(context, self.name(), &info.id)?;
        // librbd would keep the entry of an interrupted move, whose period may be over.
        match context.io.trash_get(&info.id)? {
            Some(entry) if entry.source == TrashSource::Other => return Err(Errno::BUSY.into()),
            Some(stale) => unfinished::put_back(context, &stale, self.name())?,
            None => {}
        }
        if lease.is_waived() {
            context.io.force_create_trash()?;
        }
        if seconds > 0 {
            let claim = claim.or_else(|| self.orphan.as_ref()?.former_claim.clone());
            let orphan_of = self.orphan.as_ref().map(|orphan| orphan.csi_instance.clone());
            trash_mark::set(context, &info.id, seconds, claim, orphan_of)?;
        } else if has_safety_snapshots {
            safety_snapshot::remove_all(context, &info.id)?;
        }
        context.history.before_write.get_or_init(|| info.clone());
        crate::fault::hold_at("deleting");
        let written = context.revealing_timeouts(|| match seconds {
            0 => context.io.remove_image(self.name(), context.progress),
            _ => context.io.trash_move(self.name(), seconds),
        });
        crate::fault::hold_at("deleted");
        match written {
            // librbd also says ENOENT when it could not write the trash entry.
            Err(Errno::NOT_FOUND) if context.io.id_behind(self.name())?.as_ref() == Some(&info.id) => refuse(
                Reason::Internal,
                "librbd could not delete it and gave no cause; see `ceph df` for a full pool, and try again",
            ),
            Err(errno) => Err(errno.into()),
            Ok(()) => self.report(context, info),
        }
    }

    fn delete_unfinished(
        &self,
        context: &JobContext,
        lease: &Lease,
        id: &str,
        state: Unfinished,
    ) -> JobResult<Deleted> {
        check_expected_id(id, self.expected_id.as_ref())?;
        context.pin(id)?;
        check_data_pool_of(context, id)?;
        match state {
            // Starting afresh gives it every check, and the period of this call.
            Unfinished::HalfMoved(entry) => {
                lease.confirm()?;
                return match unfinished::put_back(context, &entry, self.name()) {
                    Err(JobError::Error(error)) if error.reason == Reason::ImageExists => refuse(
                        Reason::ImageIdMismatch,
                        format!(
                            "another client took the name, or image {id}, during the call; look at it again"
                        ),
                    ),
                    put_back => put_back.and_then(|()| self.delete(context, lease)),
                };
            }
            Unfinished::HalfCreated => {
                self.approve(context, lease, id)?;
                unfinished::clear_half_created(context, self.name(), id)?;
            }
            Unfinished::HalfRemoved(entry) => {
                self.approve(context, lease, id)?;
                unfinished::finish_removal(context, &entry, self.name())?;
            }
            Unfinished::Damaged if self.trash_seconds(context) > 0 => {
                let message = format!(
                    "it is damaged and does not open, so it cannot go to the trash; {}",
                    self.how_to_remove()
                );
                return refuse(Reason::ImageIncomplete, message);
            }
            Unfinished::Damaged => {
                self.approve(context, lease, id)?;
                check_own_name(context, self.name(), id)?;
                context.io.remove_image(self.name(), context.progress)?;
            }
        }
        Ok(Deleted::Removed { size: None })
    }

    /// Asks Ceph where the image went: with rbd_move_to_trash_on_remove, even a removal ends in the trash.
    fn report(&self, context: &JobContext, info: &ImageInfo) -> JobResult<Deleted> {
        let size = Some(info.layout.size);
        match context.io.trash_get(&info.id)? {
            Some(entry) => {
                if entry.source == TrashSource::User {
                    self.undo_if_in_use(context, &entry)?;
                }
                Ok(Deleted::Trashed { size, entry: trash_mark::describe(context, entry)? })
            }
            None if context.io.has_header(&info.id)? => refuse(
                Reason::ImageInUse,
                "another client restored or renamed it during the delete; look at it again",
            ),
            None => Ok(Deleted::Removed { size }),
        }
    }

    /// A client may have opened the image since we examined it. One that is still opening has no watch
    /// yet, but opening the image ourselves takes the same steps and so gives it time to get one.
    fn undo_if_in_use(&self, context: &JobContext, entry: &Trashed) -> JobResult<()> {
        let obstacle = match Image::open_read_only_by_id(context.io, &entry.id) {
            Err(Errno::NOT_FOUND) => return Ok(()),
            image => match self.check_image(context, &image?) {
                Err(JobError::Error(obstacle)) => obstacle,
                checked => return checked,
            },
        };
        match unfinished::put_back(context, entry, self.name()) {
            Ok(()) => Err(obstacle.into()),
            Err(JobError::Error(error)) => {
                tracing::warn!(image = %self.image, %obstacle, %error, "an image in use stays in the trash");
                Ok(())
            }
            failed => failed,
        }
    }
}
