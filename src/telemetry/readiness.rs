use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::text::printable;

/// What the process is waiting for, by name. It is ready when that is nothing.
#[derive(Default)]
pub struct Readiness(Mutex<BTreeMap<String, String>>);

impl Readiness {
    pub fn wait_for(&self, name: &str, why: impl ToString) {
        self.0.lock().insert(name.into(), why.to_string());
    }

    pub fn done(&self, name: &str) {
        self.0.lock().remove(name);
    }

    /// One line for each thing waited for.
    pub fn pending(&self) -> String {
        self.0.lock().iter().map(|(name, why)| format!("{name}: {}\n", printable(why))).collect()
    }
}
