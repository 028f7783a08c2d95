//! Orders changes to one image across processes.
//!
//! librbd compares a new size with the one it read at open, and the OSD then stores it unchecked. So
//! of two racing grows the smaller can land last, unless both take this lease before they open. A create,
//! a delete and a restore are several writes each, which must not interleave either.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::ceph::{Errno, LeaseMode, Trashed};
use crate::images::context::JobContext;
use crate::images::errors::{JobError, JobResult, refuse};
use crate::model::Reason;

/// Every release must agree on this name, or they would not exclude each other.
const OBJECT_PREFIX: &str = "rbd_sidecar_lease.";

/// In one lease time.
const RENEWALS: u32 = 4;
/// How far this host's clock may be from Ceph's, for whatever goes by the time.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(PartialEq, Eq)]
pub enum IfPoolIsFull {
    Fail,
    /// The lease needs a new object, and a delete is how a full pool gets room for one.
    GoAhead,
}

pub struct Lease<'a> {
    context: &'a JobContext<'a>,
    /// The job's pool and image. A process runs one change at a time for each, so no two of its jobs
    /// share this, and a retry can take again a lease that it left behind.
    holder: String,
    /// One for each name held. Empty when going ahead without the lease.
    objects: Mutex<Vec<String>>,
    taken: Instant,
}

impl Lease<'_> {
    /// Holds another name too, until the end of the job. Does not wait for another holder.
    pub fn extend_to(&self, name: &str) -> JobResult<()> {
        let object = format!("{OBJECT_PREFIX}{name}");
        if crate::fault::skips_lease() || self.objects.lock().contains(&object) {
            return Ok(());
        }
        match self.request(&object, LeaseMode::TakeOrRenew) {
            Err(Errno::BUSY) => {
                refuse(Reason::ImageLocked, "another sidecar is changing the image; try again")
            }
            taken => Ok(taken.map(|()| self.objects.lock().push(object))?),
        }
    }

    /// Runs `work` while also holding a name in another context's pool. Does not wait for another holder.
    pub fn and_in<T>(
        &self,
        context: &JobContext,
        name: &str,
        work: impl FnOnce(&Lease) -> JobResult<T>,
    ) -> JobResult<T> {
        // A full pool is a reason to clone into another.
        hold(context, self.holder.clone(), name, IfPoolIsFull::GoAhead, work)
    }

    /// Call just before the write: what was read under the lease holds only if it never lapsed.
    pub fn confirm(&self) -> JobResult<()> {
        crate::fault::hold_at("before-confirm");
        if self.context.abandoned.is_cancelled() {
            return refuse(Reason::Cancelled, "the caller left before the change began");
        }
        // A fresh lease needs no renewal to cover the write.
        let is_fresh = self.taken.elapsed() < self.context.settings.lease_time / RENEWALS;
        match if is_fresh { self.check() } else { self.renew() } {
            Err(Errno::NOT_FOUND | Errno::BUSY) => return lapsed(),
            held => held?,
        }
        self.context.check_pool_name()
    }

    /// When the OSD last granted the lease, and so a time that has passed by Ceph's clock. The times of objects
    /// and of trash entries are no help, since they come from the client that wrote them.
    pub fn ceph_time(&self) -> JobResult<Timestamp> {
        let io = self.context.io;
        let expiry = match self.objects().first() {
            Some(object) => io.lease_expiry(object),
            None => {
                let object = format!("{OBJECT_PREFIX}@{}", uuid::Uuid::new_v4());
                self.request(&object, LeaseMode::Force)?;
                let expiry = io.lease_expiry(&object);
                self.release(&object).and(expiry)
            }
        };
        match expiry {
            Err(Errno::NOT_FOUND) => lapsed(),
            expiry => {
                Ok(expiry?.checked_sub(self.context.settings.lease_time).map_err(|_| Errno::INVALID)?)
            }
        }
    }

    /// As `ceph_time`, but refuses if this host's clock is far from it, since either may be the wrong one.
    pub fn checked_time(&self) -> JobResult<Timestamp> {
        let ceph = self.ceph_time()?;
        let ours = Timestamp::now();
        let ahead = ours.duration_since(ceph);
        let lease_time = SignedDuration::try_from(self.context.settings.lease_time).unwrap_or_default();
        if (-MAX_CLOCK_SKEW..=MAX_CLOCK_SKEW + lease_time).contains(&ahead) {
            return Ok(ceph);
        }
        let message = format!(
            "this host's clock says {ours:.0} and Ceph's says {ceph:.0}, so a period would end at the wrong time; correct the \
             one that is wrong"
        );
        refuse(Reason::ClockSkew, message)
    }

    pub fn is_waived(&self) -> bool {
        self.objects.lock().is_empty()
    }

    /// A copy, so that nothing waits for the mutex while a request hangs.
    fn objects(&self) -> Vec<String> {
        self.objects.lock().clone()
    }

    fn check(&self) -> Result<(), Errno> {
        self.objects().iter().try_for_each(|object| self.context.io.check_lease(object, &self.holder))
    }

    fn renew(&self) -> Result<(), Errno> {
        self.objects().iter().try_for_each(|object| self.request(object, LeaseMode::RenewOnly))
    }

    /// A command would end before a request for which it has not waited is sent.
    fn release(&self, object: &str) -> Result<(), Errno> {
        self.context.io.release_lease(object, &self.holder, !self.context.settings.is_server)
    }

    fn request(&self, object: &str, mode: LeaseMode) -> Result<(), Errno> {
        self.context.io.lease(object, &self.holder, self.context.settings.lease_time, mode)
    }
}

/// `NAME@ID`, which no image can be called: a new image of the same name need not wait for a purge.
pub fn entry_lease_name(entry: &Trashed) -> String {
    format!("{}@{}", entry.name, entry.id)
}

fn lapsed<T>() -> JobResult<T> {
    refuse(Reason::ImageLocked, "our lease on the image lapsed; try again")
}

/// Runs `work` while holding and renewing the lease on `name`. Does not wait for another holder.
pub fn with_lease<T>(
    context: &JobContext,
    name: &str,
    if_full: IfPoolIsFull,
    work: impl FnOnce(&Lease) -> JobResult<T>,
) -> JobResult<T> {
    hold(context, format!("{}/{name}", context.pool), name, if_full, work)
}

fn hold<T>(
    context: &JobContext,
    holder: String,
    name: &str,
    if_full: IfPoolIsFull,
    work: impl FnOnce(&Lease) -> JobResult<T>,
) -> JobResult<T> {
    let lease = &Lease { context, holder, objects: Mutex::default(), taken: Instant::now() };
    match lease.extend_to(name) {
        Err(JobError::Ceph(Errno(libc::ENOSPC | libc::EDQUOT))) if if_full == IfPoolIsFull::GoAhead => {}
        taken => taken?,
    }

    let outcome = thread::scope(|scope| {
        let (_stop, stopped) = mpsc::channel::<()>();
        let keep_renewing = move || {
            let interval = context.settings.lease_time / RENEWALS;
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                if let Err(errno) = lease.renew() {
                    tracing::warn!(image = name, %errno, "cannot renew the lease on an image");
                }
            }
        };
        match thread::Builder::new().name("lease".into()).spawn_scoped(scope, keep_renewing) {
            Ok(_) => work(lease),
            Err(error) => refuse(Reason::Overloaded, format!("cannot start a thread: {error}")),
        }
    });
    // A write that timed out may still land, so others had better wait until the lease runs out.
    if !matches!(outcome, Err(JobError::Ceph(Errno::TIMED_OUT))) {
        for object in lease.objects() {
            let _ = lease.release(&object);
        }
    }
    outcome
}
