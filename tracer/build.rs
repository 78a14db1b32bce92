//! Builds the probes for the BPF target, so that the binary can embed them.

use std::env;

use aya_build::{Package, Toolchain};

fn main() -> anyhow::Result<()> {
    // The BPF target has no prebuilt `core`, and building it is an unstable feature. This is set
    // here because `cargo install --git` does not read the repository's Cargo configuration.
    // SAFETY: a build script has one thread at this point.
    unsafe { env::set_var("RUSTC_BOOTSTRAP", "1") };
    println!("cargo:rerun-if-changed=../tracer-common");
    let toolchain = env::var("RUSTUP_TOOLCHAIN").unwrap_or_else(|_| "stable".into());
    let probes = Package { name: "tracer-ebpf", root_dir: "../tracer-ebpf", ..Package::default() };
    aya_build::build_ebpf([probes], Toolchain::Custom(&toolchain))
}
