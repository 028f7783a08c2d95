//! Bounds the calls inside librbd, each of which takes a thread and about 400 KiB.
//!
//! The more calls a connection has in flight, the less CPU each costs, but there is no memory to give
//! every connection many. So each has a few threads of its own, and borrows spare ones.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit, watch};

use super::Operation;

/// For each connection, whatever the others do. Removals can take hours, so they are kept apart.
pub const OWN_THREADS: usize = 2;
pub const OWN_REMOVALS: usize = 1;
/// For all connections together.
pub const SPARE_THREADS: usize = 62;
pub const SPARE_REMOVALS: usize = 15;
/// A removal takes the memory of this many other calls.
const REMOVAL_WEIGHT: u32 = 2;

/// Room for one call, until it is dropped. Only a closed semaphore gives no permit, and none is closed.
pub struct Place<'a> {
    _thread: Option<SemaphorePermit<'a>>,
    _removal: Option<SemaphorePermit<'a>>,
}

/// The threads that any connection may borrow.
pub struct Spare {
    threads: Semaphore,
    removals: Semaphore,
}

impl Spare {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { threads: Semaphore::new(SPARE_THREADS), removals: Semaphore::new(SPARE_REMOVALS) })
    }

    async fn take(&self, operation: Operation) -> Place<'_> {
        let (_removal, weight) = if operation.is_removal() {
            (self.removals.acquire().await.ok(), REMOVAL_WEIGHT)
        } else {
            (None, 1)
        };
        Place { _thread: self.threads.acquire_many(weight).await.ok(), _removal }
    }
}

/// The threads that one connection may use.
pub struct Threads {
    own: Semaphore,
    own_removals: Semaphore,
    spare: Arc<Spare>,
    may_borrow: watch::Sender<bool>,
}

impl Threads {
    pub fn new(spare: Arc<Spare>) -> Self {
        Self {
            own: Semaphore::new(OWN_THREADS),
            own_removals: Semaphore::new(OWN_REMOVALS),
            spare,
            may_borrow: watch::Sender::new(true),
        }
    }

    pub async fn take(&self, operation: Operation) -> Place<'_> {
        let own = if operation.is_removal() { &self.own_removals } else { &self.own };
        tokio::select! {
            biased;
            thread = own.acquire() => Place { _thread: thread.ok(), _removal: None },
            place = self.borrow(operation) => place,
        }
    }

    async fn borrow(&self, operation: Operation) -> Place<'_> {
        loop {
            let _ = self.may_borrow.subscribe().wait_for(|&may| may).await;
            let place = self.spare.take(operation).await;
            if *self.may_borrow.borrow() {
                return place;
            }
        }
    }

    /// A cluster whose last call timed out borrows nothing, so that the spare threads go to the others.
    pub fn note_answer(&self, answered: bool) {
        self.may_borrow.send_if_modified(|may| std::mem::replace(may, answered) != answered);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn take_all(threads: &Threads, operation: Operation) -> Vec<Place<'_>> {
        std::iter::from_fn(|| threads.take(operation).now_or_never()).collect()
    }

    #[test]
    fn a_busy_connection_leaves_the_others_their_own_threads() {
        let spare = Spare::new();
        let (busy, other) = (Threads::new(spare.clone()), Threads::new(spare));
        let held = [Operation::Delete, Operation::Info]
            .map(|operation| [take_all(&busy, operation), take_all(&other, operation)]);
        assert_eq!(held.each_ref().map(|taken| taken.each_ref().map(Vec::len)), [[1 + 15, 1], [2 + 32, 2]]);
    }

    #[test]
    fn a_silent_cluster_borrows_nothing_until_it_answers() {
        let spare = Spare::new();
        let (silent, other) = (Threads::new(spare.clone()), Threads::new(spare));
        let (mut hung, mut waiting) =
            (take_all(&silent, Operation::Info), silent.take(Operation::Info).boxed());
        assert!((&mut waiting).now_or_never().is_none());

        silent.note_answer(false);
        hung.truncate(OWN_THREADS);
        assert!((&mut waiting).now_or_never().is_none());
        assert_eq!(take_all(&other, Operation::Info).len(), OWN_THREADS + SPARE_THREADS);

        silent.note_answer(true);
        assert!(waiting.now_or_never().is_some());
    }
}
