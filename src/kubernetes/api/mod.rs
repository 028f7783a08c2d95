//! The way to the API server. Every wait here ends, and no answer is kept larger than it need be.

mod config;
mod error;
mod events;
#[cfg(test)]
pub mod fake;
mod fresh_list;
mod kubeconfig;
mod name;
mod object;
mod rate_limit;
mod reader;
mod transport;
mod warning;
mod whole;
mod writer;

pub use self::config::{ApiConnection, ClientOptions};
pub use self::error::{ApiError, ApiErrorKind};
pub use self::events::{EventReason, Notice, REPEAT_AFTER, Subject};
pub use self::fresh_list::FreshList;
pub use self::kubeconfig::{ConfigError, tidy_proxy_variables};
pub use self::name::NamespacedName;
pub use self::object::{
    Annotated, Annotations, Content, Object, ObjectId, Record, Stored, Unreadable, Update, lenient,
};
pub use self::reader::{Entries, Reader, Selection};
pub use self::transport::WATCH_TIME;
pub use self::warning::{Warning, events_of, last_warning};
pub use self::whole::{Members, SERVERS_METADATA, Whole, as_manifest, manager_of, record_of, remove};
pub use self::writer::{Precondition, Rehearsal, Writer};

#[cfg(test)]
pub use self::transport::CONCURRENT_REQUESTS;
