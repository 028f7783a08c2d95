//! Lets the system tests stop a debug build at an exact step, and set its fixed waits. A release build has none of this.

use std::time::Duration;

/// The `usual` time, unless a test has set another, as in `RBD_SIDECAR_TEST_WAITS=request=3s,lease=8s`.
pub fn settable(name: &str, usual: Duration) -> Duration {
    if !cfg!(debug_assertions) {
        return usual;
    }
    let list = std::env::var("RBD_SIDECAR_TEST_WAITS").unwrap_or_default();
    let set = list.split(',').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
    set.and_then(|time| humantime::parse_duration(time).ok()).unwrap_or(usual)
}

fn is_requested(fault: &str) -> bool {
    cfg!(debug_assertions)
        && std::env::var("RBD_SIDECAR_TEST_FAULT").is_ok_and(|list| list.split(',').any(|step| step == fault))
}

/// Blocks the thread, as a hung C call would, until standard input has a line or is closed.
pub fn hold_at(step: &str) {
    if is_requested(step) {
        tracing::warn!(step, "holding for a test");
        let _ = std::io::stdin().read_line(&mut String::new());
    }
}

/// For a hold that is meant for one of several images.
pub fn is_about(image: &str) -> bool {
    is_requested(image)
}

/// Ends the task as a bug would.
pub fn crash_at(step: &str) {
    assert!(!is_requested(step), "a crash that the test asked for");
}

/// For the test that shows the race which the lease prevents.
pub fn skips_lease() -> bool {
    is_requested("no-lease")
}
