//! Bounds the pages of listings that clients have asked for and not yet read.
//!
//! HTTP/2 keeps a reply in memory for as long as the client's window is shut, long after the call has ended.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::body::Body;

use super::{MAX_UNREAD_MIB, MAX_UNREAD_MIB_PER_CLIENT};
use crate::fault::settable;
use crate::model::{Error, Reason, Result};

const READING_TIME: Duration = Duration::from_secs(30);

/// The room for all clients together, in bytes.
#[derive(Clone)]
pub struct UnreadTotal(Arc<Semaphore>);

impl Default for UnreadTotal {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_UNREAD_MIB << 20)))
    }
}

/// The room for one client connection.
pub struct UnreadPages {
    total: UnreadTotal,
    own: Arc<Semaphore>,
    overdue: CancellationToken,
}

/// Room for one page, until the last clone is dropped.
#[derive(Clone)]
pub struct Reservation {
    _until_read: Arc<DropGuard>,
}

impl UnreadPages {
    pub fn new(total: UnreadTotal) -> Self {
        let own = Arc::new(Semaphore::new(MAX_UNREAD_MIB_PER_CLIENT << 20));
        Self { total, own, overdue: CancellationToken::new() }
    }

    /// Put the result in the reply's extensions, for `hold_until_sent`.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let take = |room: &Arc<Semaphore>, whose| {
            room.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)).map_err(|_| {
                let message =
                    format!("{whose} left too many pages unread; try again, or ask for smaller ones");
                Error::new(Reason::Overloaded, message)
            })
        };
        let room = (take(&self.own, "this connection has")?, take(&self.total.0, "clients have")?);
        let read = CancellationToken::new();
        let overdue = self.overdue.clone();
        let reservation = Reservation { _until_read: Arc::new(read.clone().drop_guard()) };
        tokio::spawn(async move {
            if timeout(settable("reading", READING_TIME), read.cancelled()).await.is_err() {
                overdue.cancel();
            }
            drop(room);
        });
        Ok(reservation)
    }

    /// Ends when a page has been unread for too long. Only closing the connection frees it.
    pub async fn overdue(&self) {
        self.overdue.cancelled().await;
    }
}

/// Ties the reply's reservation, if it has one, to its bytes, which outlive the body in HTTP/2's buffer.
pub fn hold_until_sent(mut reply: Response<Body>) -> Response<Body> {
    struct Held {
        bytes: Bytes,
        _reservation: Reservation,
    }

    impl AsRef<[u8]> for Held {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    let Some(reservation) = reply.extensions_mut().remove::<Reservation>() else { return reply };
    let hold = move |bytes| Bytes::from_owner(Held { bytes, _reservation: reservation.clone() });
    reply.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_that_does_not_read_has_only_its_share_and_only_for_a_while() {
        let total = UnreadTotal::default();
        let [stalled, reading] = [(); 2].map(|()| UnreadPages::new(total.clone()));
        let _unread = stalled.reserve(MAX_UNREAD_MIB_PER_CLIENT << 20).unwrap();
        assert!(stalled.reserve(1).is_err());
        drop(reading.reserve(MAX_UNREAD_MIB_PER_CLIENT << 20).unwrap());

        tokio::time::sleep(2 * READING_TIME).await;
        assert_eq!([stalled.overdue().now_or_never(), reading.overdue().now_or_never()], [Some(()), None]);
        assert_eq!(total.0.available_permits(), MAX_UNREAD_MIB << 20);
    }
}
