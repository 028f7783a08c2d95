//! What a job works with, and how it makes sure that it has the right pool and image.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::ImageSettings;
use super::errors::{JobError, JobResult, no_monitor, refuse};
use super::guard::{Destruction, Guard, Harm, ImageIdentity, ImageToTrash, TrashObserver};
use crate::ceph::{Errno, IoCtx, Rados};
use crate::model::{Error, ImageInfo, Pool, Progress, Reason};

/// librados times its requests by a coarse clock, so a time-out can come this much early.
const CLOCK_TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct JobContext<'a> {
    pub rados: &'a Rados,
    pub fsid: &'a str,
    pub pool: &'a Pool,
    pub io: &'a IoCtx<'a>,
    pub settings: &'a ImageSettings,
    pub guard: Option<&'a dyn Guard>,
    pub allow_bound: bool,
    /// Whether the call came with no credentials of its own.
    pub is_own_cluster: bool,
    pub trash_observer: Option<&'a dyn TrashObserver>,
    /// Cancelled when the caller has stopped waiting.
    pub abandoned: &'a CancellationToken,
    pub history: &'a History,
    pub progress: &'a Progress,
}

/// What the attempts of one call leave for those after them.
#[derive(Default)]
pub struct History {
    pinned: OnceLock<ChosenImage>,
    /// The image as it was before this call first wrote to it. A write that timed out may have
    /// landed, and the retry must report it as this call's work.
    pub before_write: OnceLock<ImageInfo>,
    /// The seconds in the trash that an earlier delete of the image has promised.
    pub promised_period: OnceLock<u64>,
    /// The snapshot that this call has begun to delete.
    pub snapshot_id: OnceLock<u64>,
}

/// Names can pass to other clusters, pools and images. These cannot.
struct ChosenImage {
    fsid: String,
    pool_id: i64,
    image_id: String,
}

impl History {
    /// Whether the call has settled on an image, so that it is too late to try another pool.
    pub fn has_chosen(&self) -> bool {
        self.pinned.get().is_some() || self.before_write.get().is_some()
    }
}

impl JobContext<'_> {
    fn identity_of<'a>(&'a self, name: &'a str) -> ImageIdentity<'a> {
        ImageIdentity { fsid: Some(self.fsid), pool: self.pool, pool_id: Some(self.io.pool_id()), name }
    }

    /// Returns the PVs whose pods and nodes it has checked.
    pub fn ask_guard(&self, name: &str, id: &str, harm: Harm) -> JobResult<Vec<String>> {
        self.put_to_guard(name, id, harm, false)
    }

    /// ceph-csi's journal does not keep an orphan, so without Kubernetes nothing would speak for its volume.
    pub fn ask_guard_about_orphan(&self, name: &str, id: &str, harm: Harm) -> JobResult<Vec<String>> {
        if self.guard.is_none() {
            let message = "it was trashed as an orphan, so Kubernetes has to be asked again; run `rbd-sidecar cleanup \
                           --apply`, or purge it with --id and --allow-bound";
            return refuse(Reason::ImageBound, message);
        }
        self.put_to_guard(name, id, harm, true)
    }

    fn put_to_guard(&self, name: &str, id: &str, harm: Harm, is_orphan: bool) -> JobResult<Vec<String>> {
        let Some(guard) = self.guard else { return Ok(Vec::new()) };
        let destruction =
            Destruction { image: self.identity_of(name), id, harm, allow_bound: self.allow_bound, is_orphan };
        let answer = self.abandoned.run_until_cancelled(guard.approve(destruction));
        match tokio::runtime::Handle::current().block_on(answer) {
            Some(answer) => Ok(answer?),
            None => refuse(Reason::Cancelled, "the caller left before the change began"),
        }
    }

    /// For the points at which a long read can end early.
    pub fn check_still_wanted(&self) -> JobResult<()> {
        if self.abandoned.is_cancelled() { refuse(Reason::Cancelled, "the caller left") } else { Ok(()) }
    }

    /// Returns the image's claim, if that is known.
    pub fn tell_trash_observer(&self, name: &str, id: &str, trash_seconds: u64) -> Option<String> {
        let image = self.identity_of(name);
        let noted = self.trash_observer?.note(ImageToTrash { fsid: self.fsid, image, id, trash_seconds });
        tokio::runtime::Handle::current().block_on(self.abandoned.run_until_cancelled(noted)).flatten()
    }

    /// Ties the call to the first image that it finds, and refuses any other in a later attempt.
    pub fn pin(&self, image_id: &str) -> JobResult<()> {
        let pinned = self.history.pinned.get_or_init(|| ChosenImage {
            fsid: self.fsid.to_owned(),
            pool_id: self.io.pool_id(),
            image_id: image_id.to_owned(),
        });
        if pinned.image_id == image_id {
            return Ok(());
        }
        let message = format!(
            "the image of this name has id {image_id:?}, not {}; it was replaced during the call, so look at it again",
            pinned.image_id
        );
        Err(Error::new(Reason::ImageIdMismatch, message).with("id", image_id).into())
    }

    pub fn pinned_id(&self) -> Option<&str> {
        self.history.pinned.get().map(|pinned| pinned.image_id.as_str())
    }

    /// Image ids are unique only within a pool.
    pub(super) fn check_pinned_pool(&self) -> JobResult<()> {
        match self.history.pinned.get() {
            Some(pinned) if pinned.fsid != self.fsid || pinned.pool_id != self.io.pool_id() => refuse(
                Reason::ImageIdMismatch,
                "the name passed to another pool or cluster during the call; look at the image again",
            ),
            _ => Ok(()),
        }
    }

    /// Costs no request. An idle client's OSD map grows old, but an OSD sends the new one with its answer,
    /// and librados reads it soon after. So this is worth asking once the job has made some requests.
    pub fn check_pool_name(&self) -> JobResult<()> {
        match self.rados.pool_name(self.io.pool_id()) {
            Ok(name) if name == self.pool.name.as_str() => Ok(()),
            Ok(_) | Err(Errno::NOT_FOUND) => pool_renamed(),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Proves that our names for this pool and for all data pools are the present ones. An OSD can be
    /// behind the monitors, so a job that may destroy begins with this.
    pub fn check_pool_names_with_monitor(&self) -> JobResult<()> {
        let pools = match self.rados.pools_from_monitor() {
            // Not a time-out of Ceph as a whole: the connection still serves the calls that need no monitor.
            Err(Errno::TIMED_OUT) => return Err(no_monitor().into()),
            pools => pools?,
        };
        let has_ours = pools.contains(&(self.io.pool_id(), self.pool.name.to_string()));
        let is_renamed = |(id, name): &(i64, String)| self.rados.pool_name(*id).is_ok_and(|old| old != *name);
        if !has_ours || pools.iter().any(is_renamed) { pool_renamed() } else { Ok(()) }
    }

    /// For an answer that took too few requests for `check_pool_name`, but can do no harm.
    pub(super) fn check_pool_names_if_a_monitor_answers(&self) -> JobResult<()> {
        match self.check_pool_names_with_monitor() {
            Err(JobError::Error(error)) if error.reason == Reason::ClusterUnreachable => {
                self.check_pool_name()
            }
            result => result,
        }
    }

    /// librbd reports every failure to get an image's exclusive lock as EROFS or EBUSY, even a time-out. A
    /// notice to the image's watchers that times out is EBADMSG, since it tries to read the empty answer.
    pub fn revealing_timeouts(&self, change: impl FnOnce() -> Result<(), Errno>) -> Result<(), Errno> {
        let started = Instant::now();
        let is_overdue = || started.elapsed() + CLOCK_TICK >= self.settings.request_timeout();
        match change() {
            Err(Errno(libc::EROFS | libc::EBUSY | libc::EBADMSG)) if is_overdue() => Err(Errno::TIMED_OUT),
            result => result,
        }
    }
}

fn pool_renamed() -> JobResult<()> {
    refuse(Reason::PoolRenamed, "a pool was renamed or removed during the call; try again")
}
