//! What the controllers and the commands share. A [`Context`] hands it to them.

pub mod api;
pub mod autogrow;
mod context;
pub mod expansion;
pub mod fullness;
pub mod holds;
pub mod locate;
pub mod objects;
pub mod pools;
pub mod records;
pub mod runtime;
pub mod steps;
pub mod summary;
pub mod survey;
pub mod trashed;
pub mod users;

pub use self::context::{Context, ContextOptions, Intent, Verb};
