//! Bounds the calls inside librbd, each of which takes a thread and about 400 KiB.
//!
//! The more calls a connection has in flight, the less CPU each costs, but there is no memory to give
//! every connection many. So each has a few threads of its own, and borrows spare ones.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::job::JobKind;

/// For each connection, whatever the others do. Removals can take hours, so they are kept apart.
pub const OWN_THREADS: usize = 2;
pub const OWN_REMOVALS: usize = 1;
/// For all connections together.
pub const SPARE_THREADS: usize = 62;
/// Calls that may keep a thread for long get only a share of the spare ones.
pub const REMOVAL_SHARE: usize = 15;
pub const AILING_SHARE: usize = 16;

/// Room for one call, until it is dropped.
pub struct Place<'a> {
    // Only a closed semaphore gives no permit, and none is ever closed.
    _thread: Option<SemaphorePermit<'a>>,
    _share: Option<SemaphorePermit<'a>>,
}

/// The threads that any connection may borrow.
pub struct Spare {
    threads: Semaphore,
    removal_share: Semaphore,
    ailing_share: Semaphore,
}

impl Spare {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            threads: Semaphore::new(SPARE_THREADS),
            removal_share: Semaphore::new(REMOVAL_SHARE),
            ailing_share: Semaphore::new(AILING_SHARE),
        })
    }

    async fn take<'a>(&'a self, share: &'a Semaphore, weight: u32) -> Place<'a> {
        let _share = share.acquire().await.ok();
        Place { _thread: self.threads.acquire_many(weight).await.ok(), _share }
    }
}

/// The threads that one connection may use.
pub struct Threads {
    own: Semaphore,
    own_removals: Semaphore,
    spare: Arc<Spare>,
    last_timeout: Mutex<Option<Instant>>,
    ceph_timeout: Duration,
}

impl Threads {
    pub fn new(spare: Arc<Spare>, ceph_timeout: Duration) -> Self {
        let (own, own_removals) = (Semaphore::new(OWN_THREADS), Semaphore::new(OWN_REMOVALS));
        Self { own, own_removals, spare, last_timeout: Mutex::default(), ceph_timeout }
    }

    /// A call that borrows takes the place of `weight` ordinary ones.
    pub async fn take(&self, kind: JobKind, weight: u32) -> Place<'_> {
        let own = if kind == JobKind::Removal { &self.own_removals } else { &self.own };
        tokio::select! {
            biased;
            thread = own.acquire() => Place { _thread: thread.ok(), _share: None },
            place = self.borrow(kind, weight) => place,
        }
    }

    async fn borrow(&self, kind: JobKind, weight: u32) -> Place<'_> {
        let spare = &*self.spare;
        if kind == JobKind::Removal {
            return spare.take(&spare.removal_share, weight).await;
        }
        if !self.is_ailing() {
            let _thread = spare.threads.acquire_many(weight).await.ok();
            // The wait may have ended because the calls ahead of this one timed out.
            if !self.is_ailing() {
                return Place { _thread, _share: None };
            }
        }
        spare.take(&spare.ailing_share, weight).await
    }

    pub fn note_timeout(&self) {
        *self.last_timeout.lock() = Some(Instant::now());
    }

    /// Lasts from one time-out to the next, for as long as any part of the cluster hangs.
    fn is_ailing(&self) -> bool {
        self.last_timeout.lock().is_some_and(|at| at.elapsed() / 2 < self.ceph_timeout)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const CEPH_TIMEOUT: Duration = Duration::from_secs(10);

    fn two_connections() -> [Threads; 2] {
        let spare = Spare::new();
        [(); 2].map(|()| Threads::new(spare.clone(), CEPH_TIMEOUT))
    }

    fn take_all(threads: &Threads, kind: JobKind) -> Vec<Place<'_>> {
        let weight = if kind == JobKind::Removal { 2 } else { 1 };
        std::iter::from_fn(|| tokio::task::unconstrained(threads.take(kind, weight)).now_or_never()).collect()
    }

    #[test]
    fn a_busy_connection_leaves_the_others_their_own_threads() {
        let [busy, other] = two_connections();
        let held =
            [JobKind::Removal, JobKind::Read].map(|kind| [take_all(&busy, kind), take_all(&other, kind)]);
        assert_eq!(held.each_ref().map(|taken| taken.each_ref().map(Vec::len)), [[1 + 15, 1], [2 + 32, 2]]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cluster_that_times_out_borrows_few_threads_for_a_while() {
        let [ailing, other] = two_connections();
        let hung = take_all(&ailing, JobKind::Read);
        let mut waiting = Vec::from_iter((0..40).map(|_| ailing.take(JobKind::Read, 1).boxed()));
        let mut started = || {
            let mut places = Vec::new();
            waiting.retain_mut(|call| {
                tokio::task::unconstrained(call).now_or_never().map(|place| places.push(place)).is_none()
            });
            places
        };
        assert_eq!(started().len(), 0);

        ailing.note_timeout();
        drop(hung);
        let places = [started(), started()];
        assert_eq!(places.iter().flatten().count(), 2 + 16);
        assert_eq!(take_all(&other, JobKind::Read).len(), 2 + 62 - 16);
        assert_eq!(take_all(&ailing, JobKind::Removal).len(), 1 + 15);

        drop((waiting, places));
        tokio::time::advance(2 * CEPH_TIMEOUT).await;
        assert_eq!(take_all(&ailing, JobKind::Read).len(), 2 + 62);
    }
}
