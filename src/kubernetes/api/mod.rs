//! The way to the API server. Every wait here ends, and no answer is kept larger than it need be.

mod config;
mod error;
mod events;
#[cfg(test)]
pub mod fake;
mod kubeconfig;
mod name;
mod object;
mod rate_limit;
mod reader;
mod transport;
mod warning;
mod whole;
mod writer;

pub use config::{ApiConnection, ClientOptions};
pub use error::{ApiError, ApiErrorKind};
pub use events::{EventReason, Notice, REPEAT_AFTER, Subject};
pub use kubeconfig::{ConfigError, tidy_proxy_variables};
pub use name::NamespacedName;
pub use object::{
    Annotated, Annotations, Content, Identity, Object, Record, Stored, Unreadable, Update, lenient,
};
pub use reader::{Entries, PAGE_SIZE, Reader, Selection};
#[cfg(test)]
pub use transport::CONCURRENT_REQUESTS;
pub use transport::WATCH_TIME;
pub use warning::{Warning, last_warning};
pub use whole::{Whole, as_manifest, manager_of, record_of, remove};
pub use writer::{Precondition, Rehearsal, Writer};
