//! Accepts connections and speaks HTTP/2 on them. tonic's own server is not used: it cannot bound
//! or refuse connections, nor reload certificates, and it reports a deadline as CANCELLED.

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::gate::{Caller, Gate};
use super::listener::Stream;
use super::service::Service;
use super::{Listener, MAX_CLIENT_CONNECTIONS, MAX_MESSAGE_BYTES, Tls};
use crate::images::{Guard, Images};
use crate::model::{Error, Reason};
use crate::telemetry::Metrics;
use crate::v1::image_service_server::{ImageServiceServer, SERVICE_NAME};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
/// For a handshake, and for a refused client to hear why.
const STRANGER_TIME: Duration = Duration::from_secs(3);
/// Connections of a listener that are not yet known to be served. They have their own limit, so
/// that clients without a certificate cannot use up the places of those with one.
const MAX_STRANGERS: usize = 256;
/// Above the limit on calls, so that a client hears of that limit instead of queueing in silence.
const MAX_STREAMS: u32 = 4096;

pub struct Server {
    gate: Arc<Gate>,
    health: HealthReporter,
    tls: Option<Tls>,
    places: Semaphore,
    stopping: CancellationToken,
    connections: TaskTracker,
}

impl Server {
    pub async fn new(
        images: Arc<Images>,
        metrics: Arc<Metrics>,
        tls: Option<Tls>,
        guard: Option<Arc<dyn Guard>>,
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
        let service = ImageServiceServer::new(Service { images, metrics: metrics.clone(), guard });
        let routes = Routes::new(service.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(health_service.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_MESSAGE_BYTES));
        Ok(Arc::new(Self {
            gate: Arc::new(Gate::new(routes.prepare(), metrics)),
            health,
            tls,
            places: Semaphore::new(MAX_CLIENT_CONNECTIONS),
            stopping: CancellationToken::new(),
            connections: TaskTracker::new(),
        }))
    }

    pub fn start(self: &Arc<Self>, listeners: Vec<Listener>) {
        for listener in listeners {
            let server = self.clone();
            self.connections
                .spawn(async move { server.stopping.run_until_cancelled(server.accept_all(listener)).await });
        }
        let server = self.clone();
        tokio::spawn(async move {
            if let Some(tls) = &server.tls {
                tls.keep_reloading().await;
            }
        });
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
        let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
        while let Ok(stranger) = strangers.clone().acquire_owned().await {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let server = self.clone();
            self.connections.spawn(async move {
                let caller = |description, refusal| Caller { description, refusal };
                match (stream, &server.tls) {
                    (Stream::Unix(stream), _) => server.serve(stream, caller(peer, None), stranger).await,
                    (Stream::Tcp(stream), None) => server.serve(stream, caller(peer, None), stranger).await,
                    (Stream::Tcp(stream), Some(tls)) => {
                        match timeout(STRANGER_TIME, tls.accept(stream)).await {
                            Ok(Ok((stream, names))) => {
                                let caller =
                                    caller(format!("{} at {peer}", names.join(",")), tls.refusal(&names));
                                server.serve(stream, caller, stranger).await;
                            }
                            Ok(Err(error)) => tracing::info!(peer, %error, "TLS handshake failed"),
                            Err(_) => tracing::info!(peer, "TLS handshake timed out"),
                        }
                    }
                }
            });
        }
    }

    async fn serve<S>(&self, stream: S, mut caller: Caller, stranger: tokio::sync::OwnedSemaphorePermit)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let place = caller.refusal.is_none().then(|| self.places.try_acquire().ok()).flatten();
        let _stranger = place.is_none().then_some(stranger);
        if place.is_none() {
            let message = format!(
                "{MAX_CLIENT_CONNECTIONS} clients are already connected; share connections, or close idle ones"
            );
            let error = caller.refusal.get_or_insert(Error::new(Reason::Overloaded, message));
            tracing::warn!(caller = caller.description, %error, "refusing a client");
        }

        let (gate, caller) = (self.gate.clone(), Arc::new(caller));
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
                .serve_connection(
                    TokioIo::new(stream),
                    service_fn(move |request| gate.clone().handle(caller.clone(), request))
                )
        );
        tokio::select! {
            _ = &mut connection => {}
            () = sleep(STRANGER_TIME), if place.is_none() => {}
            () = self.stopping.cancelled() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
}
