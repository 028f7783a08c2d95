//! Orders changes to one image across processes.
//!
//! librbd compares a new size with the one it read at open, and the OSD then stores it unchecked. So
//! of two racing grows the smaller can land last, unless both take this lease before they open.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use super::errors::{JobError, JobResult, refuse};
use super::job::JobContext;
use crate::ceph::{Errno, LockMode};
use crate::model::{Error, Reason};

/// Every release must agree on this name, or they would not exclude each other.
const OBJECT_PREFIX: &str = "rbd_sidecar_lease.";

/// In one lease time.
const RENEWALS: u32 = 4;

#[derive(PartialEq, Eq)]
pub enum IfPoolIsFull {
    Fail,
    /// The lease needs a new object, and a delete is how a full pool gets room for one.
    GoAhead,
}

pub struct Lease<'a> {
    context: &'a JobContext<'a>,
    /// `None` when going ahead without the lease.
    object: Option<&'a str>,
    taken: Instant,
}

impl Lease<'_> {
    /// Call just before the write: what was read under the lease holds only if it never lapsed.
    pub fn confirm(&self) -> JobResult<()> {
        crate::fault::hold_at("before-confirm");
        if self.context.abandoned.is_cancelled() {
            return refuse(Reason::Cancelled, "the caller left before the change began");
        }
        // A fresh lease needs no renewal to cover the write.
        let is_fresh = self.taken.elapsed() < self.context.settings.lease_time / RENEWALS;
        match self
            .object
            .filter(|_| is_fresh)
            .map_or_else(|| self.renew(), |object| self.context.io.check_lock(object))
        {
            Err(Errno::NOT_FOUND | Errno::BUSY) => {
                refuse(Reason::ImageLocked, "our lease on the image lapsed; try again")
            }
            held => Ok(held?),
        }
    }

    pub fn is_waived(&self) -> bool {
        self.object.is_none()
    }

    fn renew(&self) -> Result<(), Errno> {
        self.object.map_or(Ok(()), |object| {
            self.context.io.lock(object, self.context.settings.lease_time, LockMode::RenewOnly)
        })
    }
}

/// Runs `work` while holding and renewing the lease on `name`. Does not wait for another holder.
pub fn with_lease<T>(
    context: &JobContext,
    name: &str,
    if_full: IfPoolIsFull,
    work: impl FnOnce(&Lease) -> JobResult<T>,
) -> JobResult<T> {
    let taken = Instant::now();
    let without_lease = Lease { context, object: None, taken };
    if crate::fault::skips_lease() {
        return work(&without_lease);
    }
    let object = format!("{OBJECT_PREFIX}{name}");
    match context.io.lock(&object, context.settings.lease_time, LockMode::TakeOrRenew) {
        Err(Errno::BUSY) => {
            return refuse(Reason::ImageLocked, "another sidecar is changing the image; try again");
        }
        Err(Errno(libc::ENOSPC | libc::EDQUOT)) if if_full == IfPoolIsFull::GoAhead => {
            return work(&without_lease);
        }
        locked => locked?,
    }

    let lease = &Lease { context, object: Some(&object), taken };
    let outcome = thread::scope(|scope| {
        let (_stop, stopped) = mpsc::channel::<()>();
        let keep_renewing = move || {
            while stopped.recv_timeout(context.settings.lease_time / RENEWALS)
                == Err(RecvTimeoutError::Timeout)
            {
                if let Err(errno) = lease.renew() {
                    tracing::warn!(image = name, %errno, "cannot renew the lease on an image");
                }
            }
        };
        match thread::Builder::new().name("lease".into()).spawn_scoped(scope, keep_renewing) {
            Ok(_) => work(lease),
            Err(error) => {
                Err(Error::new(Reason::Overloaded, format!("cannot start a thread: {error}")).into())
            }
        }
    });
    // A write that timed out may still land, so others had better wait until the lease runs out.

    if !matches!(outcome, Err(JobError::Ceph(Errno::TIMED_OUT))) {
        let _ = context.io.unlock(&object);
    }
    outcome
}
