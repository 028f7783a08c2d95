use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::expire_snapshots::{ExpireSnapshots, find_due};
use super::purge::{has_expired, is_last_trace};
use crate::ceph::{Errno, IoCtx, Trashed, header_object};
use crate::images::context::JobContext;
use crate::images::errors::{JobResult, check_pool_exists};
use crate::images::job::{Job, JobKind, Operation};
use crate::images::marks::SafetyMark;
use crate::images::marks::trash_mark;
use crate::model::{ImageId, Pool};

/// For how long after its delete an image is checked for a client that was opening it just then. This
/// outlasts the lease of a sidecar that was killed before it could check for itself.
const RECENT: SignedDuration = SignedDuration::from_secs(60);
const WATCHER_PATIENCE: Duration = Duration::from_secs(1);

/// Finds the entries of ours that need something done. The jobs that do it check again.
pub struct ScanTrash(pub Pool, pub TrashedBy);

/// Whose entries a scan is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrashedBy {
    AnySidecar,
    /// A server whose own cluster this is, with the same Ceph user as ours.
    OwnUser,
}

#[derive(Default)]
pub struct Findings {
    pub in_use: Vec<Trashed>,
    pub expired: Vec<Trashed>,
    pub safety_snapshots: Vec<ExpireSnapshots>,
}

impl Job for ScanTrash {
    type Output = Findings;
    const OPERATION: Operation = Operation::ScanTrash;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Findings> {
        let is_recent = |entry: &Trashed| Timestamp::now().duration_since(entry.deleted) < RECENT;
        let mut findings = Findings { safety_snapshots: find_due(context)?, ..Findings::default() };
        for entry in context.io.trash_find(|entry| has_expired(entry) || is_recent(entry))? {
            let mark = trash_mark::of(context, &entry)?;
            let own_user = &context.settings.own_cluster.user;
            if self.1 == TrashedBy::OwnUser && mark.as_ref().is_some_and(|mark| !mark.is_by(own_user)) {
                continue;
            }
            // A purge watches the image too.
            if mark.as_ref().is_some_and(|mark| !mark.is_purging()) && has_live_watcher(context, &entry)? {
                findings.in_use.push(entry);
            } else if has_expired(&entry) && (mark.is_some() || is_last_trace(context, &entry)?) {
                findings.expired.push(entry);
            }
        }
        if findings.expired.is_empty() {
            check_pool_exists(context.rados, context.io, &self.0)?;
        }
        Ok(findings)
    }
}

/// The pool and those of its namespaces in which a scan may find something. What the user may not read is left out.
pub struct PlacesToScan(pub Pool);

impl Job for PlacesToScan {
    type Output = Vec<Pool>;
    const OPERATION: Operation = Operation::ScanTrash;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = false;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Vec<Pool>> {
        let namespaces = if_readable(context.io.namespaces())?;
        let mut places = Vec::new();
        for namespace in namespaces.iter().filter_map(|name| name.parse().ok()).map(Some).chain([None]) {
            let place = Pool { namespace, ..self.0.clone() };
            let io = IoCtx::open(context.rados, place.name.as_str(), place.namespace_str())?;
            if !if_readable(io.trash_find(has_expired))?.is_empty()
                || !if_readable(io.omap_keys(SafetyMark::INDEX))?.is_empty()
            {
                places.push(place);
            }
        }
        Ok(places)
    }
}

/// A cluster also has the pools of other users, and erasure-coded ones, which can hold no list.
fn if_readable<T>(list: Result<Vec<T>, Errno>) -> Result<Vec<T>, Errno> {
    match list {
        Err(Errno(libc::EPERM | libc::EACCES | libc::EOPNOTSUPP)) => Ok(Vec::new()),
        list => list,
    }
}

/// The trash entry with this id.
pub struct FindTrashed(pub Pool, pub ImageId);

impl Job for FindTrashed {
    type Output = Option<Trashed>;
    const OPERATION: Operation = Operation::ScanTrash;
    const KIND: JobKind = JobKind::Read;
    const MAY_RETRY: bool = true;
    const IS_BRIEF: bool = true;

    fn subject(&self) -> (&Pool, Option<&str>) {
        (&self.0, None)
    }

    fn run(&self, context: &JobContext) -> JobResult<Option<Trashed>> {
        check_pool_exists(context.rados, context.io, &self.0)?;
        Ok(context.io.trash_get(self.1.as_str())?)
    }
}

/// One request, where opening the image to list its watchers takes a dozen.
fn has_live_watcher(context: &JobContext, entry: &Trashed) -> JobResult<bool> {
    let patience = WATCHER_PATIENCE.min(context.settings.ceph_timeout / 2);
    match context.io.ping_watchers(&header_object(&entry.id), patience) {
        Err(Errno::NOT_FOUND) => Ok(false),
        answered => Ok(!answered?.is_empty()),
    }
}
