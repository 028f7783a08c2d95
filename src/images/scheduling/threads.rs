//! Bounds the calls inside librbd, each of which takes a thread and about 400 KiB.
//!
//! The more calls a connection has in flight, the less CPU each costs, but there is no memory to give
//! every connection many. So each has a few threads of its own, and borrows spare ones.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::images::job::JobKind;

/// For each connection, whatever the others do. Each kind of long work is kept apart from the rest.
pub const OWN_THREADS: usize = 2;
pub const OWN_LONG_THREADS: usize = 1;
/// For all connections together.
pub const SPARE_THREADS: usize = 62;
/// Calls that may keep a thread for long get only a share of the spare ones.
pub const REMOVAL_SHARE: usize = 15;
pub const ROLLBACK_SHARE: usize = 3;
pub const USAGE_SHARE: usize = 4;
pub const TIMED_OUT_SHARE: usize = 16;
/// In the whole process. A flatten passes the data through our memory.
pub const FLATTENS: usize = 1;

/// In the order of `LongWork`: a connection's own threads, and the share of the spare ones.
const LONG_THREADS: [(usize, usize); 4] = [
    (OWN_LONG_THREADS, REMOVAL_SHARE),
    (OWN_LONG_THREADS, ROLLBACK_SHARE),
    (0, FLATTENS),
    (OWN_LONG_THREADS, USAGE_SHARE),
];

/// Room for one call, until it is dropped.
pub struct ThreadPermit<'a> {
    // Only a closed semaphore gives no permit, and none is ever closed.
    _thread: Option<SemaphorePermit<'a>>,
    _share: Option<SemaphorePermit<'a>>,
}

/// The threads that any connection may borrow.
pub struct Spare {
    threads: Semaphore,
    long_shares: [Semaphore; LONG_THREADS.len()],
    timed_out_share: Semaphore,
}

impl Spare {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            threads: Semaphore::new(SPARE_THREADS),
            long_shares: LONG_THREADS.map(|(_, share)| Semaphore::new(share)),
            timed_out_share: Semaphore::new(TIMED_OUT_SHARE),
        })
    }

    async fn take<'a>(&'a self, share: &'a Semaphore, weight: u32) -> ThreadPermit<'a> {
        let _share = share.acquire().await.ok();
        ThreadPermit { _thread: self.threads.acquire_many(weight).await.ok(), _share }
    }
}

/// The threads that one connection may use.
pub struct Threads {
    own: Semaphore,
    own_long: [Semaphore; LONG_THREADS.len()],
    spare: Arc<Spare>,
    last_timeout: Mutex<Option<Instant>>,
    ceph_timeout: Duration,
}

impl Threads {
    pub fn new(spare: Arc<Spare>, ceph_timeout: Duration) -> Self {
        let (own, own_long) = (Semaphore::new(OWN_THREADS), LONG_THREADS.map(|(own, _)| Semaphore::new(own)));
        Self { own, own_long, spare, last_timeout: Mutex::default(), ceph_timeout }
    }

    /// A call that borrows takes the place of `weight` ordinary ones.
    pub async fn take(&self, kind: JobKind, weight: u32) -> ThreadPermit<'_> {
        let own = if let JobKind::Long(work) = kind { &self.own_long[work as usize] } else { &self.own };
        tokio::select! {
            biased;
            thread = own.acquire() => ThreadPermit { _thread: thread.ok(), _share: None },
            place = self.borrow(kind, weight) => place,
        }
    }

    async fn borrow(&self, kind: JobKind, weight: u32) -> ThreadPermit<'_> {
        let spare = &*self.spare;
        if let JobKind::Long(work) = kind {
            return spare.take(&spare.long_shares[work as usize], weight).await;
        }
        if !self.has_recent_timeout() {
            let _thread = spare.threads.acquire_many(weight).await.ok();
            // The wait may have ended because the calls ahead of this one timed out.
            if !self.has_recent_timeout() {
                return ThreadPermit { _thread, _share: None };
            }
        }
        spare.take(&spare.timed_out_share, weight).await
    }

    pub fn note_timeout(&self) {
        *self.last_timeout.lock() = Some(Instant::now());
    }

    /// Lasts from one time-out to the next, for as long as any part of the cluster hangs.
    fn has_recent_timeout(&self) -> bool {
        self.last_timeout.lock().is_some_and(|at| at.elapsed() / 2 < self.ceph_timeout)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::images::job::LongWork;

    const CEPH_TIMEOUT: Duration = Duration::from_secs(10);

    const REMOVAL: JobKind = JobKind::Long(LongWork::Removal);

    fn two_connections() -> [Threads; 2] {
        let spare = Spare::new();
        [(); 2].map(|()| Threads::new(spare.clone(), CEPH_TIMEOUT))
    }

    fn take_all(threads: &Threads, kind: JobKind) -> Vec<ThreadPermit<'_>> {
        let weight = if matches!(kind, JobKind::Long(_)) { 2 } else { 1 };
        std::iter::from_fn(|| tokio::task::unconstrained(threads.take(kind, weight)).now_or_never()).collect()
    }

    #[test]
    fn a_busy_connection_leaves_the_others_their_own_threads() {
        let [busy, other] = two_connections();
        let held = [REMOVAL, JobKind::Read].map(|kind| [take_all(&busy, kind), take_all(&other, kind)]);
        assert_eq!(held.each_ref().map(|taken| taken.each_ref().map(Vec::len)), [[1 + 15, 1], [2 + 32, 2]]);
    }

    #[test]
    fn long_work_of_every_kind_leaves_room_for_the_other_kinds_and_for_short_calls() {
        let [threads, _] = two_connections();
        let long = [LongWork::Usage, LongWork::Flatten, LongWork::Rollback, LongWork::Removal];
        let held = long.map(|work| take_all(&threads, JobKind::Long(work)));
        assert_eq!(held.each_ref().map(Vec::len), [1 + 4, 1, 1 + 3, 1 + 15]);
        assert_eq!(take_all(&threads, JobKind::Change).len(), 2 + 16);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cluster_that_times_out_borrows_few_threads_for_a_while() {
        let [hanging, other] = two_connections();
        let hung = take_all(&hanging, JobKind::Read);
        let mut waiting = Vec::from_iter((0..40).map(|_| hanging.take(JobKind::Read, 1).boxed()));
        let mut started = || {
            let mut places = Vec::new();
            waiting.retain_mut(|call| {
                tokio::task::unconstrained(call).now_or_never().map(|place| places.push(place)).is_none()
            });
            places
        };
        assert_eq!(started().len(), 0);

        hanging.note_timeout();
        drop(hung);
        let places = [started(), started()];
        assert_eq!(places.iter().flatten().count(), 2 + 16);
        assert_eq!(take_all(&other, JobKind::Read).len(), 2 + 62 - 16);
        assert_eq!(take_all(&hanging, REMOVAL).len(), 1 + 15);

        drop((waiting, places));
        tokio::time::advance(2 * CEPH_TIMEOUT).await;
        assert_eq!(take_all(&hanging, JobKind::Read).len(), 2 + 62);
    }
}
