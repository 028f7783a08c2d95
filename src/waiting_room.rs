//! Bounds the clients that the server is waiting for, without letting silent ones keep others out.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// When it is full, a newcomer takes the seat of whoever has waited longest. A client that does its part
/// promptly is gone again before that can happen to it.
pub struct WaitingRoom {
    capacity: usize,
    time_limit: Duration,
    arrivals: AtomicU64,
    /// In order of arrival. Dropping a sender dismisses its waiter.
    seats: Mutex<BTreeMap<u64, oneshot::Sender<()>>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Dismissed {
    #[error("too many others are waiting")]
    Displaced,
    #[error("it took too long")]
    TimedOut,
}

impl WaitingRoom {
    pub fn new(capacity: usize, time_limit: Duration) -> Self {
        Self { capacity, time_limit, arrivals: AtomicU64::new(0), seats: Mutex::default() }
    }

    pub async fn wait_for<T>(&self, client: impl Future<Output = T>) -> Result<T, Dismissed> {
        let (dismiss, displaced) = oneshot::channel();
        let _seat = self.seat(dismiss);
        tokio::select! {
            biased;
            done = client => Ok(done),
            _ = displaced => Err(Dismissed::Displaced),
            () = tokio::time::sleep(self.time_limit) => Err(Dismissed::TimedOut),
        }
    }

    fn seat(&self, dismiss: oneshot::Sender<()>) -> Seat<'_> {
        let number = self.arrivals.fetch_add(1, Ordering::Relaxed);
        let mut seats = self.seats.lock();
        if seats.len() >= self.capacity {
            seats.pop_first();
        }
        seats.insert(number, dismiss);
        Seat { room: self, number }
    }
}

struct Seat<'a> {
    room: &'a WaitingRoom,
    number: u64,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.room.seats.lock().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_longest_waiter_makes_room_and_the_rest_time_out() {
        let room = WaitingRoom::new(2, Duration::from_secs(5));
        let silent = || room.wait_for(pending::<()>());
        let prompt = || room.wait_for(ready(()));
        assert_eq!(
            tokio::join!(biased; silent(), silent(), prompt(), prompt()),
            (Err(Dismissed::Displaced), Err(Dismissed::TimedOut), Ok(()), Ok(()))
        );
        assert!(room.seats.lock().is_empty());
    }
}
