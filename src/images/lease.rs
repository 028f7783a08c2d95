//! Orders changes to one image across processes.
//!
//! librbd compares a new size with the one it read at open, and the OSD then stores it unchecked. So
//! of two racing grows the smaller can land last, unless both take this lease before they open.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use super::errors::{Fault, Outcome, refuse};
use super::job::Site;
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
    site: &'a Site<'a>,
    /// `None` when going ahead without the lease.
    object: Option<&'a str>,
    taken: Instant,
}

impl Lease<'_> {
    /// Call just before the write: what was read under the lease holds only if it never lapsed.
    pub fn confirm(&self) -> Outcome<()> {
        crate::fault::hold_at("before-confirm");
        if self.site.abandoned.is_cancelled() {
            return refuse(Reason::Cancelled, "the caller left before the change began");
        }
        // A fresh lease needs no renewal to cover the write.
        let is_fresh = self.taken.elapsed() < self.site.settings.lease_time / RENEWALS;
        match self
            .object
            .filter(|_| is_fresh)
            .map_or_else(|| self.renew(), |object| self.site.io.check_lock(object))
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
            self.site.io.lock(object, self.site.settings.lease_time, LockMode::RenewOnly)
        })
    }
}

/// Runs `work` while holding and renewing the lease on `name`. Does not wait for another holder.
pub fn with_lease<T>(
    site: &Site,
    name: &str,
    if_full: IfPoolIsFull,
    work: impl FnOnce(&Lease) -> Outcome<T>,
) -> Outcome<T> {
    let taken = Instant::now();
    let without_lease = Lease { site, object: None, taken };
    if crate::fault::skips_lease() {
        return work(&without_lease);
    }
    let object = format!("{OBJECT_PREFIX}{name}");
    match site.io.lock(&object, site.settings.lease_time, LockMode::TakeOrRenew) {
        Err(Errno::BUSY) => {
            return refuse(Reason::ImageLocked, "another sidecar is changing the image; try again");
        }
        Err(Errno(libc::ENOSPC | libc::EDQUOT)) if if_full == IfPoolIsFull::GoAhead => {
            return work(&without_lease);
        }
        locked => locked?,
    }

    let lease = &Lease { site, object: Some(&object), taken };
    let outcome = thread::scope(|scope| {
        let (_stop, stopped) = mpsc::channel::<()>();
        let keep_renewing = move || {
            while stopped.recv_timeout(site.settings.lease_time / RENEWALS) == Err(RecvTimeoutError::Timeout)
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

    if !matches!(outcome, Err(Fault::Ceph(Errno::TIMED_OUT))) {
        let _ = site.io.unlock(&object);
    }
    outcome
}
