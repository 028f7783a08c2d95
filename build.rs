//! Compiles the proto without `protoc` and our one file of C++, and says early when librbd is missing.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, error::Error, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto/rbd");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let server = env::var_os("CARGO_FEATURE_SERVER").is_some();
    if server && env::var("HOST")? == env::var("TARGET")? && !can_link_ceph(&out)? {
        println!(
            "cargo::error=cannot link librbd and librados. Install librbd-dev and librados-dev \
             (Debian, Ubuntu) or librbd-devel and librados-devel (Fedora, RHEL). The client \
             library and rbd-shim build without them: --no-default-features."
        );
    }

    #[cfg(feature = "server")]
    compile_watchers();

    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).include_imports(true).open_file("rbd/v1/image.proto")?;
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_server(server)
        .server_mod_attribute("rbd.v1", "#[doc(hidden)]")
        // The derived Debug would print the key.
        .skip_debug([".rbd.v1.Cluster"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

#[cfg(feature = "server")]
fn compile_watchers() {
    const SOURCE: &str = "src/ceph/watchers.cc";
    println!("cargo::rerun-if-changed={SOURCE}");
    if let Err(error) = cc::Build::new().cpp(true).std("c++17").file(SOURCE).try_compile("watchers") {
        println!(
            "cargo::error=cannot compile {SOURCE} ({}). Install g++ and libradospp-dev (Debian, Ubuntu) or gcc-c++ \
             and libradospp-devel (Fedora, RHEL).",
            error.to_string().replace('\n', " ")
        );
    }
}

fn can_link_ceph(out: &Path) -> Result<bool, Box<dyn Error>> {
    let source = out.join("probe.rs");
    fs::write(&source, "fn main() {}")?;
    // The user's flags may name the folder that holds the libraries.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let status = Command::new(env::var("RUSTC")?)
        .arg(&source)
        .args(flags.split('\x1f').filter(|flag| !flag.is_empty()))
        .args(["-lrbd", "-lrados", "--out-dir"])
        .arg(out)
        .stderr(Stdio::null())
        .status()?;
    Ok(status.success())
}
