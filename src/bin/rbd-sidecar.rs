//! The server, its client commands and the audit.

fn main() {
    rbd_sidecar::cli::main()
}
