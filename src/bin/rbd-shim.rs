//! A stand-in for the `rbd` command that forwards to the sidecar.

fn main() -> std::process::ExitCode {
    rbd_sidecar::shim::main()
}
