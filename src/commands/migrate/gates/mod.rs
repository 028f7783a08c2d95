//! Whether a volume may move, and the record of its move. Nothing here changes anything.

mod assessment;
mod draft;
mod mountable;
mod rules;
#[cfg(test)]
mod rules_tests;
mod scheduling;

pub use self::assessment::{Assessment, assess};
pub use self::mountable::file_system_objection;
