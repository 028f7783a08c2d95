//! The gRPC door: listeners, TLS, and the translation between the proto and the model.

mod gate;
mod listener;
mod methods;
mod progress;
mod replies;
mod requests;
mod server;
mod service;
mod status;
mod tls;
mod unread;

pub use listener::Listener;
pub use server::Server;
pub use status::code;
pub use tls::{Clients, Tls, TlsFiles};

pub const MAX_MESSAGE_BYTES: usize = 16 << 10;
pub const MAX_CLIENT_CONNECTIONS: usize = 256;
/// For each listener.
pub const MAX_HANDSHAKES: usize = 256;
pub const MAX_PAGE_SIZE: usize = 10_000;
pub const MAX_UNREAD_MIB: usize = 24;
pub const MAX_UNREAD_MIB_PER_CLIENT: usize = 8;
