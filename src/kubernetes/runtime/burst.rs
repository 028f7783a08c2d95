//! Many claims at once are bound by the API server, and half of a claim's requests only say what is going
//! on. In a burst those give way to the requests that grow the other claims.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::kubernetes::api::Notice;

/// A burst is this many expansions begun within the window. Those that hang on a dead cluster make none.
const EXPANSIONS: usize = 8;
const WINDOW: Duration = Duration::from_secs(1);
/// Few enough to be written within the grace period, at the default request rate.
const MAX_WAITING: usize = 1000;
const MAX_DELAY: Duration = Duration::from_secs(30);

pub struct Burst<T = Notice> {
    starts: Starts,
    waiting: mpsc::Sender<(Instant, T)>,
}

/// It outlives the expander, so that neither a stop nor a lost leadership loses an event.
pub struct Outbox<T = Notice> {
    starts: Starts,
    waiting: mpsc::Receiver<(Instant, T)>,
}

/// When the latest expansions began.
#[derive(Clone, Default)]
struct Starts(Arc<Mutex<VecDeque<Instant>>>);

impl Starts {
    /// When the burst will be over unless more expansions begin, if there is one.
    fn burst_end(&self) -> Option<Instant> {
        let starts = self.0.lock();
        let end = *starts.front().filter(|_| starts.len() == EXPANSIONS)? + WINDOW;
        (end > Instant::now()).then_some(end)
    }
}

impl<T> Burst<T> {
    pub fn new() -> (Self, Outbox<T>) {
        let starts = Starts::default();
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        (Self { starts: starts.clone(), waiting: sender }, Outbox { starts, waiting: receiver })
    }

    /// Counts an expansion that begins.
    pub fn count(&self) {
        let mut starts = self.starts.0.lock();
        if starts.len() == EXPANSIONS {
            starts.pop_front();
        }
        starts.push_back(Instant::now());
    }

    /// Gives the event back if too many are waiting.
    pub fn post(&self, event: T) -> Result<(), T> {
        self.waiting.try_send((Instant::now() + MAX_DELAY, event)).map_err(|full| full.into_inner().1)
    }
}

impl<T> Outbox<T> {
    /// Writes the events in their order, and ends after the last once the `Burst` has been dropped.
    pub async fn drain<F: Future>(mut self, write: impl Fn(T) -> F) {
        while let Some((due, event)) = self.waiting.recv().await {
            while let Some(end) = self.starts.burst_end().filter(|_| Instant::now() < due) {
                sleep_until(end.min(due)).await;
            }
            write(event).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn events_wait_only_for_a_burst_and_none_is_lost() {
        // The expansions, the milliseconds between them, and when the first and the last event are written.
        for (count, gap, first, last) in
            [(7, 0, 0, 0), (50, 200, 0, 9800), (50, 0, 1000, 1000), (400, 100, 0, 40_200), (1500, 0, 0, 1000)]
        {
            let (burst, outbox) = Burst::new();
            let started = Instant::now();
            let written = Mutex::new(Vec::new());
            let write = |event: u64| {
                written.lock().push((event, started.elapsed().as_millis()));
                std::future::ready(())
            };
            let expand = async move {
                for event in 0..count {
                    if gap > 0 {
                        sleep_until(started + Duration::from_millis(gap * event)).await;
                    }
                    burst.count();
                    if let Err(event) = burst.post(event) {
                        write(event).await;
                    }
                }
            };
            tokio::join!(expand, outbox.drain(write));
            let mut written = written.into_inner();
            assert_eq!((written[0].1, written[written.len() - 1].1), (first, last), "{count} every {gap} ms");
            written.sort_unstable();
            assert!(written.iter().map(|(event, _)| *event).eq(0..count));
            assert!(
                written.iter().all(|&(event, time)| time - u128::from(gap * event) <= MAX_DELAY.as_millis())
            );
        }
    }
}
