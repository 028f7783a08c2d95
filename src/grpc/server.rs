//! Accepts connections and speaks HTTP/2 on them. tonic's own server is not used: it cannot bound
//! or refuse connections, nor reload certificates, and it reports a deadline as CANCELLED.

use std::io::{self, Cursor};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::gate::{Caller, Gate};
use super::listener::Stream;
use super::service::Service;
use super::unread::{UnreadPages, UnreadTotal};
use super::{Listener, MAX_CLIENT_CONNECTIONS, MAX_HANDSHAKES, MAX_MESSAGE_BYTES, Tls};
use crate::fault::crash_at;
use crate::images::Images;
use crate::model::{Error, Reason};
use crate::telemetry::Metrics;
use crate::v1::image_service_server::{ImageServiceServer, SERVICE_NAME};
use crate::waiting_room::WaitingRoom;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// For a handshake, and again for a refused client to hear why.
const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
/// The length of the greeting with which every HTTP/2 client begins.
const PREFACE_BYTES: usize = 24;
/// Above the limit on calls, so that a client hears of that limit instead of queueing in silence.
const MAX_STREAMS: u32 = 4096;

trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for T {}

pub struct Server {
    gate: Arc<Gate>,
    health: HealthReporter,
    tls: Option<Tls>,
    places: Semaphore,
    unread: UnreadTotal,
    stopping: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub async fn new(
        images: Arc<Images>,
        metrics: Arc<Metrics>,
        tls: Option<Tls>,
    ) -> Result<Arc<Self>, tonic_reflection::server::Error> {
        let reflection = || {
            [DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET, tonic_types::pb::FILE_DESCRIPTOR_SET]
                .into_iter()
                .fold(tonic_reflection::server::Builder::configure(), |builder, set| {
                    builder.register_encoded_file_descriptor_set(set)
                })
        };
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
        let service = Service { images, metrics: metrics.clone(), progress: Default::default() };
        let service = ImageServiceServer::new(service);
        let routes = Routes::new(service.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(health_service.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE_BYTES));
        Ok(Arc::new(Self {
            gate: Arc::new(Gate::new(routes.prepare(), metrics)),
            health,
            tls,
            places: Semaphore::new(MAX_CLIENT_CONNECTIONS),
            unread: UnreadTotal::default(),
            stopping: CancellationToken::new(),
            connections: TaskTracker::new(),
        }))
    }

    /// Serves the listener's clients until `drain`.
    pub fn accept(self: &Arc<Self>, listener: Listener) -> impl Future<Output: Send> + Send + use<> {
        let server = self.clone();
        self.connections.track_future(async move {
            server.stopping.run_until_cancelled(server.accept_all(listener)).await
        })
    }

    /// Never ends.
    pub async fn keep_reloading_tls(self: Arc<Self>) {
        crash_at("tls-reload");
        match &self.tls {
            Some(tls) => tls.keep_reloading().await,
            None => std::future::pending().await,
        }
    }

    /// Serves a client in this very process.
    pub async fn serve_own_client(self: Arc<Self>, stream: tokio::io::DuplexStream, description: String) {
        let unread = UnreadPages::new(self.unread.clone());
        self.serve(stream, Caller { description, refusal: None, is_read_only: false, unread }).await;
    }

    /// Takes no more calls, and ends when those in progress have been answered.
    pub async fn drain(&self) {
        let mut health = self.health.clone();
        for service in ["", SERVICE_NAME] {
            health.set_service_status(service, ServingStatus::NotServing).await;
            // Ends the streams of those who watch it, which would otherwise keep us waiting.
            health.clear_service_status(service).await;
        }
        self.stopping.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    async fn accept_all(self: &Arc<Self>, listener: Listener) {
        // Apart from `places`, so that clients who are silent or have no certificate take none of those.
        let handshakes = Arc::new(WaitingRoom::new(MAX_HANDSHAKES, HANDSHAKE_TIME));
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            crash_at("accept");
            let server = self.clone();
            let handshakes = handshakes.clone();
            self.connections.spawn(async move {
                match handshakes.wait_for(server.shake_hands(stream, &peer)).await {
                    Ok(Ok((stream, caller))) => server.admit(stream, caller, &handshakes).await,
                    Ok(Err(error)) => tracing::debug!(peer, %error, "a client left before its first call"),
                    Err(why) => {
                        tracing::info!(peer, %why, "closing a connection before its handshake has ended")
                    }
                }
            });
        }
    }

    async fn shake_hands(&self, stream: Stream, peer: &str) -> io::Result<(impl Transport + use<>, Caller)> {
        let unread = UnreadPages::new(self.unread.clone());
        let mut caller = Caller { description: peer.to_owned(), refusal: None, is_read_only: false, unread };
        let mut stream: Box<dyn Transport> = match (stream, &self.tls) {
            (Stream::Unix(stream), _) => Box::new(stream),
            (Stream::Tcp(stream), None) => Box::new(stream),
            (Stream::Tcp(stream), Some(tls)) => {
                let accepted = tls.accept(stream).await;
                let (stream, names) =
                    accepted.inspect_err(|error| tracing::info!(peer, %error, "TLS handshake failed"))?;
                caller.description = format!("{} at {peer}", names.join(","));
                caller.refusal = tls.clients.refusal(&names);
                caller.is_read_only = tls.clients.is_read_only(&names);
                Box::new(stream)
            }
        };
        // hyper would wait for the preface for ever. It still checks it, so it gets the bytes back.
        let mut preface = [0; PREFACE_BYTES];
        stream.read_exact(&mut preface).await?;
        let (reader, writer) = tokio::io::split(stream);
        Ok((tokio::io::join(Cursor::new(preface).chain(reader), writer), caller))
    }

    async fn admit(&self, stream: impl Transport, mut caller: Caller, handshakes: &WaitingRoom) {
        if caller.refusal.is_none()
            && let Ok(_place) = self.places.try_acquire()
        {
            return self.serve(stream, caller).await;
        }
        let message = format!(
            "{MAX_CLIENT_CONNECTIONS} clients are already connected; share connections, or close idle ones"
        );
        let error = caller.refusal.get_or_insert(Error::new(Reason::Overloaded, message));
        tracing::warn!(caller = caller.description, %error, "refusing a client");
        let _ = handshakes.wait_for(self.serve(stream, caller)).await;
    }

    async fn serve(&self, stream: impl Transport, caller: Caller) {
        let caller = Arc::new(caller);
        let service = service_fn(|request| self.gate.clone().handle(caller.clone(), request));
        let mut connection = std::pin::pin!(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(Duration::from_secs(60))
                .max_concurrent_streams(MAX_STREAMS)
                // With h2's flood defences at their defaults, a burst of small calls, or of cancelled
                // or refused ones, would end the connection and every call on it.
                .initial_connection_window_size(2 << 20)
                .max_pending_accept_reset_streams(MAX_STREAMS as usize)
                .max_local_error_reset_streams(None)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(stream), service)
        );
        tokio::select! {
            _ = &mut connection => {}
            () = caller.unread.overdue() => {
                tracing::warn!(caller = caller.description, "closing a connection that leaves pages unread");
            }
            () = self.stopping.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
}
