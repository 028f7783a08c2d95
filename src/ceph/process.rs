//! What a process must do because Ceph's C++ libraries live in it.

/// Call first in `main`. Does nothing once a second thread exists, which is also why `variables` are set here.
pub fn prepare(variables: &[(&str, String)]) {
    if std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1) {
        return;
    }
    // SAFETY: there is one thread, so nothing reads the environment meanwhile.
    unsafe {
        // librados applies these options to every client, also to one with a request's credentials.
        std::env::remove_var("CEPH_ARGS");
        variables.iter().for_each(|(name, value)| std::env::set_var(name, value));
    }
    #[cfg(target_env = "gnu")]
    // SAFETY: only tunes the allocator.
    unsafe {
        // glibc would keep eight heaps per core of the node, and Ceph has threads to fill them. With fewer
        // than these, concurrent calls wait for each other's allocations.
        libc::mallopt(libc::M_ARENA_MAX, 16);
    }
}

/// Returns freed memory to the system, which glibc does not do by itself after a burst.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: thread-safe, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Exits without running C++ destructors, which crash or hang while a Ceph call is in progress.
pub fn exit(code: u8) -> ! {
    // SAFETY: ends the process; no memory is touched afterwards.
    unsafe { libc::_exit(code.into()) }
}
